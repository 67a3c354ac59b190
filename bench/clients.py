"""The Python SDK beside bare `http.client`, and the command line beside a SciPy script."""

import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from harness import ROOT, binary, from_npy, npy

from .measure import Bench, check_close, median_time
from .problems import poisson
from .wire import caller

sys.path.append(str(ROOT / "sdk/python"))
import residuum

BARE = "http.client"
SCIPY_SCRIPT = """
import numpy, scipy.io, scipy.sparse.linalg
A = scipy.io.mmread("A.mtx").tocsr()
numpy.save("x.npy", scipy.sparse.linalg.cg(A, numpy.load("b.npy"), rtol=1e-8)[0])
"""


def in_turn(works: list[Callable[[], Any]], rounds: int) -> list[float]:
    """The median time of each. Taking turns spreads any drift of the machine over all."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, own in zip(works, times, strict=True):
            start = time.perf_counter()
            work()
            own.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def small_calls(bench: Bench, session: residuum.Session) -> None:
    """The peer does the least that it can: its request is ready, and its answer is not parsed."""
    matrix, x = poisson(16, axes=1), np.arange(16.0)
    A, b = session.upload(matrix, "A").prepare("jacobi"), matrix @ x
    resident, spline = session.upload(b, "b"), session.fit(x, [x], name="s")
    bare, base = caller(bench.server.address), f"/v1/sessions/{session.id}"
    cases: dict[str, tuple[Callable[[], Any], str, Any, Any]] = {
        "dot by name": (
            lambda: session.dot(resident, resident).values,
            *("dot", {"x": "b", "y": "b"}, b @ b),
        ),
        "solve by name": (
            lambda: A.solve(resident, out="x").x,
            *("solve", {"matrix": "A", "b": "b", "out": "x"}, x),
        ),
        "solve as npy": (lambda: A.solve(b).x, "matrices/A/solve", npy(b), x),
        "evaluate as npy": (lambda: spline(x), "splines/s/evaluate", npy(x), x),
    }
    for case, (work, route, body, expected) in cases.items():
        check_close(work(), expected, 1e-6)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        peer_work = functools.partial(bare, "POST", f"{base}/{route}", body)
        seconds, peer = in_turn([work, peer_work], 20 if bench.quick else 500)
        note = f"{(seconds - peer) * 1e6:.0f} µs more, of 100 allowed"
        bench.add(
            "small call", case, "Python SDK", seconds, peer=BARE, peer_seconds=peer, note=note
        )


def transfers(bench: Bench, session: residuum.Session) -> None:
    megabytes = 8 if bench.quick else 256
    values = np.random.default_rng(1).random(megabytes * 125_000)
    handle, back = session.upload(values, "large"), np.zeros_like(values)
    bare = caller(bench.server.address)
    path = f"/v1/sessions/{session.id}/arrays/large/file?format=raw&shape={len(values)}"
    memory = back.view(np.uint8).data
    cases: dict[str, list[Callable[[], Any]]] = {
        "upload": [lambda: handle.upload(values), lambda: bare("PUT", path, values.data.cast("B"))],
        "download": [handle.download, lambda: bare("GET", path)],
        "download to `out`": [
            lambda: handle.download(out=back),
            lambda: bare("GET", path, None, memory),
        ],
    }
    for feature, works in cases.items():
        seconds, peer = in_turn(works, 3)
        note = f"{values.nbytes / seconds / 1e9:.2f} GB/s, of 2 aimed for"
        figures: dict[str, Any] = {"peer": BARE, "peer_seconds": peer, "note": note}
        bench.add(feature, f"{megabytes} MB", "Python SDK", seconds, **figures)
    check_close(handle.download(), values, 0)


def command_line(bench: Bench, folder: Path) -> None:
    """From starting a process to its result on disk."""
    side = 8 if bench.quick else 80 if bench.on_gpu else 48
    matrix = poisson(side)
    b = np.random.default_rng(1).random(side**3)
    scipy.io.mmwrite(folder / "A.mtx", matrix)
    np.save(folder / "b.npy", b)

    def checked_time(*command: str) -> float:
        def work() -> None:
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        seconds = median_time(work, 0.01 if bench.quick else 0.5, warm=False)
        check_close(matrix @ from_npy((folder / "x.npy").read_bytes()), b, 1e-6)
        (folder / "x.npy").unlink()
        return seconds

    peer = checked_time(sys.executable, "-c", SCIPY_SCRIPT)
    solve = [str(Path(binary()).resolve()), "solve", "A.mtx", "b.npy", "-o", "x.npy"]
    for interface, flag in [
        ("command line, --url", f"--url={bench.server.url}"),
        ("command line", f"--device={bench.server.device}"),
    ]:
        seconds, case = checked_time(*solve, flag), f"Poisson {side}³ from files"
        bench.add("solve", case, interface, seconds, peer="SciPy script", peer_seconds=peer)


def run(bench: Bench) -> None:
    with residuum.connect(bench.server.url) as session:
        if bench.wants("small call"):
            small_calls(bench, session)
        if bench.wants("transfers"):
            transfers(bench, session)
    if bench.wants("command line"):
        with tempfile.TemporaryDirectory() as folder:
            command_line(bench, Path(folder))
