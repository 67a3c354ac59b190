"""Matrices from the SuiteSparse collection, with b = A x."""

import csv

import numpy as np
import pytest
import scipy.io
from checks import refused
from systems import residuals

DEFINITE = [
    "nos4",
    "nos2",
    "1138_bus",
    "bcsstk14",
    "bcsstk13",
    "nasa2146",
    "bcsstk24",
    "bcsstk16",
    "ex15",
    "bcsstk18",
    "bcsstm25",
    "gyro_m",
    "jnlbrng1",
    "minsurfo",
    "G2_circuit",
    "bcspwr10_laplacian",
]
OTHERS = ["bcspwr10", "tuma2", "orsirr_1", "sherman5", "cage9", "add32"]


@pytest.mark.parametrize("name", DEFINITE + OTHERS)
def test_a_real_system(session, shared, emulated, name):
    if emulated and name != "nos4":
        pytest.skip("too many iterations to emulate")
    folder = shared / "data/matrices"
    a = scipy.io.mmread(folder / f"{name}.mtx.gz").tocsr()
    b = a @ np.random.default_rng(0).standard_normal(a.shape[0])
    session.request("PUT", "matrices/A/file", (folder / f"{name}.mtx.gz").read_bytes()).ok()
    session.upload("b", b)

    def solve(**options):
        result = session.post("solve", matrix="A", b="b", out="x", **options)
        return result, *residuals(a, b, session.download("x"))

    result, plain, scaled = solve(
        **{"allow_unconverged": True, "max_iterations": 3000} if name == "ex15" else {}
    )
    if result["status"] == "converged":
        assert max(plain, scaled) <= 1.001e-8
    if name in DEFINITE:
        with (folder / "index.csv").open() as index:
            scipys = next(row["cg_jacobi"] for row in csv.DictReader(index) if row["name"] == name)
        result, plain, _ = solve(preconditioner="jacobi", stop="residual")
        assert plain <= 1.001e-8
        assert result["iterations"] == pytest.approx(int(scipys), rel=0.15)
    if name.endswith("laplacian"):
        with refused("not_converged", "singular"):
            session.post("solve", matrix="A", b=b + 1e-3)
