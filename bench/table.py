"""The present table: vector work, runs, slices in flight, and sharing the device."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse

from harness import Session

from .measure import Bench, check_close, cupy_time, duration, median_time


def vectors(bench: Bench, session: Session, count: int) -> None:
    x, y = np.random.default_rng(count).random((2, count))
    session.upload("x", x)
    session.upload("y", y)
    if bench.on_gpu:
        import cupy as peer
    else:
        peer = np
    name, clock = ("CuPy", cupy_time) if bench.on_gpu else ("NumPy", median_time)
    peer_x, peer_y = peer.asarray(x), peer.asarray(y)
    axpy = [{"array": "x", "scale": 2}, {"array": "y"}]
    steps: list[tuple[dict[str, Any], Any, Any, int]] = [
        ({"op": "dot", "x": "x", "y": "y"}, lambda: peer_x.dot(peer_y), x @ y, 16),
        ({"op": "combine", "terms": axpy}, lambda: 2 * peer_x + peer_y, 2 * x + y, 24),
    ]
    repeat = min(2000, 1 + (10**9 if bench.on_gpu else 10**8) // count)
    for step, peer_step, expected, bytes_each in steps:
        body = {"steps": [{**step, "out": "z"}], "repeat": repeat}
        seconds = median_time(lambda: session.post("run", **body), 0.1) / repeat  # noqa: B023
        check_close(session.download("z"), expected, 1e-12)
        queued = min(repeat, 100)
        peer_seconds = clock(lambda: [peer_step().size for _ in range(queued)], 0.05)  # noqa: B023
        figures = {"peer": name, "peer_seconds": peer_seconds / queued}
        bench.add(step["op"], f"{count:,} values", "run", seconds, bytes_each * count, **figures)


def slices(bench: Bench, session: Session) -> None:
    """The fourth example: Q goes up in slices with ghost planes, and F = Q/2 + 1 comes back."""
    shape = (5, 6, 6, 134) if bench.quick else (5, 106, 156, 134)
    q = np.asfortranarray(np.random.default_rng(4).random(shape))
    cuts, results = range(1, 129, 16), {}
    for name in "QF":
        session.put(f"arrays/{name}", shape=shape, fill=0, origin=[1, -2, -2, -2])
        for k in cuts:
            session.put(f"views/{name}{k}", of=name, window=f":,:,:,{k}:{k + 16}")

    def one(k: int) -> None:
        session.upload("Q", q[..., k - 1 : k + 21], window=f":,:,:,{k - 3}:{k + 19}")
        session.post("combine", terms=[{"array": f"Q{k}", "over": 2}], offset=1, out=f"F{k}")
        results[k] = session.request("GET", f"arrays/F{k}/file", format="raw", order="F").body

    in_sequence = median_time(lambda: [*map(one, cuts)], 0.4)
    with ThreadPoolExecutor(4) as pool:
        in_flight = median_time(lambda: [*pool.map(one, cuts)], 0.4)
    for k, body in results.items():
        check_close(np.frombuffer(body), (q[..., k + 2 : k + 18] / 2 + 1).ravel("F"), 0)
    figures = {"peer": "in sequence", "peer_seconds": in_sequence, "target": 1 / 0.6}
    bench.add("slices", "4 in flight", "raw", in_flight, None, **figures)


def sharing(bench: Bench, session: Session, rows: int) -> None:
    """One session solves for as long as it is let, while another makes small calls."""
    chain = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(rows, rows))
    session.upload_matrix("A", chain.tocsr())
    session.upload("b", np.random.default_rng(5).random(rows))
    solve = {"op": "solve", "matrix": "A", "b": "b", "out": "x", "preconditioner": "none"}
    job = session.post("jobs", steps=[{**solve, "allow_unconverged": True}], repeat=10**6)["id"]
    times: list[float] = []
    with bench.server.session() as other:
        other.upload_matrix("A", 2 * np.eye(4))
        while sum(times) < (0.05 if bench.quick else 0.7):
            start = time.perf_counter()
            x = other.post("solve", matrix="A", b=[2, 4, 6, 8])["x"]
            times.append(time.perf_counter() - start)
            check_close(x, [1, 2, 3, 4], 1e-12)
    start = time.perf_counter()
    assert session.delete(f"jobs/{job}")["state"] == "cancelled"
    note = f"the long solve cancels in {duration(time.perf_counter() - start)}"
    case = f"99th percentile beside a solve of {rows:,} rows"
    bench.add("sharing", case, "JSON", float(np.percentile(times, 99)), note=note)


def run(bench: Bench) -> None:
    large = 30_000_001 if bench.on_gpu else 4_000_001
    with bench.server.session() as session:
        for count in [1000] if bench.quick else [1000, 300_007, large]:
            if bench.wants("values"):
                vectors(bench, session, count)
        if bench.wants("in flight"):
            slices(bench, session)
        for rows in [2000] if bench.quick else [100_000, large // 4]:
            if bench.wants("percentile"):
                sharing(bench, session, rows)
