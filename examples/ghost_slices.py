"""A Fortran array Q(1:5, -2:103, -2:153, -2:131) goes up in slices with three ghost planes.

F = Q/2 + 1 comes back slice by slice, under the parent's indices, with four slices in flight.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import residuum
from residuum import Term

SHAPE, ORIGIN, GHOSTS, PLANES = (5, 106, 156, 134), (1, -2, -2, -2), 3, 16
q = np.random.default_rng(0).random(SHAPE[::-1]).T
f = np.zeros_like(q)


def on_host(array: np.ndarray, start: int, end: int) -> np.ndarray:
    return array[..., start - ORIGIN[-1] : end - ORIGIN[-1]]


with residuum.connect() as session:
    Q = session.full(SHAPE, 0, "Q", origin=ORIGIN)
    F = session.full(SHAPE, 0, "F", origin=ORIGIN)

    def do_slice(start: int) -> None:
        end = start + PLANES
        Q[..., start - GHOSTS : end + GHOSTS] = on_host(q, start - GHOSTS, end + GHOSTS)
        with Q[..., start:end] as source, F[..., start:end] as target:
            session.combine(Term(source, over=2), offset=1, out=target)
            assert target.origin == (1, -2, -2, start)
            target.download(out=on_host(f, start, end))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(do_slice, range(1, 129, PLANES)))

    totals, plane = session.status().totals, q[..., 0].nbytes
    print(
        f"{totals.host_to_device.bytes:,} bytes went up, {totals.device_to_host.bytes:,} came down"
    )
    assert totals.host_to_device.bytes == 8 * (PLANES + 2 * GHOSTS) * plane
    assert totals.device_to_host.bytes == 8 * PLANES * plane
    np.testing.assert_array_equal(on_host(f, 1, 129), on_host(q, 1, 129) / 2 + 1)
