"""The server around the numerics: starting, transfers, JSON, and small calls."""

import http.client
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from harness import Server, Session

from .loopback import bare_server, calls_a_second
from .measure import Bench, check_close, duration, median_time

CLIENTS = 64


def caller(address: tuple[str, int]) -> Callable[..., bytes]:
    """Bare `http.client`. With `into`, the response fills that buffer."""
    connection = http.client.HTTPConnection(*address)

    def call(method: str, path: str, body: Any = None, into: Any = None) -> bytes:
        connection.request(method, path, body)
        response = connection.getresponse()
        if into is not None:
            response.readinto(into)
        text = response.read()
        assert response.status == 200, text
        return text

    return call


def start_up(bench: Bench) -> None:
    start = time.perf_counter()
    with Server(device=bench.server.device) as server:
        server.get("readyz")
        seconds = time.perf_counter() - start
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    kilobytes = int(status.split("VmRSS:")[1].split()[0])
    bench.add("start", "to ready", "process", seconds, note=f"idles in {kilobytes / 1e3:.0f} MB")


def transfers(bench: Bench, session: Session, megabytes: int) -> None:
    values = np.random.default_rng(1).random(megabytes * 125_000)
    body, back = values.view(np.uint8).data, np.zeros(values.nbytes, np.uint8)
    path = f"{session.base}/arrays/x/file?format=raw&shape={len(values)}"
    with bare_server(values.nbytes) as address:
        ours, bare = caller(session.address), caller(address)
        for feature, request in (
            ("upload", ("PUT", path, body)),
            ("download", ("GET", path, None, back.data)),
        ):
            peer = median_time(lambda: bare(*request), 0.3)  # noqa: B023
            seconds = median_time(lambda: ours(*request), 0.3)  # noqa: B023
            note = f"{values.nbytes / seconds / 1e9:.2f} GB/s"
            figures = {"peer": "bare socket", "peer_seconds": peer, "target": 0.9, "note": note}
            bench.add(feature, f"{megabytes} MB", "raw", seconds, None, **figures)
    check_close(back.view(float), values, 0)


def json_numbers(bench: Bench, session: Session) -> None:
    values = np.random.default_rng(2).normal(size=10_000 if bench.quick else 1_000_000).tolist()
    text, call = json.dumps({"values": values}).encode(), caller(session.address)
    path = f"{session.base}/arrays/x"
    for feature, work, peer in (
        ("upload", lambda: call("PUT", path, text), lambda: json.loads(text)),
        ("download", lambda: call("GET", path), lambda: json.dumps(values)),
    ):
        seconds, peer_seconds = median_time(work), median_time(peer, 0.01, warm=False)
        note = f"{len(text) / seconds / 1e6:.0f} MB/s"
        case = f"{len(values):,} numbers"
        bench.add(feature, case, "JSON", seconds, peer="json", peer_seconds=peer_seconds, note=note)
    check_close(json.loads(call("GET", path))["values"], values, 0)


def small_calls(session: Session) -> dict[str, dict[str, Any]]:
    """Makes tiny resident operands, and returns the body of a call on them for each route."""
    nodes = np.arange(16.0)
    matrix = scipy.sparse.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(16, 16))
    session.upload_matrix("A", matrix.tocsr())
    session.upload("x", nodes)
    session.upload("b", matrix @ nodes)
    session.post("fit", values="x", axes=["x"], out="s")
    calls: dict[str, dict[str, Any]] = {
        "combine": {"terms": [{"array": "x"}], "out": "y"},
        "solve": {"matrix": "A", "b": "b", "out": "y"},
        "evaluate": {"spline": "s", "points": "x", "out": "y"},
    }
    for route, body in calls.items():
        session.post(route, **body)
        check_close(session.download("y"), nodes, 1e-7)
    return calls


def latency(bench: Bench, session: Session) -> None:
    call = caller(session.address)
    empty = median_time(lambda: call("GET", "/healthz"))
    bench.add("small call", "empty request", "JSON", empty)
    for route, body in small_calls(session).items():
        request = ("POST", f"{session.base}/{route}", json.dumps(body).encode())
        seconds = median_time(lambda: call(*request))  # noqa: B023
        bench.add("small call", route, "JSON", seconds, note=f"adds {duration(seconds - empty)}")


def throughput(bench: Bench) -> None:
    sessions = [bench.server.session() for _ in range(2 if bench.quick else CLIENTS)]
    bodies, *_ = [small_calls(session) for session in sessions]
    for route in "solve", "evaluate":
        body = json.dumps(bodies[route])
        rest = f"{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        requests = [f"POST {session.base}/{rest}".encode() for session in sessions]
        rate = calls_a_second(bench.server.address, requests, 0.1 if bench.quick else 0.7)
        case = f"{route}, {len(sessions)} clients"
        bench.add("small call", case, "JSON", 1 / rate, note=f"{rate:,.0f} calls a second")
    for session in sessions:
        session.delete()


def run(bench: Bench) -> None:
    if bench.wants("start"):
        start_up(bench)
    with bench.server.session() as session:
        for megabytes in [1] if bench.quick else [1, 32, 512]:
            if bench.wants(f"{megabytes} MB"):
                transfers(bench, session, megabytes)
        if bench.wants("numbers"):
            json_numbers(bench, session)
        if bench.wants("small call"):
            latency(bench, session)
    if bench.wants("clients"):
        throughput(bench)
