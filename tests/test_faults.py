"""Failed allocations, hang-ups, panics, a lost device and shutting down."""

import itertools
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import scipy.sparse as sp
from checks import eventually, refused
from gauges import calls, reserved
from operations import OPERATIONS, contents, furnish
from samples import laplacian, market, written
from wire import answer, begin, reset

from harness import Server, npy

# Cancelling takes milliseconds. This allows for a loaded machine.
SOON = 5
ENDLESS = {"steps": [{"op": "dot", "x": "x", "y": "x", "out": "y"}] * 100, "repeat": 10**7}


@pytest.fixture(scope="module")
def own_server():
    with Server("--log", "error") as server:
        yield server


@pytest.fixture
def server(own_server):
    """One that is seen to hold nothing after each test."""
    yield own_server
    eventually(lambda: reserved(own_server) == (0, 0))


def fault(kind):
    return {"Residuum-Fault": kind}


def rows(session):
    """The table, and apart from it the caches, which a failed call may have filled."""
    table = session.table()
    caches = [(row.pop("caches"), row.pop("details", None)) for row in table.values()]
    return table, caches


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_allocation_may_fail(server, name):
    method, path, body = OPERATIONS[name]
    failures = itertools.count()
    while True:
        with server.session() as session:
            furnish(session)
            values, (table, caches) = contents(session), rows(session)
            device, host = reserved(server)
            for failure in failures:
                response = session.request(method, path, body, fault(f"allocation={failure}"))
                if "Residuum-Fault" not in response.headers:
                    assert response.status == 200 and failure > 0, response.body
                    return
                assert response.status == 507, (failure, response.body)
                table_after, caches_after = rows(session)
                assert (table_after, contents(session)) == (table, values), failure
                if caches_after != caches:
                    # The next try would skip the allocations that made the cache.
                    break
                eventually(lambda held=(device, host): reserved(server) == held, SOON)
        eventually(lambda: reserved(server) == (0, 0), SOON)


def is_at_rest(server, session):
    return calls(server) == 0 and not any(row["in_use"] for row in session.table().values())


@pytest.mark.parametrize("hang_up", [socket.socket.close, reset])
@pytest.mark.parametrize(
    ("path", "make"),
    [
        ("arrays/x/file", lambda: npy(np.zeros(1 << 20))),
        ("arrays/big/file?window=1:", lambda: npy(np.zeros((1 << 20) - 1))),
        ("arrays/x/file", lambda: b"1.5\n" * (1 << 20)),
        ("arrays/x", lambda: b'{"values":[' + b"0," * (1 << 18) + b"0]}"),
        ("groups/group/file", lambda: written(np.savez, a=[0], b=np.zeros(1 << 20))),
        ("matrices/A/file", lambda: market(laplacian(150))),
    ],
    ids=["npy", "window", "csv", "json", "npz", "matrix market"],
)
def test_hanging_up_in_an_upload_keeps_the_old_values(server, session, path, make, hang_up):
    furnish(session)
    session.put("arrays/big", shape=[1 << 20], fill=1)
    file, values, table, held = make(), contents(session), session.table(), reserved(server)
    for sent in [len(file) // 2, len(file) - 4]:
        connection = begin(session, "PUT", path, file[:sent], length=len(file))
        eventually(lambda: reserved(server) != held)
        hang_up(connection)
        eventually(lambda: reserved(server) == held and is_at_rest(server, session), SOON)
    assert (contents(session), session.table()) == (values, table)
    assert session.post("dot", x="big", y="big")["values"] == 1 << 20


@pytest.mark.parametrize("hang_up", [socket.socket.close, reset])
@pytest.mark.parametrize("path", ["arrays/x/file", "arrays/x?window=:1000000"])
def test_hanging_up_in_a_download_frees_its_memory(server, session, path, hang_up):
    session.upload("x", np.full(1 << 22, 1 / 3))
    table, held = session.table(), reserved(server)
    connection = begin(session, "GET", path)
    connection.recv(1)
    hang_up(connection)
    eventually(lambda: reserved(server) == held and is_at_rest(server, session), SOON)
    assert session.table() == table


@pytest.mark.parametrize("hang_up", [socket.socket.close, reset])
@pytest.mark.parametrize("crowd", [0, 40])
def test_hanging_up_stops_a_run(server, session, hang_up, crowd):
    """A crowd of idle connections leaves this one no thread of its own."""
    session.upload("x", [3.0])
    with ExitStack() as idle:
        for _ in range(crowd):
            idle.enter_context(socket.create_connection(server.address))
        connection = begin(session, "POST", "run", ENDLESS)
        eventually(lambda: "y" in session.table())
        hang_up(connection)
        eventually(lambda: is_at_rest(server, session), SOON)
    assert session.download("y") == 9


@pytest.mark.parametrize("hang_up", [socket.socket.close, reset])
@pytest.mark.parametrize("method", ["cg", "minres", "bicgstab", "gmres"])
def test_hanging_up_in_a_solve_keeps_the_old_values(server, session, emulated, method, hang_up):
    rows = 10_000 if emulated else 500_000
    session.upload_matrix(
        "A", sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(rows, rows))
    )
    session.put("arrays/x", shape=[rows], fill=1)
    before = session.entry("x")
    solve = {"matrix": "A", "b": "x", "out": "x", "method": method, "preconditioner": "none"}
    connection = begin(session, "POST", "solve", solve | {"max_iterations": 10**7})
    eventually(lambda: session.entry("x")["in_use"])
    hang_up(connection)
    eventually(lambda: is_at_rest(server, session), SOON)
    assert session.entry("x") == before
    assert session.post("dot", x="x", y="x")["values"] == rows


@pytest.mark.parametrize("preconditioner", ["block-jacobi", "fsai", "amg"])
def test_32_solves_on_four_matrices_give_the_bits_that_each_gives_alone(
    session, emulated, rng, preconditioner
):
    matrices = [laplacian(side) for side in ([5, 9] if emulated else [5, 30, 50, 110])]
    for k, matrix in enumerate(matrices):
        session.upload_matrix(f"A{k}", matrix)
        session.post("prepare", matrix=f"A{k}", preconditioner=preconditioner)
    systems = [
        (f"matrices/A{k}/solve?rtol=1e-3", npy(rng.normal(size=matrices[k].shape[0])))
        for k in np.arange(32) % len(matrices)
    ]

    def solve(system):
        return session.request("POST", *system).ok().body

    with ThreadPoolExecutor(32) as pool:
        together = list(pool.map(solve, systems))
    assert together == [solve(system) for system in systems]


def test_a_panic_answers_500_and_leaves_all_sessions_whole(server, session):
    furnish(session)
    values = contents(session)
    with server.session() as other:
        furnish(other)
        for method, path, body in OPERATIONS.values():
            with server.session() as victim:
                furnish(victim)
                with refused("internal"):
                    victim.request(method, path, body, fault("panic")).ok()
                assert is_at_rest(server, victim)
                victim.request(method, path, body).ok()
        assert contents(other) == values
    server.get("healthz")


def assert_lost(server, session):
    for client, method, path in [
        (server, "GET", "healthz"),
        (server, "GET", "readyz"),
        (server, "POST", "v1/sessions"),
        (session, "GET", "arrays/x"),
    ]:
        response = client.request(method, path)
        assert (response.status, response.json["code"]) == (503, "device_lost")
    assert server.process.wait(30) > 0
    assert "restarted" in server.log


def test_a_sticky_error_ends_the_server(start_server):
    server = start_server()
    session, bystander = server.session(), server.session()
    bystander.upload("x", [1.0])
    with begin(bystander, "POST", "run", ENDLESS) as running:
        eventually(lambda: "y" in bystander.table())
        with refused("device_lost"):
            session.request("POST", "dot", {"x": 1, "y": 1}, fault("trap")).ok()
        assert answer(running).json["code"] == "device_lost"
    assert_lost(server, bystander)


def test_a_stuck_call_ends_the_server(start_server):
    server = start_server("--stuck-timeout", "0.3")
    session = server.session()
    with begin(session, "POST", "dot", {"x": 1, "y": 1}, headers=fault("stall=600000")):
        eventually(lambda: server.request("GET", "healthz").status != 200)
        assert_lost(server, session)


def test_a_long_call_or_a_slow_client_is_not_stuck(start_server):
    server = start_server("--stuck-timeout", "1", "--stall-timeout", "1.5")
    session = server.session()
    session.upload("x", [1.0])
    session.post("jobs", **ENDLESS)
    with begin(session, "PUT", "arrays/z/file", length=1 << 20) as slow:
        assert answer(slow).json["code"] == "timeout"
    server.get("healthz")


def drain(server):
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: server.request("GET", "readyz").status == 503)


def test_sigterm_lets_sessions_work_until_they_end(start_server):
    server = start_server()
    session, file = server.session(), npy(np.ones(1 << 16))
    with begin(session, "PUT", "arrays/x/file", file[:999], length=len(file)) as upload:
        drain(server)
        upload.sendall(file[999:])
        answer(upload).ok()
    server.get("healthz")
    for response in [
        server.request("POST", "v1/sessions"),
        session.request("POST", "jobs", ENDLESS),
    ]:
        assert (response.status, response.json["code"]) == (503, "draining")
        assert response.headers["Retry-After"]
    with begin(session, "POST", "dot", {"x": "x", "y": "x"}) as new_connection:
        assert answer(new_connection).json["values"] == 1 << 16
    session.delete()
    assert server.process.wait(30) == 0


def test_closing_a_session_cancels_its_running_and_waiting_calls(server):
    session = server.session()
    session.upload("x", [1.0])
    marks, dot = set("abcd"), ENDLESS["steps"][0]
    runs = [ENDLESS | {"steps": [dot | {"out": mark}, *ENDLESS["steps"]]} for mark in marks]
    with ExitStack() as stack:
        rivals = [stack.enter_context(begin(session, "POST", "run", run)) for run in runs]
        eventually(lambda: marks <= set(session.table()))
        server.request("DELETE", session.base.lstrip("/")).ok()
        assert {answer(call).json["code"] for call in rivals} == {"cancelled"}


def test_a_drain_ends_at_its_deadline(start_server):
    server = start_server("--drain-timeout", "0.3")
    session = server.session()
    session.upload("x", [1.0])
    with begin(session, "POST", "run", ENDLESS) as running:
        eventually(lambda: "y" in session.table())
        server.process.send_signal(signal.SIGTERM)
        assert answer(running).json["code"] == "cancelled"
    assert server.process.wait(30) == 0
