"""Uploading a matrix, changing its values and multiplying by it, on all sorts of pattern."""

import importlib
import io
import itertools
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import Delaunay

from harness import Session, from_npy, npy

from .measure import Bench, check_close, cupy_time, duration, median_time
from .problems import poisson

Sparse = Any
VECTORS = 16
MOST_ROWS_FOR_VECTORS = 1_100_000
# The wire's speed is measured on at most this many values.
WIRE_SAMPLE = 1 << 25


def randomised(a: Sparse) -> Sparse:
    a.data = np.random.default_rng(0).uniform(0.5, 2, a.nnz)
    return a


def cube_offsets(edge: int, steps: Iterable[tuple[int, ...]]) -> list[int]:
    return [(i * edge + j) * edge + k for i, j, k in steps]


def star(rows: int) -> Sparse:
    """Seven diagonals, as on a cube with an odd edge."""
    edge = round(rows ** (1 / 3)) | 1
    offsets = [0, 1, -1, edge, -edge, edge**2, -(edge**2)]
    return sp.diags_array([6.0] + [-1] * 6, offsets=offsets, shape=(edge**3,) * 2, format="csr")


def symmetric_star(rows: int) -> Sparse:
    a = randomised(star(rows))
    return a + a.T


def box(rows: int) -> Sparse:
    edge = max(round(rows ** (1 / 3)), 3) | 1
    offsets = cube_offsets(edge, itertools.product((-1, 0, 1), repeat=3))
    return randomised(sp.diags_array([1.0] * 27, offsets=offsets, shape=(edge**3,) * 2).tocsr())


def with_blocks(nodes: Sparse) -> Sparse:
    blocks = np.random.default_rng(0).random((nodes.nnz, 3, 3))
    return sp.bsr_array((blocks, nodes.indices, nodes.indptr)).tocsr()


def symmetric_blocks(rows: int) -> Sparse:
    a = with_blocks(box(rows // 3))
    return a + a.T


def renumbered(a: Sparse, order: NDArray[Any]) -> Sparse:
    a = a[order]
    return sp.csr_array((a.data, np.argsort(order)[a.indices].astype(np.int32), a.indptr), a.shape)


def tetrahedra(rows: int) -> Sparse:
    """Copies of a Delaunay mesh, in reverse Cuthill-McKee order."""
    nodes = min(rows, 50_000)
    cells = Delaunay(np.random.default_rng(0).random((nodes, 3))).simplices
    row, col = np.repeat(cells, 4, axis=1).ravel(), np.tile(cells, 4).ravel()
    mesh = sp.csr_array((np.ones(row.size), (row, col)))
    mesh = renumbered(mesh, reverse_cuthill_mckee(mesh, symmetric_mode=True)).sorted_indices()
    return randomised(sp.block_diag([mesh] * (rows // nodes), "csr"))


def shuffled(a: Sparse) -> Sparse:
    return renumbered(a, np.random.default_rng(0).permutation(a.shape[0]))


def scattered(lengths: NDArray[Any], cols: int) -> Sparse:
    indptr = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    indices = np.random.default_rng(0).integers(0, cols, indptr[-1], np.int32)
    return randomised(sp.csr_array((np.ones(indices.size), indices, indptr), (lengths.size, cols)))


def power_law(rows: int) -> Sparse:
    lengths = np.random.default_rng(0).zipf(2, rows + 1)
    return scattered(np.minimum(lengths, rows // 4), rows + 1)


def one_dense_row(rows: int) -> Sparse:
    a = randomised(star(rows))
    return sp.vstack([a[:-1], sp.csr_array(np.ones((1, a.shape[1])))], "csr")


def dense(rows: int) -> Sparse:
    return randomised(sp.csr_array(np.ones((rows, 2 * rows + 1))))


# Each is made from a number of rows, which the CPU and a quick run scale down.
CASES: dict[str, tuple[Callable[[int], Sparse], int]] = {
    "poisson3d": (lambda rows: poisson(round(rows ** (1 / 3))), 256**3),
    "7-point, symmetric": (symmetric_star, 4_000_000),
    "7-point, medium": (symmetric_star, 100_000),
    "7-point, small": (symmetric_star, 2000),
    "27-point": (box, 1_000_000),
    "3x3 blocks on a grid": (symmetric_blocks, 500_000),
    "3x3 blocks on tetrahedra": (lambda rows: with_blocks(tetrahedra(rows // 3)), 750_000),
    "tetrahedra": (tetrahedra, 2_000_000),
    "tetrahedra, shuffled": (lambda rows: shuffled(tetrahedra(rows)), 1_000_000),
    "power-law rows": (power_law, 1_000_000),
    "one dense row": (one_dense_row, 1_000_000),
    "long random rows": (lambda rows: scattered(np.full(rows, 300), rows), 50_001),
    "dense": (dense, 3001),
}


@dataclass
class Case:
    name: str
    a: Sparse
    file: memoryview
    # Each x, and its product with the matrix after `time_update`.
    products: list[tuple[NDArray[Any], NDArray[Any]]]


def make(name: str, shrink: int) -> Case:
    build, rows = CASES[name]
    a, file = build(max(rows // shrink, min(rows, 400))), io.BytesIO()
    a.sum_duplicates()
    a.indptr, a.indices = a.indptr.astype(np.int32), a.indices.astype(np.int32)
    sp.save_npz(file, a, compressed=False)
    widths = [(), (VECTORS,)] if max(a.shape) * shrink <= MOST_ROWS_FOR_VECTORS else [()]
    xs = [np.random.default_rng(1).standard_normal((a.shape[1], *width)) for width in widths]
    return Case(name, a, file.getbuffer(), [(x, a @ (2 * x)) for x in xs])


def time_wire(session: Session, file: memoryview) -> float:
    """The same bytes as a plain array, which need no checking and no analysis."""
    sample = np.frombuffer(file, np.float64, min(file.nbytes // 8, WIRE_SAMPLE))
    seconds = median_time(lambda: session.upload("bytes", sample), 0.02, warm=False)
    session.delete("entries/bytes")
    return seconds * file.nbytes / sample.nbytes


def time_upload(bench: Bench, session: Session, case: Case) -> float:
    wire, start = time_wire(session, case.file), time.perf_counter()
    response = session.request("PUT", "matrices/A/file", case.file).ok()
    seconds = time.perf_counter() - start
    note = f"{case.file.nbytes / 1e6:.3g} MB, analysis {response.stats['time_ms']['setup']:.3g} ms"
    figures: dict[str, Any] = {"peer": "as an array", "peer_seconds": wire, "target": 1 / 1.5}
    bench.add("upload a matrix", case.name, "npz", seconds, note=note, **figures)
    return seconds


def time_first_answer(bench: Bench, session: Session, case: Case, upload: float) -> None:
    b = case.products[0][0]
    body, start = npy(b), time.perf_counter()
    response = session.request("POST", "matrices/A/solve", body).ok()
    seconds = time.perf_counter() - start
    residual = np.linalg.norm(b - case.a @ from_npy(response.body)) / np.linalg.norm(b)
    assert residual <= 1.01e-8, f"an answer has the relative residual {residual:g}"
    note = f"the matrix in {duration(upload)}, then b in and x out in {duration(seconds)}"
    bench.add("first byte to answer", case.name, "npz, npy", upload + seconds, note=note)
    # The updates that follow are to time the matrix, and not its multigrid.
    session.post("prepare", matrix="A", preconditioner="none")


def time_update(bench: Bench, session: Session, case: Case) -> None:
    """The products that follow check it."""
    session.upload("data", case.a.data)
    session.post("combine", terms=[{"array": "data", "scale": 2}], out="data")
    seconds = median_time(lambda: session.post("update-values", matrix="A", data="data"), 0.02)
    bench.add("update-values", case.name, "JSON", seconds, floor_bytes=16 * case.a.nnz)
    session.delete("entries/data")


def time_peer(bench: Bench, a: Sparse, x: NDArray[Any], repeat: int) -> dict[str, Any]:
    """`a` is already on the peer's device."""
    if not bench.on_gpu:
        return {"peer": "SciPy", "peer_seconds": median_time(lambda: a @ x, 0.05), "target": 1}
    vectors = importlib.import_module("cupy").asarray(x, order="F")
    seconds = cupy_time(lambda: [(a @ vectors).shape for _ in range(repeat)], 0.02)
    return {"peer": "CuPy", "peer_seconds": seconds / repeat, "target": 1}


def time_products(bench: Bench, session: Session, case: Case) -> None:
    a, details = case.a, session.entry("A")["details"]
    on_peer = importlib.import_module("cupyx.scipy.sparse").csr_matrix(a) if bench.on_gpu else a
    note = f"{details['layout']}, {details['layout_bytes'] / a.nnz:.2f} B an entry"
    steps = [{"op": "matvec", "matrix": "A", "x": "x", "out": "y"}]
    for x, y in case.products:
        session.upload("x", x)
        work = 1e10 if bench.on_gpu else 1e8
        repeat = 2 if bench.quick else int(np.clip(work / (a.nnz * x[0].size), 10, 200))
        seconds = median_time(partial(session.post, "run", steps=steps, repeat=repeat), 0.02)
        check_close(session.download("y"), y, 1e-11)
        bench.add(
            f"matvec, {VECTORS} vectors" if x.ndim > 1 else "matvec",
            case.name,
            "run",
            seconds / repeat,
            floor_bytes=details["layout_bytes"] + x.nbytes + y.nbytes,
            note=note + ", reordered" * details["reordered"],
            **time_peer(bench, on_peer, x, repeat),
        )


def run(bench: Bench) -> None:
    shrink = 500 if bench.quick else 8 if bench.server.device == "cpu" else 1
    with ThreadPoolExecutor() as pool:
        cases = list(pool.map(partial(make, shrink=shrink), filter(bench.wants, CASES)))
    while cases:
        case = cases.pop(0)
        with bench.server.session() as session:
            upload = time_upload(bench, session, case)
            if case.name == "poisson3d":
                time_first_answer(bench, session, case, upload)
            time_update(bench, session, case)
            time_products(bench, session, case)
