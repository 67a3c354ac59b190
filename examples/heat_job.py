"""200 implicit steps of the heat equation in one job, with nothing moved but status."""

import numpy as np
import scipy.sparse

import residuum
from residuum import steps

SIDE, STEPS = 64, 200
# (1 + dt L) u' = u on the unit square, with dt = 1e-4 and the edges held at 0.
line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
ratio = 1e-4 * (SIDE + 1) ** 2
matrix = scipy.sparse.eye_array(SIDE**2) + ratio * scipy.sparse.kronsum(line, line)


def mode(waves: int, after: int = 0) -> np.ndarray:
    """A mode of the grid, which each step shrinks by a known factor."""
    angle = waves * np.pi / (SIDE + 1)
    profile = np.sin(angle * np.arange(1, SIDE + 1))
    return np.outer(profile, profile).ravel() / (1 + 4 * ratio * (1 - np.cos(angle))) ** after


with residuum.connect() as session:
    A, u = session.upload(matrix), session.upload(mode(1) + mode(3))
    A.prepare("jacobi")
    job = session.start([steps.solve(A, u, x0=u, out=u, rtol=1e-10)], repeat=STEPS)
    stats = job.wait().stats

    print(f"{STEPS} steps moved {stats.device_to_host.bytes} bytes of status, and no data")
    assert {transfer.reason for transfer in stats.transfers} == {"control"}
    np.testing.assert_allclose(u.download(), mode(1, STEPS) + mode(3, STEPS), atol=1e-7)
