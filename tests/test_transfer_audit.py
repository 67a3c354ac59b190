"""The statistics against what the CUDA driver itself counts."""

import json
import subprocess

import numpy as np
import pytest
import scipy.sparse

from harness import npy


def mixed_workload(session, rng):
    rows = 1_000_000
    matrix = scipy.sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(rows, rows))
    session.upload_matrix("A", matrix.tocsr())
    session.upload("b", rng.normal(size=rows))
    session.put("arrays/q", values=rng.normal(size=(4, 5)), dtype="f32")
    session.upload("q", np.ones((2, 5)), window="1:3,:")
    session.download("q", window=":,2", order="F")
    session.post("matvec", matrix="A", x="b", out="y")
    session.post("run", steps=[{"op": "dot", "x": [1, 2], "y": [3, 4]}], repeat=5)
    for preconditioner in "jacobi", "amg":
        session.post("solve", matrix="A", b="b", out="y", preconditioner=preconditioner)
    session.request("POST", "matrices/A/solve?method=gmres", npy(np.ones(rows))).ok()
    session.post("update-values", matrix="A", data=2 * matrix.tocsr().data)
    session.put("matrices/small", dense=[[4, 1], [1, 3]])
    session.post("solve", matrix="small", b=[[1, 0], [2, 1]], history=True)
    session.download("y")
    session.upload("table", rng.normal(size=(40, 30, 20)))
    axes = [np.linspace(0, 1, nodes) for nodes in (40, 30, 20)]
    session.post("fit", values="table", axes=axes, out="s")
    session.request("POST", "splines/s/evaluate", npy(rng.random((rows, 3)))).ok()
    session.post("interpolate", values="table", axes=axes, points=[[0.5] * 3], method="linear")
    assert session.request("POST", "dot", {"x": [1, 2], "y": [3]}).status == 422


def test_every_copy_and_kernel_is_reported(server, start_server, shared, emulated, tmp_path, rng):
    if server.device == "cpu" or emulated:
        pytest.skip("needs a GPU")
    counter = tmp_path / "count_copies.so"
    flags = ["-shared", "-Xcompiler", "-fPIC", "-lcupti", "-o", counter]
    subprocess.run(["nvcc", shared / "tools/count_copies.cpp", *flags], check=True)
    audited = start_server("--log", "warn", env={"CUDA_INJECTION64_PATH": str(counter)})
    session = audited.session()
    mixed_workload(session, rng)
    totals = session.delete()["totals"]
    assert audited.stop() == 0
    print(audited.log)
    directions = totals["host_to_device"], totals["device_to_host"]
    reported = [traffic[field] for traffic in directions for field in ("bytes", "copies")]
    counted = json.loads(audited.log.splitlines()[-1])
    assert list(counted.values()) == [*reported, totals["kernel_launches"]]
