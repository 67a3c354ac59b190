"""Many clients do mixed work on one server, check every answer, and hang up at random.

It fails on a wrong answer or an unexpected error, or if memory does not return to its first level.
"""

import argparse
import gzip
import multiprocessing
import os
import sys
import time
import traceback
from collections import Counter
from urllib.parse import urlencode

import numpy as np
import scipy.sparse as sp
from checks import eventually
from gauges import calls, peak_resident_bytes, reserved, resident_bytes
from numpy.testing import assert_allclose, assert_array_equal
from samples import laplacian, market, written
from wire import answer, begin, reset

from harness import Client, Server, from_npy, npy

MIB = 1 << 20
# Kernels, pinned blocks and threads' stacks stay once they have been used.
KEPT_BYTES = {"cpu": 128 * MIB, "cuda": 3072 * MIB}
MOST_LANES = 32
SETTLING_SECONDS = 30
LONGEST_TASK_SECONDS = 120
PRECONDITIONERS = ["auto", "jacobi", "block-jacobi", "fsai", "amg"]


class User:
    """Has one session at a time, with an array `u` and a matrix `A` whose values it knows."""

    def __init__(self, server, rng):
        self.server, self.rng, self.session = server, rng, None
        self.start_afresh()

    def size(self, most):
        return int(2 * (most / 2) ** self.rng.random())

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def hang_up(self, connection):
        time.sleep(0.02 * self.rng.random())
        self.pick(reset, type(connection).close)(connection)

    def check_array(self):
        assert_array_equal(self.session.download("u"), self.u, strict=True)

    def start_afresh(self):
        if self.session:
            self.session.delete()
        self.session = self.server.session()
        self.replace_array()
        self.replace_matrix()

    def replace_array(self):
        values = self.rng.normal(size=(self.size(2000), self.size(500)))
        self.u = np.asarray(values, order=self.pick("C", "F"))
        self.session.upload("u", self.u)
        self.check_array()

    def write_window(self):
        row = self.rng.integers(len(self.u))
        self.u[row:, 1] = self.rng.normal(size=len(self.u) - row)
        self.session.upload("u", self.u[row:, 1], window=f"{row}:,1")
        self.check_array()

    def run_steps(self):
        repeat = self.size(30)
        negate = {"op": "combine", "terms": [{"array": "u", "scale": -1}], "out": "u"}
        run = self.session.post(
            "run", steps=[negate, {"op": "dot", "x": "u", "y": "u"}], repeat=repeat
        )
        self.u *= (-1) ** repeat
        assert_allclose(run["results"][1]["values"], np.sum(self.u**2), rtol=1e-11)
        self.check_array()

    def replace_matrix(self):
        grid = laplacian(1 + self.size(90))
        scale = sp.diags_array(self.rng.uniform(1, 2, grid.shape[0]))
        self.A = sp.csr_array(scale @ grid @ scale)
        write = self.pick(
            market, lambda A: gzip.compress(market(A), 1), lambda A: written(sp.save_npz, A)
        )
        self.session.request("PUT", "matrices/A/file", write(self.A)).ok()
        self.multiply()

    def multiply(self):
        x = self.rng.normal(size=self.A.shape[1])
        assert_allclose(
            self.session.post("matvec", matrix="A", x=x)["values"], self.A @ x, atol=1e-12
        )

    def update_values(self):
        self.A.sort_indices()
        self.A.data *= self.rng.uniform(0.9, 1.1)
        self.session.post("update-values", matrix="A", data=self.A.data)
        self.multiply()

    def prepare(self):
        self.session.post("prepare", matrix="A", preconditioner=self.pick(*PRECONDITIONERS))
        self.solve()

    def solve(self):
        b = self.rng.normal(size=(self.A.shape[0], *self.pick((), (), (3,))))
        options = {
            "method": self.pick("auto", "cg", "minres", "bicgstab", "gmres"),
            "preconditioner": self.pick(*PRECONDITIONERS),
        }
        response = self.session.request("POST", f"matrices/A/solve?{urlencode(options)}", npy(b))
        residual = b - self.A @ from_npy(response.ok().body)
        assert np.all(np.linalg.norm(residual, axis=0) <= 1.001e-8 * np.linalg.norm(b, axis=0))

    def interpolate(self):
        axes = [
            np.linspace(0, 1, 5 + self.size(30)) ** self.pick(1, 1.3)
            for _ in range(self.pick(1, 2, 3))
        ]
        weights, points = (
            self.rng.random(len(axes)),
            self.rng.random((self.size(20_000), len(axes))),
        )
        nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        self.session.upload("table", (nodes @ weights) ** 3)
        self.session.upload("points", points)
        if self.pick(True, False):
            self.session.post("interpolate", values="table", axes=axes, points="points", out="f")
        else:
            self.session.post("fit", values="table", axes=axes, out="spline")
            self.session.post("evaluate", spline="spline", points="points", out="f")
        assert_allclose(self.session.download("f"), (points @ weights) ** 3, atol=1e-10)

    def smooth(self):
        """A plane has no curvature, so no amount of smoothing changes it."""
        slopes = self.rng.random(self.pick(1, 2))
        points = self.rng.random((50 + self.size(5000), len(slopes)))
        axes = [np.linspace(0, 1, self.size(12)) for _ in slopes]
        self.session.post(
            "smooth", points=points, values=points @ slopes, axes=axes, smoothing=1e-3, out="plane"
        )
        values = self.session.post("evaluate", spline="plane", points=points)["values"]
        assert_allclose(values, points @ slopes, atol=1e-6)

    def cancel_job(self):
        step = {"op": "dot", "x": "u", "y": "u", "out": "square"}
        job = self.session.post("jobs", steps=[step], repeat=10**7)["id"]
        eventually(lambda: self.session.delete(f"jobs/{job}")["state"] == "cancelled")

    def abandon_upload(self):
        path, file = self.pick(
            ("arrays/u/file", npy(2 * self.u)), ("matrices/A/file", market(2 * self.A))
        )
        self.hang_up(
            begin(self.session, "PUT", path, file[: self.rng.integers(len(file))], len(file))
        )
        self.check_array()
        self.multiply()

    def abandon_download(self):
        self.hang_up(begin(self.session, "GET", self.pick("arrays/u", "arrays/u/file")))
        self.check_array()

    def abandon_solves(self):
        solve = {"op": "solve", "matrix": "A", "b": [1] * self.A.shape[0], "out": "x"}
        self.hang_up(begin(self.session, "POST", "run", {"steps": [solve], "repeat": 10**7}))
        eventually(lambda: self.session.entry("A")["in_use"] == 0)

    def abandon_session(self):
        self.server.session(idle_timeout_s=1).request("PUT", "arrays/u/file", npy(self.u))

    def make_mistake(self):
        method, path, body, code = self.pick(
            ("PUT", "arrays/u/file", npy(self.u)[:-1], "bad_file"),
            ("PUT", "arrays/u", {"shape": [2**50], "fill": 0}, "out_of_memory"),
            ("PUT", "matrices/A", {"dense": [[np.nan]]}, "invalid_value"),
            ("POST", "matvec", {"matrix": "A", "x": "absent", "out": "u"}, "not_present"),
        )
        assert self.session.request(method, path, body).json["code"] == code
        self.check_array()


TASKS = [
    *[User.solve, User.interpolate] * 3,
    User.start_afresh,
    User.replace_array,
    User.write_window,
    User.run_steps,
    User.replace_matrix,
    User.update_values,
    User.prepare,
    User.smooth,
    User.cancel_job,
    User.abandon_upload,
    User.abandon_download,
    User.abandon_solves,
    User.abandon_session,
    User.make_mistake,
]


def work(url, seed, deadline, reports):
    """Reports how often it did each task, or else why it stopped."""
    done = Counter()
    try:
        user = User(Client(url), np.random.default_rng(seed))
        while time.monotonic() < deadline:
            task = user.pick(*TASKS)
            task(user)
            done[task.__name__] += 1
        user.session.delete()
    except Exception:
        reports.put(f"client {seed} failed: {traceback.format_exc()}")
    else:
        reports.put(done)


def soak(server, options):
    reports, done = multiprocessing.Queue(), Counter()
    deadline = time.monotonic() + 60 * options.minutes
    for number in range(options.clients):
        plan = server.url, (options.seed, number), deadline, reports
        multiprocessing.Process(target=work, args=plan, daemon=True).start()
    for _ in range(options.clients):
        report = reports.get(timeout=deadline + LONGEST_TASK_SECONDS - time.monotonic())
        if isinstance(report, str):
            sys.exit(report)
        done += report
    return done


def descriptors(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def holdings(server):
    return reserved(server), calls(server), server.get("v1/info")["sessions"], descriptors(server)


def start_all_lanes(server):
    """A connection's thread keeps its descriptors for the next, so the first level has them."""
    connections = [begin(server, "GET", "v1/info") for _ in range(MOST_LANES)]
    for connection in connections:
        answer(connection).ok()
    settled = descriptors(server) - len(connections)
    for connection in connections:
        connection.close()
    eventually(lambda: descriptors(server) == settled)


def main():
    parser = argparse.ArgumentParser("check soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with Server("--log", "warn") as server:
        start_all_lanes(server)
        before, resident = holdings(server), resident_bytes(server)
        try:
            done = soak(server, options)
        finally:
            print(server.log, end="", file=sys.stderr)
        print(f"{done.total()} tasks on {server.device}, all right: {dict(done.most_common())}")
        most = resident + KEPT_BYTES[server.device.partition(":")[0]]
        try:
            eventually(
                lambda: holdings(server) == before and resident_bytes(server) < most,
                SETTLING_SECONDS,
            )
        finally:
            print(f"reserved, calls, sessions and descriptors: {before}, then {holdings(server)}")
            levels = resident, peak_resident_bytes(server), resident_bytes(server)
            print(
                "resident MiB: {} at first, {} at most, {} at last".format(
                    *(n // MIB for n in levels)
                )
            )


if __name__ == "__main__":
    main()
