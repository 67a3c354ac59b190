"""Uploading a matrix, changing its values and multiplying by it, on all sorts of pattern."""

import io
import itertools
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import Delaunay

from harness import Session

from .measure import Bench, check_close, cupy_time, median_time

Sparse = Any
VECTORS = 16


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
    "7-point, constant": (star, 16_000_000),
    "7-point, symmetric": (symmetric_star, 8_000_000),
    "7-point, medium": (symmetric_star, 100_000),
    "7-point, small": (symmetric_star, 2000),
    "27-point": (box, 1_000_000),
    "3x3 blocks on a grid": (symmetric_blocks, 500_000),
    "3x3 blocks on tetrahedra": (lambda rows: with_blocks(tetrahedra(rows // 3)), 750_000),
    "tetrahedra": (tetrahedra, 2_000_000),
    "tetrahedra, shuffled": (lambda rows: shuffled(tetrahedra(rows)), 1_000_000),
    "power-law rows": (power_law, 2_000_000),
    "one dense row": (one_dense_row, 4_000_000),
    "long random rows": (lambda rows: scattered(np.full(rows, 300), rows), 50_001),
    "dense": (dense, 3001),
}


def make(bench: Bench, case: str) -> tuple[Sparse, memoryview]:
    build, rows = CASES[case]
    shrink = 500 if bench.quick else 8 if bench.server.device == "cpu" else 1
    a, file = build(max(rows // shrink, min(rows, 400))), io.BytesIO()
    a.sum_duplicates()
    a.indptr, a.indices = a.indptr.astype(np.int32), a.indices.astype(np.int32)
    sp.save_npz(file, a, compressed=False)
    return a, file.getbuffer()


def time_upload(bench: Bench, session: Session, case: str, file: memoryview) -> dict[str, Any]:
    """Beside the same bytes as a plain array, which need no checking and no analysis."""
    as_array = np.frombuffer(file, np.float64, file.nbytes // 8)
    wire = median_time(lambda: session.upload("bytes", as_array), 0.02, warm=False)
    session.delete("entries/bytes")
    start = time.perf_counter()
    response = session.request("PUT", "matrices/A/file", file).ok().json
    seconds = time.perf_counter() - start
    note = f"{file.nbytes / 1e6:.3g} MB, analysis {response['stats']['time_ms']['setup']:.3g} ms"
    figures: dict[str, Any] = {"peer": "as an array", "peer_seconds": wire, "target": 1 / 1.5}
    bench.add("upload a matrix", case, "npz", seconds, note=note, **figures)
    details: dict[str, Any] = response["entry"]["details"]
    return details


def time_update(bench: Bench, session: Session, case: str, a: Sparse) -> None:
    """The products that follow check it."""
    a.data *= 2
    session.upload("data", a.data)
    seconds = median_time(lambda: session.post("update-values", matrix="A", data="data"), 0.02)
    bench.add("update-values", case, "JSON", seconds, floor_bytes=16 * a.nnz)
    session.delete("entries/data")


def time_peer(bench: Bench, a: Sparse, x: NDArray[Any], repeat: int) -> dict[str, Any]:
    if not bench.on_gpu:
        return {"peer": "SciPy", "peer_seconds": median_time(lambda: a @ x), "target": 1}
    import cupy
    import cupyx.scipy.sparse

    on_card, vectors = cupyx.scipy.sparse.csr_matrix(a), cupy.asarray(x, order="F")
    seconds = cupy_time(lambda: [(on_card @ vectors).shape for _ in range(repeat)], 0.02)
    return {"peer": "CuPy", "peer_seconds": seconds / repeat, "target": 1}


def time_product(
    bench: Bench, session: Session, case: str, a: Sparse, details: dict[str, Any], *vectors: int
) -> None:
    x = np.random.default_rng(1).standard_normal((a.shape[1], *vectors))
    session.upload("x", x)
    repeat = 2 if bench.quick else int(np.clip(1e9 / (a.nnz * sum(vectors, 1)), 5, 500))
    steps = [{"op": "matvec", "matrix": "A", "x": "x", "out": "y"}]
    seconds = median_time(lambda: session.post("run", steps=steps, repeat=repeat), 0.02) / repeat
    y = session.download("y")
    check_close(y, a @ x, 1e-13)
    note = f"{details['layout']}, {details['layout_bytes'] / a.nnz:.2f} B an entry"
    bench.add(
        f"matvec, {VECTORS} vectors" if vectors else "matvec",
        case,
        "run",
        seconds,
        floor_bytes=details["layout_bytes"] + x.nbytes + y.nbytes,
        note=note + ", reordered" * details["reordered"],
        **time_peer(bench, a, x, repeat),
    )


def run(bench: Bench) -> None:
    cases = list(filter(bench.wants, CASES))
    with ThreadPoolExecutor() as pool:
        made = list(pool.map(lambda case: make(bench, case), cases))
    for case in cases:
        a, file = made.pop(0)
        with bench.server.session() as session:
            details = time_upload(bench, session, case, file)
            time_update(bench, session, case, a)
            time_product(bench, session, case, a, details)
            if max(a.shape) <= 2_100_000:
                time_product(bench, session, case, a, details, VECTORS)
