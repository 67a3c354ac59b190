"""What the chart's HAProxy costs: the same calls straight to a replica, and through the proxy."""

import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from harness import Session
from harness.cluster import Cluster

from .measure import Bench, check_close, median_time

ROUNDS = 7


def run(bench: Bench) -> None:
    values = np.arange(1 << (16 if bench.quick else 25), dtype=float)
    cases: dict[str, Callable[[Session], object]] = {
        "a small call": lambda s: check_close(s.post("dot", x=[1, 2], y=[3, 4])["values"], 11, 0),
        f"upload {values.nbytes >> 20} MiB": lambda s: s.upload("x", values),
        f"download {values.nbytes >> 20} MiB": lambda s: s.request("GET", "arrays/x/file").ok(),
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(Path(folder), replicas=1, device=bench.server.device) as cluster,
    ):
        direct = cluster.replicas["residuum-0"].session()
        proxied = Session(cluster.client, direct.id)
        for case, call in cases.items():
            # The two take turns, so that other load on the machine falls on both.
            rounds = [
                [median_time(lambda: call(way), 0.1) for way in (direct, proxied)]  # noqa: B023
                for _ in range(1 if bench.quick else ROUNDS)
            ]
            alone, through = map(statistics.median, zip(*rounds, strict=True))
            bench.add("proxy", case, "HAProxy", through, peer="no proxy", peer_seconds=alone)
        check_close(proxied.download("x"), values, 0)
