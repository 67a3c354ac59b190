"""What Prometheus and HAProxy's agent check are told."""

import re
import socket
from collections import Counter

import numpy as np
from checks import eventually, refused
from programs import need

from harness import Client
from harness.cluster import CHART, reserve_port, run


def page(server):
    return server.request("GET", "metrics").ok().body.decode()


def samples(server):
    lines = (line.rsplit(" ", 1) for line in page(server).splitlines() if not line.startswith("#"))
    return {name.removeprefix("residuum_"): float(value) for name, value in lines}


def work(session):
    """A few kinds of call, and their statistics."""
    stats = [
        session.upload("x", np.arange(1000.0))["stats"],
        session.post("dot", x="x", y=np.ones(1000))["stats"],
        session.request("GET", "arrays/x/file").stats,
        session.request("POST", "dot", {"x": "x", "y": "absent"}).stats,
    ]
    job = session.post("jobs", steps=[{"op": "dot", "x": "x", "y": "x"}], repeat=3)["id"]
    return [*stats, eventually(lambda: session.get(f"jobs/{job}").get("result"))["stats"]]


def test_counters_are_the_sums_of_the_calls_statistics(start_server):
    server = start_server()
    expected = Counter({'calls_total{outcome="ok"}': 4, 'calls_total{outcome="not_present"}': 1})
    for stats in work(server.session()):
        expected["present_hits_total"] += stats["present"]["hits"]
        expected["present_bytes_total"] += stats["present"]["bytes"]
        expected["kernel_launches_total"] += stats["kernel_launches"]
        for row in stats["transfers"]:
            labels = f'{{direction="{row["direction"]}",reason="{row["reason"]}"}}'
            expected[f"transfer_bytes_total{labels}"] += row["bytes"]
            expected[f"transfers_total{labels}"] += row["copies"]
    route = 'method="POST",route="/v1/sessions/{id}/dot"'
    expected[f'http_requests_total{{{route},status="404"}}'] = 1
    expected[f"http_request_duration_seconds_count{{{route}}}"] = 2
    expected['memory_used_bytes{memory="device"}'] = server.get("v1/info")["memory"]["used"]
    expected.update(sessions=1, device_healthy=1, draining=0, calls_waiting=0)
    found = samples(server)
    assert {name: found.get(name) for name in expected} == dict(expected)


def test_no_request_can_add_a_label_value(start_server):
    server = start_server()
    session = server.session()

    def misbehave(word):
        server.request(word.upper(), "healthz")
        server.request("GET", word)
        server.request("GET", f"v1/sessions/{word}")
        session.put(f"arrays/{word}", values=[1])
        page(server)
        return set(samples(server))

    assert misbehave("walrus") == misbehave("narwhal")
    assert session.id.split(".")[1] not in page(server)


def test_metrics_need_a_key_but_no_memory(start_server):
    server = start_server("--api-keys", "user,scraper 0%", key="scraper")
    assert samples(server)["sessions"] == 0
    with refused("unauthorized"):
        page(Client(server.url))


def test_promtool_accepts_the_page_and_the_alerts_name_what_is_on_it(server, session):
    need("promtool")
    work(session)
    text = page(server)
    run("promtool", "check", "metrics", input=text)
    for name in re.findall(r"residuum_\w+", (CHART / "files/alerts.yaml").read_text()):
        assert f"\n{name}" in text


def test_the_agent_tells_the_free_share_of_memory(start_server):
    with reserve_port() as holder:
        address = holder.getsockname()
        flags = ["--device-memory", "8MB", "--max-sessions", "2"]
        server = start_server("--agent-listen", f"127.0.0.1:{address[1]}", *flags)

    def weight():
        with socket.create_connection(address) as connection:
            return connection.makefile().read()

    assert weight() == "100%\n"
    server.session().put("arrays/x", shape=[250_000], fill=0)
    assert weight() == "75%\n"
    server.session()
    assert weight() == "1%\n"


def test_solves_are_counted_by_method_and_ending(start_server, rng):
    server = start_server()
    session, b = server.session(), rng.random(50)
    session.upload_matrix("A", np.diag(np.arange(1.0, 51)))
    options = {"matrix": "A", "b": b, "method": "cg", "preconditioner": "none"}
    iterations = session.post("solve", **options)["iterations"]
    with refused("not_converged"):
        session.post("solve", **options, max_iterations=3)
    found = samples(server)
    for ending, expected in [("converged", iterations), ("max_iterations", 3)]:
        labels = f'{{method="cg",ending="{ending}"}}'
        assert found[f"solves_total{labels}"] == 1
        assert found[f"solver_iterations_total{labels}"] == expected
