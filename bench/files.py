"""Text files, from the first byte sent until the answer, beside reading them from a local path."""

import functools
import gzip
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from harness import Session

from .measure import Bench, check_close, median_time

Work = Callable[[], Any]


def stencil(side: int, rng: np.random.Generator) -> Any:
    """Seven points, symmetric, with values of full length."""
    line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix = sp.csr_array(sp.kronsum(sp.kronsum(line, line), line))
    matrix.data = rng.normal(size=matrix.nnz)
    return matrix + matrix.T


def upload_time(session: Session, path: str, file: bytes) -> float:
    return median_time(lambda: session.request("PUT", path, file).ok(), 0.5)


def parse_time(session: Session, file: bytes) -> float:
    """A file with one entry too many is parsed to its end, and no matrix is built from it."""

    def refuse() -> None:
        if "more entries" not in session.request("PUT", "matrices/A/file", file).json["detail"]:
            raise AssertionError("the file was not parsed to its end")

    return median_time(refuse, 0.5)


def add(bench: Bench, case: str, file: bytes, seconds: float, peer: str, work: Work) -> None:
    note = f"{len(file) / 1e6:.3g} MB, {len(file) / seconds / 1e9:.2f} GB/s"
    peer_seconds = median_time(work, 0.5)
    bench.add(
        "files", case, "HTTP", seconds, peer=peer, peer_seconds=peer_seconds, target=1, note=note
    )


def time_market(bench: Bench, session: Session, matrix: Any, symmetry: str, path: Path) -> None:
    """SciPy reads from a path, which is its fastest way."""
    packed = path.suffix == ".gz"
    case = f"Matrix Market, {symmetry}{', gzip' * packed}"
    if not bench.wants(case):
        return
    scipy.io.mmwrite(text := io.BytesIO(), matrix, symmetry=symmetry)
    file, surplus = text.getvalue(), b"1 1 1\n"
    if packed:
        file, surplus = gzip.compress(file, 1), gzip.compress(surplus)
    path.write_bytes(file)
    read = functools.partial(scipy.io.mmread, path)
    if symmetry == "general":
        add(bench, f"{case}: parse", file, parse_time(session, file + surplus), "mmread", read)
    seconds = upload_time(session, "matrices/A/file", file)
    x = np.cos(np.arange(matrix.shape[0]))
    session.upload("x", x)
    session.post("matvec", matrix="A", x="x", out="x")
    check_close(session.download("x"), matrix @ x, 1e-14)
    add(bench, f"{case}: to a matrix", file, seconds, "mmread, tocsr", lambda: read().tocsr())


def time_csv(bench: Bench, session: Session, table: Any, path: Path) -> None:
    if not bench.wants("CSV"):
        return
    np.savetxt(path, table, delimiter=",")
    file = path.read_bytes()
    seconds = upload_time(session, "arrays/table/file", file)
    check_close(session.download("table"), table, 0)
    add(bench, "CSV", file, seconds, "numpy.loadtxt", lambda: np.loadtxt(path, delimiter=","))


def run(bench: Bench) -> None:
    rng = np.random.default_rng(0)
    side = 10 if bench.quick else 100 if bench.on_gpu else 64
    matrix = stencil(side, rng)
    with bench.server.session() as session, tempfile.TemporaryDirectory() as folder:
        time_market(bench, session, matrix, "general", Path(folder, "a.mtx"))
        time_market(bench, session, matrix, "symmetric", Path(folder, "a.mtx"))
        time_market(bench, session, matrix, "symmetric", Path(folder, "a.mtx.gz"))
        time_csv(bench, session, rng.normal(size=(side**3 // 4, 4)), Path(folder, "a.csv"))
