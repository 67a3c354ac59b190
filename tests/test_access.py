"""Keys, shares, and what a server with no key accepts."""

import numpy as np
import pytest
from checks import eventually, refused
from gauges import reserved
from samples import npy_header
from wire import begin

from harness import Client, Server, Session

MIB = 1 << 20
ALICE, BOB, CAROL = "alice-5f0c2e", "bob-91d7aa", "carol-3b66c4"


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys"
    file.write_text(f"\ufeff# The team\r\n{ALICE} 25%\r\n\r\n{BOB} 8MiB\r\n")
    flags = ["--keys-file", str(file), "--device-memory", "64MiB", "--log", "trace"]
    with Server(*flags, env={"RESIDUUM_API_KEYS": CAROL}, key=ALICE) as server:
        yield server


@pytest.mark.parametrize("key", [None, "wrong", ALICE[:-1], ALICE + "0", ALICE.upper(), "25%"])
def test_every_route_but_the_probes_and_the_docs_needs_a_key(keyed, key):
    stranger = Client(keyed.url, key)
    with keyed.session() as session:
        for pattern, methods in stranger.get("openapi.json")["paths"].items():
            for method in methods:
                response = stranger.request(
                    method.upper(), pattern.format(id=session.id, name="x", job=1)
                )
                if pattern in ("/healthz", "/readyz"):
                    assert response.status == 200
                else:
                    assert response.json["code"] == "unauthorized", pattern
                    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_a_key_comes_in_either_header_from_any_host(keyed):
    for header in [{"Authorization": f"bearer {BOB}"}, {"X-API-Key": CAROL}]:
        Client(keyed.url).request("GET", "v1/info", None, header | {"Host": "gpu.example"}).ok()


def test_a_refusal_reaches_a_client_that_is_still_sending(keyed):
    with refused("unauthorized"):
        Client(keyed.url).request("PUT", "v1/sessions/a.b/arrays/x/file", bytes(32 * MIB)).ok()


def test_another_keys_session_looks_like_none(keyed):
    with keyed.session() as session:
        session.upload("x", [1.0])
        intruder = Session(Client(keyed.url, BOB), session.id)
        for pattern, methods in keyed.get("openapi.json")["paths"].items():
            _, found, path = pattern.partition("{id}")
            for method in methods if found else []:
                with refused("no_session"):
                    intruder.request(method.upper(), path.format(name="x", job=1)).ok()
        assert session.download("x") == [1]


def test_each_key_has_its_share_over_all_its_sessions(keyed):
    alice, bob, carol = (Client(keyed.url, key) for key in (ALICE, BOB, CAROL))
    limits = [client.get("v1/info")["key_memory"]["limit"] for client in (alice, bob, carol)]
    assert limits == [16 * MIB, 8 * MIB, 40 * MIB]
    with bob.session(memory_limit=2**60) as first, bob.session() as second, alice.session() as hers:
        first.put("arrays/x", shape=[MIB], fill=0)
        with refused("out_of_memory", "the key's share"):
            second.put("arrays/x", values=1)
        hers.put("arrays/x", shape=[2 * MIB], fill=0)


def test_keys_and_session_ids_stay_out_of_logs_and_metrics(keyed):
    with keyed.session() as session:
        session.upload("x", [1.0])
        session.post("jobs", steps=[{"op": "dot", "x": "x", "y": "x"}])
        session.request("GET", "no/such/route", key=ALICE)
        session.request("PATCH")
        session.request("GET", "arrays/x", headers={"Residuum-Fault": "panic"})
        Session(Client(keyed.url, BOB + "typo"), session.id).request("GET")
        begin(session, "PUT", "arrays/x/file", length=MIB).close()
        shown = keyed.request("GET", "metrics").ok().body.decode() + keyed.log
    assert "/v1/sessions/{id}/arrays/{name}" in keyed.log
    for secret in [ALICE, BOB, CAROL, session.id.partition(".")[2]]:
        assert secret not in shown


@pytest.mark.parametrize(
    ("env", "phrase"),
    [
        ({"RESIDUUM_LISTEN": "0.0.0.0:0"}, "--allow-no-key"),
        ({"RESIDUUM_LISTEN": "0.0.0.0:0", "RESIDUUM_ALLOW_NO_KEY": "false"}, "--allow-no-key"),
        ({"RESIDUUM_API_KEYS": " , "}, "holds no key"),
        ({"RESIDUUM_API_KEYS": ""}, "holds no key"),
        ({"RESIDUUM_KEYS_FILE": "/dev/null"}, "holds no key"),
        ({"RESIDUUM_KEYS_FILE": "no-such-file"}, "no-such-file"),
        ({"RESIDUUM_API_KEYS": f"{ALICE} {BOB}"}, "share"),
    ],
)
def test_a_server_that_could_be_open_by_mistake_does_not_start(start_server, env, phrase):
    with pytest.raises(RuntimeError, match=phrase) as caught:
        start_server(env=env)
    assert ALICE not in str(caught.value) and BOB not in str(caught.value)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "site.example"}, 403),
        ({"Host": "localhost.site.example"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Host": "site.example", "Origin": "http://site.example"}, 403),
        ({"Origin": "http://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
    ],
)
def test_with_no_key_a_foreign_host_or_origin_is_refused(server, headers, status):
    for path in ["v1/info", "openapi.json", "metrics"]:
        assert server.request("GET", path, None, headers).status == status


def test_a_server_that_is_open_on_purpose_still_refuses_other_sites_pages(start_server):
    server = start_server("--allow-no-key")
    server.request("GET", "v1/info", None, {"Host": "gpu.example"}).ok()
    with refused("forbidden"):
        server.request("POST", "v1/sessions", None, {"Origin": "http://site.example"}).ok()


@pytest.mark.parametrize("count", [100, 100_000])
def test_no_session_sees_what_another_left_in_memory(server, session, count):
    def leave_secrets():
        before = reserved(server)
        with server.session() as other:
            for name in "abcd":
                other.upload(name, np.full(count, 7.25))
                other.download(name)
        eventually(lambda: reserved(server) == before)

    session.put("matrices/empty", shape=[count, 1], row=[], col=[], data=[])
    sparse = f"%%MatrixMarket matrix coordinate real general\n{count} 1 0\n".encode()
    for method, path, body in [
        ("PUT", "arrays/x", {"shape": [count], "fill": 0}),
        ("PUT", "arrays/x/file", sparse),
        ("POST", "matvec", {"matrix": "empty", "x": [1], "out": "x"}),
    ]:
        leave_secrets()
        session.request(method, path, body).ok()
        assert session.request("GET", "arrays/x/file", format="raw").body == bytes(8 * count)
        session.delete("entries/x")
    leave_secrets()
    with refused("bad_file"):
        session.request("PUT", "arrays/x/file", npy_header((count,)) + bytes(8)).ok()
    assert "x" not in session.table()
