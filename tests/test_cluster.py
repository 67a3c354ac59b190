"""Three replicas behind HAProxy, configured by the Helm chart."""

import http.client
import json
import signal
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import eventually, refused
from programs import need

from harness import Client, Session
from harness.cluster import KEY, Cluster

MEMORY = 64 << 20
COUNT_UP = {"op": "combine", "terms": [{"array": "x"}], "offset": 1, "out": "x"}


@pytest.fixture(autouse=True)
def programs():
    need("helm", "haproxy")


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, RESIDUUM_DEVICE_MEMORY=MEMORY) as cluster:
        yield cluster


def replica_of(session):
    return session.id.split(".")[0]


def spread(cluster, count):
    return Counter(replica_of(cluster.client.session()) for _ in range(count))


def session_on_each(cluster):
    sessions = {}
    for name, replica in cluster.replicas.items():
        sessions[name] = Session(cluster.client, replica.session().id)
        sessions[name].put("arrays/x", values=[0])
    return sessions


def open_stream(session, path):
    connection = http.client.HTTPConnection(*session.address, timeout=30)
    connection.request("GET", f"{session.base}/{path}", headers={"X-Api-Key": KEY})
    return connection.getresponse()


def test_sessions_spread_and_stay_put(cluster):
    sessions = [cluster.client.session() for _ in range(30)]
    counts = Counter(map(replica_of, sessions))
    assert sorted(counts) == sorted(cluster.replicas)
    assert min(counts.values()) >= 8
    for number, session in enumerate(sessions):
        session.put("arrays/x", values=[number])
    for number, session in enumerate(sessions):
        response = session.request("GET", "arrays/x")
        assert response.json["values"] == [number]
        assert response.headers["Residuum-Replica"] == replica_of(session)


def test_new_sessions_go_by_free_memory(cluster):
    cluster.replicas["residuum-1"].session().put("arrays/big", shape=[MEMORY // 80 * 9], fill=0)
    eventually(lambda: cluster.weights()["residuum-1"] == 10)
    assert 2 <= spread(cluster, 105)["residuum-1"] <= 8


def test_a_stopping_replica_finishes_its_job_while_new_sessions_go_elsewhere(cluster):
    session, replica = session_on_each(cluster)["residuum-1"], cluster.replicas["residuum-1"]
    repeat = 300_000
    job = session.post("jobs", steps=[COUNT_UP], repeat=repeat)["id"]
    replica.process.send_signal(signal.SIGTERM)
    eventually(lambda: replica.get("v1/info")["draining"])
    assert session.get(f"jobs/{job}")["state"] == "running"

    assert sorted(spread(cluster, 12)) == ["residuum-0", "residuum-2"]
    eventually(lambda: "residuum-1" not in cluster.weights())
    eventually(lambda: session.get(f"jobs/{job}")["state"] == "done", seconds=90)
    assert session.get("arrays/x")["values"] == [repeat]
    session.delete()
    assert replica.process.wait(30) == 0


def test_a_killed_replica_takes_only_its_own_sessions(cluster):
    sessions = session_on_each(cluster)
    lost, replica = sessions.pop("residuum-1"), cluster.replicas["residuum-1"]
    with ThreadPoolExecutor() as pool:
        call = pool.submit(lost.post, "run", steps=[COUNT_UP], repeat=10**7)
        eventually(lambda: replica.get("v1/info")["running_calls"])
        replica.process.kill()
        with refused("device_lost", "is down") as caught:
            call.result()
    assert caught.value.status == 503
    replica.process.wait()
    with refused("device_lost", "is down") as caught:
        lost.get()
    assert caught.value.status == 503
    assert sorted(spread(cluster, 12)) == sorted(sessions)
    for session in sessions.values():
        assert session.get("arrays/x")["values"] == [0]

    cluster.start_replica(1)
    eventually(lambda: "residuum-1" in spread(cluster, 3))
    with refused("no_session", "restarted"):
        lost.get()


def test_another_replica_never_answers_for_a_session(cluster):
    session = session_on_each(cluster)["residuum-1"]
    cluster.replicas["residuum-1"].stop()
    cluster.dns.records[cluster.dns_name("residuum-1")] = cluster.replicas["residuum-0"].address[0]

    def strayed():
        with refused("device_lost"):
            session.get()
        return b'status="404"' in cluster.replicas["residuum-0"].request("GET", "metrics").body

    eventually(strayed)


def test_a_new_replica_joins_with_no_change_to_the_proxy(cluster):
    with refused("device_lost"):
        Session(cluster.client, "residuum-3.0").get()
    cluster.start_replica(3)
    eventually(lambda: "residuum-3" in cluster.weights())
    assert "residuum-3" in spread(cluster, 8)


def test_the_proxy_explains_its_own_refusals(cluster):
    for session_id in ["elsewhere.0", "no-dot", "%00", "any_replica"]:
        with refused("no_session", "names no replica"):
            Session(cluster.client, session_id).get()
    with refused("no_route", "each replica"):
        cluster.client.get("metrics")
    with refused("unauthorized"):
        Client(cluster.client.url).session()
    for replica in cluster.replicas.values():
        replica.stop()
    with refused("draining", "no replica is ready"):
        cluster.client.session()


def test_events_pass_as_they_happen(cluster):
    session = session_on_each(cluster)["residuum-0"]
    job = session.post("jobs", steps=[COUNT_UP], repeat=10**7)["id"]
    events = open_stream(session, f"jobs/{job}/events")
    assert events.readline() == b"event: progress\n"
    session.delete(f"jobs/{job}")
    assert b"event: cancelled\n" in events.read()


def test_hanging_up_on_the_proxy_cancels_the_call(cluster):
    session, replica = session_on_each(cluster)["residuum-0"], cluster.replicas["residuum-0"]
    connection = http.client.HTTPConnection(*session.address)
    body = json.dumps({"steps": [COUNT_UP], "repeat": 10**7})
    connection.request("POST", f"{session.base}/run", body, {"X-Api-Key": KEY})
    eventually(lambda: replica.get("v1/info")["running_calls"])
    connection.close()
    eventually(lambda: b'outcome="cancelled"' in replica.request("GET", "metrics").body)


def test_an_early_error_reaches_a_client_that_is_still_sending(cluster):
    with refused("out_of_memory"):
        cluster.client.session().upload("x", np.zeros(MEMORY // 4))


def test_one_request_id_is_in_both_logs_and_no_secret_in_either(tmp_path):
    with Cluster(tmp_path, RESIDUUM_LOG_FORMAT="json") as cluster:
        session = cluster.client.session()
        made = session.request("GET").headers["X-Request-Id"]
        given = 'mine", "status": \\'
        session.request("GET", headers={"X-Request-Id": given})
        for log in [cluster.log.read_text, lambda: cluster.replicas[replica_of(session)].log]:
            eventually(lambda: "mine" in log())  # noqa: B023
            lines = [json.loads(line) for line in log().splitlines() if "request_id" in line]
            assert {made, given} <= {line["request_id"] for line in lines}
            assert session.id.split(".")[1] not in log()
            assert KEY not in log()


def test_a_gibibyte_passes_both_ways(tmp_path, rng):
    pieces = [rng.random(1 << 20).tobytes()] * 128
    sent = received = 0
    for piece in pieces:
        sent = zlib.crc32(piece, sent)
    with Cluster(tmp_path) as cluster:
        session = cluster.client.session()
        options = {"format": "raw", "dtype": "f64", "shape": 1 << 27}
        response = session.request("PUT", "arrays/x/file", pieces, **options).ok()
        assert response.stats["host_to_device"]["bytes"] == 1 << 30
        body = open_stream(session, "arrays/x/file?format=raw")
        while piece := body.read(1 << 22):
            received = zlib.crc32(piece, received)
    assert received == sent
