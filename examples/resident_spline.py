"""A 3-D spline is made in each of three ways, and evaluated, with no coefficient moved."""

import numpy as np

import residuum
from residuum import Term, steps

nodes = np.linspace(0, 1, 32)
points = np.random.default_rng(0).random((3, 10_000))
# A cubic's coefficients for f(x) = x are the means of its knots, three at a time.
knots = np.pad(nodes[1:-1], 4, constant_values=(0, 1))
knots = np.delete(knots, [4, -5])
means = np.convolve(knots[1:-1], np.ones(3) / 3, "valid")


def product_on_grid(axis: np.ndarray) -> np.ndarray:
    return np.einsum("i,j,k->ijk", axis, axis, axis)


with residuum.connect() as session:
    axes = [session.upload(nodes)] * 3
    table = session.upload(product_on_grid(nodes))
    coordinates = [session.upload(row) for row in points]

    # Coefficients of one's own, computed on the device.
    halves = session.upload(product_on_grid(means) / 2)
    coefficients = session.combine(Term(halves, scale=2)).values
    own = session.spline([session.upload(knots)] * 3, coefficients, degree=3)

    ways = {
        "fit, then evaluate": [
            steps.fit(table, axes, out="fitted"),
            steps.evaluate("fitted", coordinates=coordinates, out="f"),
        ],
        "interpolate": [steps.interpolate(table, axes, coordinates=coordinates, out="f")],
        "own coefficients": [steps.evaluate(own, coordinates=coordinates, out="f")],
    }
    assert own.stats
    transfers = own.stats.transfers
    for name, way in ways.items():
        stats = session.run(way).stats
        transfers += stats.transfers
        print(f"{name}: {stats.host_to_device.bytes} bytes up, {stats.device_to_host.bytes} down")
        np.testing.assert_allclose(session["f"].download(), points.prod(axis=0), atol=1e-13)
    assert {transfer.reason for transfer in transfers} <= {"control"}
