"""Does each kind of work at a usual size and at ten times that, each on a new server.

It fails if the server's processor time or its memory grows much faster than the work.
"""

import argparse
import ctypes
import math
import sys
import time

import numpy as np
import scipy.sparse as sp
from gauges import peak_resident_bytes
from samples import laplacian, market, written

from harness import Server

# Ten times the work may also fall out of the caches. Quadratic work would grow a hundredfold.
MOST_TIME, MOST_MEMORY = 30, 15
# Anything less is noise.
LEAST_SECONDS, LEAST_BYTES = 0.01, 8 << 20


def entries(session, count):
    for k in range(count):
        session.put(f"arrays/x{k}", values=k)
    session.table()
    for k in range(count):
        session.delete(f"entries/x{k}")


def views(session, count):
    session.put("arrays/x", shape=[count], fill=0)
    for k in range(count):
        session.put(f"views/v{k}", of="x", window=str(k))
        session.put(f"arrays/v{k}", values=k)
    session.table()


def members(session, count):
    for _ in range(2):
        session.request("PUT", "groups/g/file", written(np.savez, *np.ones((count, 2)))).ok()
    session.table()
    session.request("GET", "groups/g/file").ok()


def steps(session, count):
    chain = [{"op": "dot", "x": 1, "y": f"x{k}", "out": f"x{k + 1}"} for k in range(count)]
    session.put("arrays/x0", values=1)
    session.post("run", steps=chain, repeat=3)


def repeats(session, count):
    session.post("run", steps=[{"op": "dot", "x": [1], "y": [1]}], repeat=count)


def text_rows(session, count):
    session.request("PUT", "arrays/x/file", b"1.25;2.5;-3e-7\n" * count).ok()


def market_rows(session, count):
    session.request("PUT", "matrices/A/file", market(laplacian(math.isqrt(count)))).ok()


def arrow_rows(session, count):
    """One row and one column are full."""
    rest, first = np.arange(count), np.zeros(count, int)
    places = np.r_[rest, first, rest], np.r_[rest, rest, first]
    session.upload_matrix(
        "A", sp.coo_array((np.r_[np.full(count, 4.0 * count), np.ones(2 * count)], places))
    )
    session.put("arrays/b", shape=[count], fill=1)
    session.post("solve", matrix="A", b="b", out="x", preconditioner="amg")


def solved_rows(session, count):
    matrix = laplacian(math.isqrt(count))
    session.upload_matrix("A", matrix)
    session.put("arrays/b", shape=[matrix.shape[0]], fill=1)
    session.post("solve", matrix="A", b="b", out="x", preconditioner="amg")


def nodes(session, count):
    session.upload("axis", np.linspace(0, 1, count) ** 2)
    session.post("interpolate", values="axis", axes=["axis"], points="axis", out="f")


def points(session, count):
    rng = np.random.default_rng(0)
    session.upload("table", rng.random((32, 32, 32)))
    session.upload("points", 31 * rng.random((count, 3)))
    session.post("interpolate", values="table", axes=[np.arange(32)] * 3, points="points", out="f")


def samples(session, count):
    session.upload("points", points := np.random.default_rng(0).random((count, 2)))
    session.upload("values", np.sin(points.sum(axis=1)))
    session.post(
        "smooth", points="points", values="values", axes=[np.linspace(0, 1, 20)] * 2, out="s"
    )


USUAL_SIZES = {
    entries: 3000,
    views: 3000,
    members: 6000,
    steps: 1000,
    repeats: 30_000,
    text_rows: 300_000,
    market_rows: 50_000,
    nodes: 200_000,
    points: 300_000,
    samples: 100_000,
    arrow_rows: 50_000,
    solved_rows: 50_000,
}


def processor_seconds(server):
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(server.process.pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def cost(work, size):
    """Seconds, bytes reserved on the device, and bytes resident on the host."""
    with Server("--log", "warn") as server, server.session() as session:
        seconds, resident = processor_seconds(server), peak_resident_bytes(server)
        work(session, size)
        return (
            max(processor_seconds(server) - seconds, LEAST_SECONDS),
            max(session.get()["memory"]["peak"], LEAST_BYTES),
            max(peak_resident_bytes(server) - resident, LEAST_BYTES),
        )


def main():
    argparse.ArgumentParser("check growth", description=__doc__).parse_args()
    failed = []
    for work, size in USUAL_SIZES.items():
        usual, tenfold = cost(work, size), cost(work, 10 * size)
        seconds, device, host = np.divide(tenfold, usual)
        print(
            f"{work.__name__}, {size} to {10 * size}: time x{seconds:.1f} to {tenfold[0]:.2f} s, "
            f"device memory x{device:.1f}, host memory x{host:.1f} to {tenfold[2] >> 20} MiB",
            flush=True,
        )
        if seconds > MOST_TIME or max(device, host) > MOST_MEMORY:
            failed.append(work.__name__)
    sys.exit(f"these grow too fast: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
