"""One iteration of CG with no preconditioner, and what a small solve adds to a request."""

import ctypes
import functools
import hashlib
import importlib
import itertools
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import Delaunay

from harness import Session

from .measure import Bench, cupy_time, duration, median_time

Sparse = Any
# An iteration's time is the difference between a long solve and a short one.
SHORT, LONG = 20, 220


class Library:
    """CuPy where the peers have a GPU, and else NumPy and SciPy."""

    def __init__(self, on_gpu: bool) -> None:
        names = ("cupy", "cupyx.scipy.sparse") if on_gpu else ("numpy", "scipy.sparse")
        self.xp, self.sparse = map(importlib.import_module, names)
        self.linalg = importlib.import_module(names[1] + ".linalg")
        self.to_host = self.xp.asnumpy if on_gpu else np.asarray

    def laplacian(self, n: int, first: Any, second: Any) -> Sparse:
        """Of these edges with random weights, shifted a little to make it definite."""
        xp = self.xp
        weights, nodes = 0.5 + 1.5 * xp.random.default_rng(0).random(first.size), xp.arange(n)
        degrees = xp.bincount(first, weights, n) + xp.bincount(second, weights, n)
        row, col = (xp.concatenate([*ends, nodes]) for ends in ((first, second), (second, first)))
        data = xp.concatenate([-weights, -weights, degrees + 1e-4])
        a = self.sparse.coo_matrix((data, (row.astype("i4"), col.astype("i4"))), (n, n)).tocsr()
        a.sort_indices()
        return a

    def grid(self, rows: int, axes: int, corners: bool = False) -> Sparse:
        edge = round(rows ** (1 / axes))
        nodes = self.xp.arange(edge**axes, dtype="i4").reshape((edge,) * axes)
        steps = [step for step in itertools.product((0, 1, -1), repeat=axes) if step > (0,) * axes]
        steps = [step for step in steps if corners or np.count_nonzero(step) == 1]
        parts = {0: slice(None), 1: slice(1, None), -1: slice(None, -1)}
        ends = (
            self.xp.concatenate([nodes[tuple(parts[side * d] for d in s)].ravel() for s in steps])
            for side in (-1, 1)
        )
        return self.laplacian(nodes.size, *ends)

    def tetrahedra(self, rows: int) -> Sparse:
        """Forty copies of a Delaunay mesh, in reverse Cuthill-McKee order."""
        nodes = max(rows // 40, 10)
        cells = Delaunay(np.random.default_rng(0).random((nodes, 3))).simplices
        pairs = np.repeat(cells, 4, axis=1).ravel(), np.tile(cells, 4).ravel()
        mesh = sp.csr_array((np.ones(pairs[0].size), pairs))
        order = reverse_cuthill_mckee(mesh, symmetric_mode=True)
        edges = sp.triu(mesh[order][:, order], 1)
        copies = nodes * self.xp.arange(40, dtype="i4")[:, None]
        ends = ((self.xp.asarray(end) + copies).ravel() for end in (edges.row, edges.col))
        return self.laplacian(40 * nodes, *ends)


# How each is made from its rows, and the speed-up over the vendor's libraries that is aimed for.
CASES: dict[str, tuple[Callable[[Library, int], Sparse], int, float]] = {
    "5-point 40²": (lambda library, rows: library.grid(rows, 2), 40**2, 6),
    "5-point 100²": (lambda library, rows: library.grid(rows, 2), 100**2, 4),
    "7-point 48³": (lambda library, rows: library.grid(rows, 3), 48**3, 2.5),
    "7-point 100³": (lambda library, rows: library.grid(rows, 3), 100**3, 2),
    "7-point 256³": (lambda library, rows: library.grid(rows, 3), 256**3, 2),
    "27-point 160³": (lambda library, rows: library.grid(rows, 3, corners=True), 160**3, 2.5),
    "tetrahedra, 4 M": (Library.tetrahedra, 4_000_000, 2),
}
ON_CPU = {
    "5-point 40²": CASES["5-point 40²"],
    "7-point 48³": CASES["7-point 48³"],
    "7-point 100³": CASES["7-point 100³"],
    "tetrahedra, 400 k": (Library.tetrahedra, 400_000, 2),
}


@functools.cache
def vendor_library() -> ctypes.CDLL:
    source = Path(__file__).with_name("vendor_cg.cu")
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    built = Path.home() / f".cache/residuum/vendor_cg-{digest}.so"
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC", "-lcusparse", "-lcublas"]
        with tempfile.TemporaryDirectory(dir=built.parent) as folder:
            subprocess.run(["nvcc", source, *flags, "-o", f"{folder}/built"], check=True)
            Path(folder, "built").replace(built)
    library = ctypes.CDLL(str(built))
    library.vendor_cg.restype = ctypes.c_double
    return library


def time_vendor(xp: Any, a: Sparse, b: Any, iterations: int) -> tuple[float, Any]:
    vectors = xp.stack([0 * b, b, b, b])
    xp.cuda.Device().synchronize()
    pointers = (ctypes.c_void_p(v.data.ptr) for v in (a.indptr, a.indices, a.data, vectors))
    seconds: float = vendor_library().vendor_cg(b.size, a.nnz, *pointers, iterations)
    assert seconds > 0, f"the vendor's libraries failed with status {-seconds:g}"
    return seconds, vectors[0]


def upload(session: Session, library: Library, a: Sparse, b: Any) -> None:
    parts = {"indptr": a.indptr, "indices": a.indices, "data": a.data}
    for name, values in {**parts, "b": b}.items():
        session.upload(name, library.to_host(values))
    session.put("matrices/A", shape=a.shape, **{name: name for name in parts})
    session.post("prepare", matrix="A", preconditioner="none")


def time_iteration(bench: Bench, library: Library, case: str, a: Sparse, target: float) -> None:
    xp, (short, long) = library.xp, (SHORT, LONG) if bench.on_gpu else (5, 45)
    b = xp.random.default_rng(1).standard_normal(a.shape[0])
    with bench.server.session() as session:
        upload(session, library, a, b)

        def solve(iterations: int) -> None:
            options = {"rtol": 0, "max_iterations": iterations, "allow_unconverged": True}
            result = session.post("solve", matrix="A", b="b", out="x", **options)
            assert result["iterations"] == iterations, result

        times = [median_time(functools.partial(solve, count), 0.05) for count in (short, long)]
        x, matrix_bytes = xp.asarray(session.download("x")), session.entry("A")["details"]
    peer_solve = functools.partial(library.linalg.cg, a, b, rtol=0)
    if bench.on_gpu:
        peer, (peer_seconds, expected) = "cuSPARSE + cuBLAS", time_vendor(xp, a, b, long)
        note = f"CuPy {duration(cupy_time(lambda: peer_solve(maxiter=50), 0.01) / 50)}"
    else:
        peer, expected, note, target = "SciPy", peer_solve(maxiter=long)[0], "", 2
        peer_seconds = median_time(lambda: peer_solve(maxiter=long), warm=False) / long
    ours, theirs = (float(xp.linalg.norm(b - a @ v) / xp.linalg.norm(b)) for v in (x, expected))
    assert ours <= 2 * theirs + 1e-11, f"the residual is {ours:g}, and the peer's {theirs:g}"
    bench.add(
        "CG iteration",
        case,
        "JSON",
        (times[1] - times[0]) / (long - short),
        floor_bytes=matrix_bytes["layout_bytes"] + 80 * b.size,
        peer=peer,
        peer_seconds=peer_seconds,
        target=target,
        note=note,
    )


def time_small_solve(bench: Bench) -> None:
    a, b = 2 * np.eye(100), np.arange(100.0)
    with bench.server.session() as session:
        session.upload_matrix("A", a)
        session.upload("b", b)
        request = b'{"matrix": "A", "b": "b", "out": "x"}'
        seconds = median_time(lambda: session.request("POST", "solve", request).ok())
        assert np.array_equal(session.download("x"), b / 2)
        empty = median_time(lambda: session.request("POST", "run", b'{"steps": []}'))
    note = f"{duration(seconds - empty)} more than an empty run, its kernel included"
    bench.add("solve", "100 rows, one iteration", "JSON", seconds, note=note)


def run(bench: Bench) -> None:
    library = Library(bench.on_gpu)
    if bench.wants("one iteration"):
        time_small_solve(bench)
    for case, (make, rows, target) in (CASES if bench.on_gpu else ON_CPU).items():
        if bench.wants(case):
            a = make(library, min(rows, 1000) if bench.quick else rows)
            time_iteration(bench, library, case, a, target)
