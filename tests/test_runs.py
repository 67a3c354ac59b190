import json

import pytest
from checks import eventually, refused

COUNT = {"op": "combine", "terms": [{"array": "n"}], "offset": 1, "out": "n"}


@pytest.fixture
def session(session):
    session.put("arrays/n", values=0)
    return session


def count(session):
    return session.get("arrays/n")["values"]


def ending(session, job):
    return eventually(lambda: (s := session.get(f"jobs/{job}"))["state"] != "running" and s)


def events(session, job):
    response = session.request("GET", f"jobs/{job}/events").ok()
    assert response.headers["Content-Type"] == "text/event-stream"
    blocks = [block.splitlines() for block in response.body.decode().split("\n\n") if block]
    fields = [dict(line.split(": ", 1) for line in block) for block in blocks if block != [":"]]
    return [(event["event"], json.loads(event["data"])) for event in fields]


def test_a_run_answers_with_its_last_repeat_and_downloads_no_other(session):
    answer = session.post("run", steps=[COUNT, {"op": "dot", "x": "n", "y": "n"}], repeat=300)
    assert (answer["results"], answer["completed"]) == ([{}, {"values": 300**2}], 600)
    assert answer["stats"]["device_to_host"] == {"bytes": 8, "copies": 1}
    assert answer["stats"]["present"]["hits"] == 900


def test_completed_steps_stay_after_an_error(session):
    grow = {"op": "combine", "terms": [{"array": "i", "scale": 1000}], "out": "i"}
    session.put("arrays/i", values=1, dtype="i32")
    with refused("invalid_value", "step 1") as caught:
        session.post("run", steps=[COUNT, grow], repeat=10)
    assert (caught.value.body["step"], caught.value.body["repeat"]) == (1, 3)
    assert (count(session), session.get("arrays/i")["values"]) == (4, 10**9)


@pytest.mark.parametrize("route", ["run", "jobs"])
@pytest.mark.parametrize(
    "step", [{"op": "run", "steps": []}, {"x": 1}, 7, {"op": "dot", "x": 1}, {**COUNT, "extra": 1}]
)
def test_a_malformed_step_is_refused_before_any_runs(session, route, step):
    with refused("bad_request", "step 1"):
        session.post(route, steps=[COUNT, step])
    assert count(session) == 0


def test_a_job_ends_with_its_result_and_its_own_statistics(session):
    started = session.request("POST", "jobs", {"steps": [COUNT], "repeat": 50})
    assert started.status == 202
    *progress, (kind, last) = events(session, started.json["id"])
    assert {name for name, _ in progress} == {"progress"}
    assert progress[-1][1] == {"repeat": 49, "step": 0}
    assert (kind, last["state"], last["result"]["completed"]) == ("done", "done", 50)
    assert last["result"]["stats"]["present"]["hits"] == 50
    assert session.get(f"jobs/{last['id']}")["result"] == last["result"]
    assert count(session) == 50


def test_a_failed_job_keeps_its_problem(session):
    job = session.post("jobs", steps=[COUNT, {"op": "dot", "x": "n", "y": "absent"}])["id"]
    status = ending(session, job)
    assert (status["state"], status["error"]["code"]) == ("failed", "not_present")
    assert (status["error"]["step"], events(session, job)[-1][0]) == (1, "failed")
    with refused("no_job"):
        session.get("jobs/nonsense")


def test_other_calls_come_between_a_jobs_steps_and_cancelling_keeps_them(session):
    job = session.post("jobs", steps=[COUNT] * 100, repeat=10**7)["id"]
    first = eventually(lambda: count(session))
    eventually(lambda: count(session) > first)
    session.delete(f"jobs/{job}")
    status = ending(session, job)
    assert (status["state"], status["error"]["completed"]) == ("cancelled", count(session))
    assert session.entry("n")["in_use"] == 0


def test_a_session_forgets_only_jobs_whose_ending_was_fetched(start_server):
    session = start_server("--max-jobs", "2").session()
    jobs = [session.post("jobs", steps=[])["id"] for _ in range(2)]
    with refused("busy"):
        session.post("jobs", steps=[])
    ending(session, jobs[1])
    newest = session.post("jobs", steps=[])["id"]
    assert session.get()["jobs"] == [jobs[0], newest]


def test_deleting_a_session_stops_its_jobs(server, session):
    session.post("jobs", steps=[COUNT] * 100, repeat=10**7)
    eventually(lambda: count(session))
    session.delete()
    eventually(lambda: server.get("v1/info")["running_calls"] == 0)
