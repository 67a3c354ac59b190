"""One request of each kind that takes memory, and a table that they all work on."""

import gzip

import numpy as np
import scipy.sparse as sp
from samples import laplacian, market, written
from wire import zstd

from harness import npy

SMALL, LARGE = laplacian(4), laplacian(26)
ROWS = SMALL.shape[0]
X = np.arange(1.0, ROWS + 1)
AXIS = np.arange(8.0) ** 1.1
FIELD = np.sin(AXIS[:, None] + AXIS / 2)
POINTS = [[0.5, 1.5], [6, 2.25]]
ARRAYS = ["x", "out", "field", "group.a"]


def furnish(session):
    session.request("PUT", "groups/group/file", written(np.savez, a=X, b=X)).ok()
    for name, values in {
        "x": X,
        "out": -X,
        "field": FIELD,
        "long": np.ones(LARGE.shape[0]),
    }.items():
        session.upload(name, values)
    session.put("views/column", of="field", window=":,2")
    session.upload_matrix("A", SMALL)
    session.upload_matrix("L", LARGE)
    session.post("fit", values="field", axes=[AXIS, AXIS], out="spline")


def contents(session):
    """All that `furnish` made, as the server has it now."""
    values = [session.download(name).tolist() for name in ARRAYS]
    values.append(session.post("matvec", matrix="A", x=X)["values"])
    values.append(session.post("evaluate", spline="spline", points=POINTS)["values"])
    return values


def solve(**options):
    return "POST", "solve", {"matrix": "A", "b": "x", "out": "out"} | options


def interpolate(**options):
    return (
        "POST",
        "interpolate",
        {"values": "field", "axes": [AXIS, AXIS], "points": POINTS} | options,
    )


COO, LOWER = SMALL.tocoo(), sp.tril(SMALL, format="csr")
TERMS = [{"array": "x", "scale": X}] * 6 + [{"array": "out"}]

OPERATIONS = {
    "put json": ("PUT", "arrays/out", {"values": X, "dtype": "f32"}),
    "put new": ("PUT", "arrays/new", {"shape": [3], "fill": 1}),
    "put window": ("PUT", "arrays/field?window=1:3,1", {"values": [1, 2], "dtype": "i32"}),
    "put npy": ("PUT", "arrays/field/file", npy(np.asfortranarray(2 * FIELD))),
    "put long npy": ("PUT", "arrays/out/file?dtype=i32", npy(np.ones(50_000))),
    "put csv": ("PUT", "arrays/out/file", zstd(b"1.5 2\n3 4\n")),
    "put sparse array": ("PUT", "arrays/out/file", written(sp.save_npz, SMALL)),
    "put view": ("PUT", "views/new", {"of": "x"}),
    "put group": ("PUT", "groups/group/file", written(np.savez_compressed, a=-X, c=FIELD.T)),
    "get json": ("GET", "arrays/column", None),
    "get npy": ("GET", "arrays/field/file?order=F&dtype=f32", None),
    "get group": ("GET", "groups/group/file", None),
    "dot": ("POST", "dot", {"x": "column", "y": AXIS, "out": "out"}),
    "combine": ("POST", "combine", {"terms": TERMS, "out": "out"}),
    "combine inline": ("POST", "combine", {"terms": TERMS}),
    "run": ("POST", "run", {"steps": [{"op": "combine", "terms": TERMS, "out": "group.a"}]}),
    "matrix coo": (
        "PUT",
        "matrices/A",
        {"shape": [ROWS] * 2, "row": COO.col, "col": COO.row, "data": 2 * COO.data},
    ),
    "matrix mirrored": (
        "PUT",
        "matrices/A",
        {
            "shape": [ROWS] * 2,
            "indptr": LOWER.indptr,
            "indices": LOWER.indices,
            "data": 2 * LOWER.data,
            "symmetric": True,
        },
    ),
    "matrix dense": ("PUT", "matrices/new", {"dense": "field"}),
    "matrix market": (
        "PUT",
        "matrices/A/file",
        gzip.compress(market(2 * SMALL, symmetry="symmetric")),
    ),
    "matrix bsr": ("PUT", "matrices/A/file", written(sp.save_npz, 2 * SMALL.tobsr((2, 2)))),
    "update-values": ("POST", "update-values", {"matrix": "A", "data": 2 * SMALL.data}),
    "matvec": ("POST", "matvec", {"matrix": "A", "x": "out", "out": "out"}),
    "prepare": ("POST", "prepare", {"matrix": "A", "preconditioner": "block-jacobi"}),
    "solve": solve(x0="out", history=True),
    "solve several": solve(b=np.c_[X, -X, X**2], out=None),
    "solve npy": ("POST", "matrices/A/solve", npy(X)),
    **{f"solve {name}": solve(method=name) for name in ["minres", "bicgstab", "gmres"]},
    "solve fsai": solve(preconditioner="fsai"),
    "solve amg": solve(matrix="L", b="long", preconditioner="amg", rtol=1e-3),
    "put spline": (
        "PUT",
        "splines/spline",
        {"knots": [[0, 0, 9, 9]] * 2, "coefficients": np.eye(2), "degree": 1},
    ),
    "get spline": ("GET", "splines/spline/file", None),
    "integrate": ("POST", "integrate", {"spline": "spline", "out": "out"}),
    "fit": ("POST", "fit", {"values": "field", "axes": [AXIS, AXIS], "degree": 5, "out": "spline"}),
    "smooth": (
        "POST",
        "smooth",
        {"points": X, "values": "x", "axes": [[0, 9, 20]], "smoothing": 1, "out": "spline"},
    ),
    "evaluate": (
        "POST",
        "evaluate",
        {"spline": "spline", "points": POINTS, "derivatives": [[0, 1]], "out": "out"},
    ),
    "evaluate grid": ("POST", "evaluate", {"spline": "spline", "grid": [AXIS, [1.5]]}),
    "evaluate npy": ("POST", "splines/spline/evaluate", npy(POINTS)),
    **{
        f"interpolate {name}": interpolate(method=name, out="out")
        for name in ["linear", "cubic", "pchip"]
    },
}
