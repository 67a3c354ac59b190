"""Each limit refuses at once, before the memory is taken, and the server goes on."""

import gzip
import http.client
import re
import socket
import subprocess
import zipfile
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from checks import eventually, refused
from gauges import calls, peak_resident_bytes, reserved
from samples import npy_header, written
from wire import answer, begin, zstd

from harness import ROOT, Server, binary, npy

MIB = 1 << 20
SMALL = """--host-memory 64MiB --device-memory 32MiB --max-binary-body 8MiB --max-json-body 4MiB
--max-inflated-body 16MiB --max-inline-values 100 --max-entries 4 --max-steps 3 --max-repeats 5"""
BANNER = b"%%MatrixMarket matrix coordinate real general\n"
STEP = {"op": "dot", "x": 1, "y": 1}
ENDLESS = {"steps": [{"op": "dot", "x": "x", "y": "x", "out": "y"}] * 100, "repeat": 10**7}


@pytest.fixture(scope="module")
def small_server():
    with Server(*SMALL.split()) as server:
        peak = peak_resident_bytes(server)
        yield server
        # A GPU's driver takes host memory of its own as kernels first run.
        assert peak_resident_bytes(server) < peak + (96 if server.device == "cpu" else 512) * MIB


@pytest.fixture
def small(small_server):
    with small_server.session() as session:
        yield session
    eventually(lambda: reserved(small_server) == (0, 0))


def put(session, route, file, **headers):
    return session.request("PUT", f"{route}/a/file", file, headers).ok()


def archive_of(member):
    def save(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("data.npy", member)

    return written(save)


@pytest.mark.parametrize(
    ("route", "file", "code"),
    [
        ("matrices", BANNER + b"2 2 1000000000000\n", "too_large"),
        ("matrices", BANNER + b"1000000000000 2 0\n", "too_large"),
        ("matrices", BANNER + b"2 2 2147483648\n", "too_large"),
        ("matrices", BANNER + b"2 2 2147483647\n", "bad_file"),
        ("matrices", BANNER + b"2147483647 2 0\n", "out_of_memory"),
        ("matrices", npy_header((10**9, 10**9)), "bad_file"),
        ("matrices", archive_of(npy_header((10**9,))), "bad_file"),
        ("arrays", BANNER + b"1000000 1000000 0\n", "too_large"),
        ("arrays", npy_header((10**12,)), "out_of_memory"),
        ("arrays", npy_header((2**62, 2**62)), "too_large"),
        ("arrays", npy_header((0, 2**62)), "too_large"),
        ("arrays", npy_header((1,) * 17), "too_large"),
        ("arrays", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "bad_file"),
        ("arrays", b"\x28\xb5\x2f\xfd\x00\xa8" + bytes(30), "too_large"),
        ("groups", archive_of(npy_header((10**12,))), "bad_file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_that_declares_a_huge_size_takes_nothing(small, route, file, code):
    with refused(code):
        put(small, route, file)
    assert small.get()["memory"]["peak"] < MIB


def test_a_shape_that_fits_nowhere_is_refused(small):
    for shape, code in [
        ([10**12], "out_of_memory"),
        ([2**40] * 2, "too_large"),
        ([1] * 17, "too_large"),
    ]:
        with refused(code):
            small.put("arrays/a", shape=shape, fill=0)
        with refused(code):
            small.request("PUT", "arrays/a/file", format="raw", shape=shape, order="C").ok()
    assert small.get()["memory"]["peak"] == 0


@pytest.mark.parametrize(
    ("route", "start", "byte"),
    [
        ("arrays", npy_header((3 * MIB,)), b"\0"),
        ("arrays", b"1\n", b"\n"),
        ("arrays", b"1\n", b"1"),
        ("matrices", BANNER, b"%"),
        ("matrices", BANNER + b"1 1 1\n", b"\n"),
        ("matrices", npy_header((10**6, 10**6)), b"\0"),
    ],
    ids=["npy", "blank rows", "one word", "one comment", "blank entries", "dense zeros"],
)
def test_a_body_that_inflates_without_end_is_cut_off(small, route, start, byte):
    for body in [zstd(start, byte, 40_000), gzip.compress(start) + gzip.compress(byte * MIB) * 200]:
        response = small.request("PUT", f"{route}/a/file", body)
        assert response.json["code"] in ("too_large", "out_of_memory"), response.json


def test_inflated_json_and_archives_have_limits_too(small):
    with refused("too_large", "inflates"):
        small.request("POST", "dot", zstd(b"{", b" ", 40_000), {"Content-Encoding": "zstd"}).ok()
    with refused("too_large", "inflates"):
        put(small, "groups", archive_of(npy(np.zeros(3 * MIB))))


def test_inflating_shows_signs_of_life_and_stops_when_the_client_goes(start_server):
    server = start_server("--max-inflated-body", "1TiB")
    with server.session() as session:
        with begin(session, "PUT", "arrays/a/file", zstd(b"1\n", b"\n", 60_000)):
            eventually(lambda: calls(server) == 1)
        eventually(lambda: calls(server) == 0, seconds=5)


@pytest.mark.parametrize(("path", "size"), [("arrays/a", 5 * MIB), ("arrays/a/file", 9 * MIB)])
def test_a_long_body_is_refused_however_it_is_sent(small, path, size):
    with begin(small, "PUT", path, length=size, headers={"Expect": "100-continue"}) as waiting:
        assert waiting.recv(12) == b"HTTP/1.1 413"
    with refused("too_large", "limit"):
        small.request("PUT", path, b"\n" * size).ok()
    chunked = http.client.HTTPConnection(*small.address)
    chunked.request("PUT", f"{small.base}/{path}", iter([b"1\n", b"\n" * size]))
    assert chunked.getresponse().status == 413


def test_a_client_that_waits_is_told_to_continue(small):
    file, expect = npy([1.0]), {"Expect": "100-continue"}
    with begin(small, "PUT", "arrays/a/file", length=len(file), headers=expect) as waiting:
        assert waiting.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 100"
        waiting.sendall(file)
        answer(waiting).ok()


@pytest.mark.parametrize(
    ("path", "template"),
    [("dot", b'{"x":%s,"y":1}'), ("dot", b'{"z":%s}'), ("run", b'{"steps":[{"op":"dot","x":%s}]}')],
)
@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_deep_json_is_a_bad_request(small, path, template, opening, closing):
    with refused("bad_request"):
        small.request("POST", path, template % (opening * 100_000 + b"1" + closing * 100_000)).ok()


def test_json_that_would_swell_is_refused_before_it_is_parsed(small):
    with refused("out_of_memory"):
        small.request("PUT", "arrays/a", b'{"values":[' + b"[]," * MIB + b"[]]}").ok()


def test_an_error_does_not_echo_a_whole_body(small):
    assert len(small.request("POST", "dot", {"é" * 500_000: 1}).body) < 4000


def test_counts_are_allowed_up_to_their_limits(small):
    small.upload("x", np.ones(101))
    assert len(small.get("arrays/x", window=":100")["values"]) == 100
    with refused("too_large", "100 values"):
        small.get("arrays/x")
    assert small.post("run", steps=[STEP] * 3, repeat=5)["completed"] == 15
    for route in ["run", "jobs"]:
        for run in [{"steps": [STEP] * 4}, {"steps": [STEP], "repeat": 6}]:
            with refused("too_large", "3 steps and 5 repeats"):
                small.post(route, **run)
    for name in "abcc":
        small.put(f"views/{name}", of="x")
    for path, body in [
        ("arrays/d", {"values": 1}),
        ("views/d", {"of": "x"}),
        ("groups/d/file", written(np.savez, x=1)),
    ]:
        with refused("too_large", "4 entries"):
            small.request("PUT", path, body).ok()


def test_empty_entries_count_against_the_hosts_memory(start_server):
    server = start_server("--host-memory", "1MiB")
    with server.session() as session, refused("out_of_memory", "the host"):
        put(session, "groups", written(np.savez, *[[]] * 2000))
    assert reserved(server) == (0, 0)


def assert_busy(response):
    assert (response.status, response.json["code"]) == (429, "busy")
    assert int(response.headers["Retry-After"]) > 0


def test_a_flood_of_sessions_is_told_to_come_back(start_server):
    server = start_server("--log", "warn")
    sessions = [server.session() for _ in range(1024)]
    assert_busy(server.request("POST", "v1/sessions"))
    assert sessions[0].post("dot", x=2, y=3)["values"] == 6
    sessions[0].delete()
    server.session()


def test_overload_is_told_to_come_back_and_jobs_can_still_be_cancelled(start_server):
    server = start_server("--running-calls", "1", "--waiting-calls", "2")
    session = server.session()
    session.upload("x", [1.0])
    jobs = [session.post("jobs", **ENDLESS)["id"] for _ in range(3)]
    assert_busy(session.request("POST", "dot", {"x": 1, "y": 1}))
    assert_busy(session.request("POST", "jobs", ENDLESS))
    assert_busy(session.request("PUT", "arrays/a/file", npy(np.zeros(MIB))))
    server.get("healthz")
    eventually(lambda: session.delete(f"jobs/{jobs[0]}")["state"] == "cancelled")
    assert session.post("dot", x=2, y=3)["values"] == 6


def test_stalled_sockets_are_closed(start_server):
    server = start_server("--header-timeout", "0.5", "--stall-timeout", "0.5")
    session = server.session()
    session.put("arrays/x", shape=[4 * MIB], fill=1)
    before = reserved(server)
    with ExitStack() as stack:
        silent = stack.enter_context(socket.create_connection(server.address, timeout=30))
        silent.sendall(b"GET /healthz HTTP/1.1\r\n")
        senders = [
            stack.enter_context(begin(session, "PUT", path, start, length=MIB))
            for path, start in [("arrays/a", b"{"), ("arrays/a/file", npy(np.zeros(MIB))[:999])]
        ]
        reader = stack.enter_context(begin(session, "GET", "arrays/x/file"))
        reader.recv(1)
        assert [answer(sender).json["code"] for sender in senders] == ["timeout"] * 2
        while silent.recv(MIB):
            pass
        eventually(lambda: reserved(server) == before)


def test_slow_clients_hold_no_turn_and_no_lease(start_server):
    server = start_server("--running-calls", "1")
    session = server.session()
    session.put("arrays/x", shape=[4 * MIB], fill=1)
    start = npy(np.zeros(MIB // 8))[:999]
    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(begin(session, "PUT", "arrays/x/file", start, length=MIB))
        stack.enter_context(begin(session, "GET", "arrays/x/file")).recv(1)
        session.put("arrays/x", values=[2])
        assert session.post("dot", x="x", y="x")["values"] == 4


def test_long_headers_are_refused(server):
    with (
        suppress(ConnectionError),
        begin(server, "GET", "healthz", headers={"X": "x" * 70_000}) as long,
    ):
        assert long.recv(12) == b"HTTP/1.1 431"
    server.get("healthz")


def test_each_limit_is_documented():
    usage = subprocess.run([binary(), "serve", "--help"], capture_output=True, text=True).stdout
    flags = re.findall(r"^ +(--[a-z-]+)", usage.partition("Limits:")[2], re.MULTILINE)
    page = (ROOT / "docs/guarantees.md").read_text()
    assert flags and [flag for flag in flags if f"`{flag}`" not in page] == []
