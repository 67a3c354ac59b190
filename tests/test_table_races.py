"""Calls that race on one session. Every writer leaves its target uniform, so a torn read shows."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import eventually

from harness import Problem


@pytest.fixture
def size(emulated):
    return 300 if emulated else 40_000


def race(*workers):
    with ThreadPoolExecutor(len(workers)) as pool:
        for future in [pool.submit(work, random.Random(k)) for k, work in enumerate(workers)]:
            future.result()


def assert_uniform(values):
    assert (values == values.flat[0]).all()


def test_views_replacing_deleting_and_crossed_operands(session, size):
    def change(draw):
        a, b = draw.sample("xyz", 2)
        row, value = draw.randrange(2), draw.randrange(100)
        match draw.randrange(9):
            case 0:
                session.upload(a, np.full((2, size), float(value)))
            case 1:
                session.upload(a, np.full(size, float(value)), window=f"{row},:")
            case 2:
                session.post("combine", terms=[{"array": a}], offset=1, out=b)
            case 3:
                session.put(f"views/v{row}", of=a, window=f"{row}:{row + 1},:")
            case 4:
                view = f"v{row}"
                step = {"op": "combine", "terms": [{"array": view}], "offset": 1, "out": view}
                session.post("run", steps=[step], repeat=3)
            case 5:
                session.delete(f"entries/{draw.choice([a, 'v0', 'v1'])}", finalize=True)
            case 6:
                assert session.post("dot", x=a, y=b)["values"] % size == 0
            case _:
                for values in session.download(draw.choice([a, f"v{row}"])):
                    assert_uniform(values)

    def work(draw):
        for _ in range(150):
            try:
                change(draw)
            except Problem as problem:
                assert problem.code in ("not_present", "attached")

    race(*[work] * 8)
    assert {row["in_use"] for row in session.table().values()} <= {0}
    for name in "v0", "v1", "x", "y", "z":
        session.request("DELETE", f"entries/{name}", finalize=True)
    assert session.get()["memory"]["used"] == 0


def test_no_update_is_lost_between_overlapping_views(session, size):
    session.put("arrays/x", shape=[4, size], fill=0)
    windows = ["0:2,:", "1:3,:", "2:4,:", ":,:"]

    def adder(k):
        session.put(f"views/v{k}", of="x", window=windows[k])
        step = {"op": "combine", "terms": [{"array": f"v{k}"}], "offset": 1, "out": f"v{k}"}
        return lambda _: [session.post("run", steps=[step], repeat=5) for _ in range(20)]

    race(*map(adder, range(4)))
    np.testing.assert_array_equal(session.download("x").T, [[200, 300, 300, 200]] * size)


def test_compare_and_swap_counts_exactly(session):
    session.put("arrays/n", values=0)

    def add(_):
        done = 0
        while done < 20:
            read = session.request("GET", "arrays/n")
            body, headers = {"values": read.json["values"] + 1}, {"If-Match": read.headers["ETag"]}
            done += session.request("PUT", "arrays/n", body, headers).status == 200

    race(*[add] * 4)
    assert session.get("arrays/n")["values"] == 80


def test_jobs_on_disjoint_windows_hold_their_leases_together(session, size):
    session.put("arrays/x", shape=[size, 2], fill=0)
    jobs = []
    for column in "01":
        session.put(f"views/v{column}", of="x", window=f":,{column}")
        step = {"op": "combine", "terms": [{"array": f"v{column}"}], "offset": 1}
        jobs += [session.post("jobs", steps=[{**step, "out": f"v{column}"}], repeat=10**7)["id"]]
    eventually(lambda: session.entry("x")["in_use"] == 2)
    counts = [session.delete(f"jobs/{job}")["error"]["completed"] for job in jobs]
    np.testing.assert_array_equal(session.download("x"), [counts] * size)
