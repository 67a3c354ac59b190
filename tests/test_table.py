import io
import re
import time

import numpy as np
import pytest
from checks import eventually, refused

from harness import npy


def npz(**members):
    file = io.BytesIO()
    np.savez(file, **members)
    return file.getvalue()


def put_group(session, name, **members):
    return session.request("PUT", f"groups/{name}/file", npz(**members)).ok().json


def test_sessions_are_apart_and_end_when_deleted(server):
    with server.session() as first, server.session() as second:
        assert re.fullmatch(r"local\.[0-9a-f]{32}", first.id)
        first.upload("x", [1.0])
        second.upload("y", [1.0])
        with refused("not_present") as caught:
            second.post("dot", x="x", y="z")
        assert (caught.value.body["missing"], caught.value.body["present"]) == (["x", "z"], ["y"])
        assert [row["name"] for row in first.delete()["entries"]] == ["x"]
        with refused("no_session"):
            first.get()


def test_a_session_needs_no_body(server):
    response = server.request("POST", "v1/sessions")
    assert response.status == 201
    assert response.json["device"].startswith(server.device)
    server.delete(response.headers["Location"])


def test_an_idle_session_expires_and_one_with_a_job_does_not(start_server):
    server = start_server()
    idle, busy = server.session(idle_timeout_s=1), server.session(idle_timeout_s=1)
    idle.upload("x", [1.0])
    job = busy.post("jobs", steps=[{"op": "dot", "x": [1], "y": [1]}] * 50, repeat=10**7)["id"]
    eventually(lambda: server.get("v1/info")["sessions"] == 1)
    time.sleep(0.2)
    assert busy.delete(f"jobs/{job}")["state"] == "cancelled"
    with refused("no_session"):
        idle.get()
    eventually(lambda: server.get("v1/info")["memory"]["used"] == 0)


def test_the_quota_refuses_and_never_evicts(server):
    with server.session(memory_limit=1 << 20) as session:
        session.put("arrays/a", shape=[100_000], fill=1)
        with refused("out_of_memory", "the session"):
            session.upload("b", np.ones(100_000))
        assert list(session.table()) == ["a"]
        session.delete("entries/a")
        assert session.upload("b", np.ones(100_000))["entry"]["bytes"] == 800_000


def test_holds_survive_replacing_and_versions_never_recur(session):
    rows = [session.upload("x", [1.0])["entry"], session.post("entries/x/retain")["entry"]]
    rows += [session.upload("x", [1.0, 2.0])["entry"], session.post("entries/x/retain")["entry"]]
    rows += [
        session.delete("entries/x")["entry"],
        session.delete("entries/x", finalize=True)["entry"],
    ]
    rows += [session.upload("x", [1.0])["entry"]]
    assert [row["holds"] for row in rows] == [1, 2, 2, 3, 2, 0, 1]
    versions = [row["version"] for row in rows]
    assert versions == sorted(set(versions))


@pytest.mark.parametrize("name", ["a%20b", "a%2Fb", "x" * 129, "%FF", "%3Cb%3E"])
def test_a_bad_name_is_refused(session, name):
    with refused("bad_request"):
        session.put(f"arrays/{name}", values=1)


def test_copy_in_only_if_absent(session):
    def put(values):
        return session.request("PUT", "arrays/x/file", npy(values), {"If-None-Match": "*"})

    assert put([1.0]).status == 200
    again = put(np.ones(200_000))
    assert (again.status, again.json["code"]) == (412, "precondition_failed")
    assert again.stats["transfers"] == []
    assert session.get("arrays/x")["values"] == [1]


@pytest.mark.parametrize("path", ["arrays/v", "arrays/v/file", "entries/v"])
def test_an_unchanged_entry_is_not_sent_again(session, path):
    session.upload("x", [1.0, 2.0])
    session.put("views/v", of="x")
    tag = session.request("GET", path).headers["ETag"]
    unchanged = session.request("GET", path, headers={"If-None-Match": tag})
    assert (unchanged.status, unchanged.headers["ETag"]) == (304, tag)
    assert unchanged.stats["transfers"] == []
    session.upload("x", [5.0], window="1:")
    assert session.request("GET", path, headers={"If-None-Match": tag}).status == 200


def test_if_match_makes_a_retry_safe(session):
    session.upload("x", [1.0])
    headers = {"If-Match": session.request("POST", "entries/x/retain").headers["ETag"]}
    statuses = [session.request("DELETE", "entries/x", headers=headers).status for _ in range(2)]
    assert (statuses, session.entry("x")["holds"]) == ([200, 412], 1)
    assert session.request("PUT", "arrays/x", {"values": [2]}, headers).status == 412


def test_a_view_shows_its_parent_and_keeps_it_attached(session):
    session.upload("x", np.arange(12.0).reshape(3, 4), origin=[1, -1])
    row = session.put("views/v", of="x", window="2:,0:2")["entry"]
    assert (row["kind"], row["shape"], row["origin"], row["bytes"]) == ("view", [2, 2], [2, 0], 0)
    session.put("views/w", of="v", window="3,:")
    parent = session.upload("x", -np.arange(12.0).reshape(3, 4))["entry"]
    got = session.get("arrays/w")
    assert (got["values"], got["entry"]["version"]) == ([-9, -10], parent["version"])
    for change in (
        lambda: session.delete("entries/x"),
        lambda: session.delete("entries/v"),
        lambda: session.upload("x", np.ones(12)),
        lambda: session.post("dot", x="x", y="x", out="x"),
    ):
        with refused("attached"):
            change()
    for name in "wvx":
        session.delete(f"entries/{name}")
    assert session.table() == {}


def test_only_a_contiguous_view_is_reshaped(session):
    session.upload("x", np.arange(12.0).reshape(3, 4))
    session.put("views/flat", of="x", window="1:,:", shape=[8])
    session.post("combine", terms=[{"array": "flat", "scale": -1}], out="flat")
    assert session.download("x")[:, 1].tolist() == [1, -5, -9]
    with refused("shape_mismatch", "gaps"):
        session.put("views/v", of="x", window=":,1:", shape=[9])
    with refused("shape_mismatch"):
        session.post("combine", terms=[{"array": [1, 2]}], out="flat")


def test_a_group_comes_and_goes_whole(session, rng):
    members = {"u": rng.normal(size=(3, 2)).T, "n": np.arange(4, dtype=np.int32)}
    assert put_group(session, "g", **members)["entry"]["members"] == ["g.u", "g.n"]
    session.post("combine", terms=[{"array": "g.u", "scale": 2}], out="g.u")
    back = np.load(io.BytesIO(session.request("GET", "groups/g/file").ok().body))
    np.testing.assert_array_equal(back["u"], 2 * members["u"])
    np.testing.assert_array_equal(back["n"], members["n"], strict=True)
    with refused("partially_present", "`g`"):
        session.delete("entries/g.u")
    put_group(session, "g", u=[1.0], w=[2.0])
    assert list(session.table()) == ["g", "g.u", "g.w"]
    session.delete("entries/g")
    assert session.table() == {}


def test_a_group_that_fails_leaves_no_member(session):
    session.upload("g.b", [1.0])
    with refused("partially_present") as caught:
        put_group(session, "g", a=[1.0], b=[2.0])
    assert (caught.value.body["present"], caught.value.body["missing"]) == (["g.b"], ["g.a"])
    with refused("bad_file"):
        session.request("PUT", "groups/h/file", npz(a=[1.0], b=np.ones(100))[:-400]).ok()
    with refused("bad_file", "rename"):
        put_group(session, "h", **{"a": [1.0], "b c": [2.0]})
    assert list(session.table()) == ["g.b"]


def test_totals_add_the_calls_up(session):
    calls = [session.upload("x", np.ones(10)), session.post("dot", x="x", y=np.ones(10))]
    totals = session.get()["totals"]
    assert (totals["calls"], totals["present"]) == (2, {"hits": 1, "bytes": 80})
    for direction in "host_to_device", "device_to_host":
        assert totals[direction]["bytes"] == sum(c["stats"][direction]["bytes"] for c in calls)


def test_the_report_points_out_waste_and_nothing_else(session, rng):
    weights = rng.normal(size=100)
    session.upload("x", rng.normal(size=100))
    for _ in range(3):
        session.post("dot", x="x", y=weights)
        session.post("dot", x="x", y=rng.normal(size=100))
    session.upload("changed", session.download("x") + 1)
    session.upload("same", session.download("x"))
    report = session.get("transfers")
    assert [(w["kind"], w["what"], w["times"], w["bytes"]) for w in report["waste"]] == [
        ("repeated_inline", "y", 2, 1600),
        ("round_trip", "same", 1, 800),
    ]
    by_entry = {(t["what"], t["reason"]): t["bytes"] for t in report["transfers"]}
    assert (by_entry["y", "inline"], by_entry["x", "download"]) == (4800, 1600)
    assert report["recent"][-1]["call"] == "PUT arrays/same/file"
