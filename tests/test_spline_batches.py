"""Large batches, which a GPU sorts, or gives a table or a kernel of their own."""

import numpy as np
import pytest
from checks import refused
from scipy.interpolate import BSpline, NdBSpline
from splines import assert_close, domain, evaluate_file, load, nodes

HESSIAN = [[i, j, k] for i in range(3) for j in range(3 - i) for k in range(3 - i - j)]
LAYOUTS = {
    "scattered": lambda unit: unit,
    "on a path": lambda unit: unit[0] + np.linspace(-1, 1, len(unit))[:, None] * unit[1],
    "on a line": lambda unit: unit[:, :1] * unit[1],
    "half at one point": lambda unit: np.where(unit[:, :1] < 0.5, unit, unit[0] / 2),
}


def case(shape, degree=3, dtype=float, components=(), layout="scattered", **query):
    name = f"{shape} {degree} {np.dtype(dtype)} {components} {layout} {len(query)}"
    return pytest.param(shape, degree, dtype, components, layout, query, id=name)


@pytest.mark.parametrize(
    ("shape", "degree", "dtype", "components", "layout", "query"),
    [
        case((16, 17, 15)),
        case((50, 41, 45)),
        case((50, 41, 45), layout="on a path"),
        case((50, 41, 45), layout="on a line"),
        case((50, 41, 45), layout="half at one point"),
        case((60, 61, 55), dtype=np.float32),
        case((4, 90, 300), outside="extrapolate"),
        case((20, 21, 22), components=(3,)),
        case((20, 21, 22), components=(2, 9)),
        case((50, 41, 45), derivatives=HESSIAN, outside="clamp"),
        case((40, 31, 35), 3, np.float32, (3,), derivatives=[[0, 1, 0], [1, 0, 1]]),
        case((50, 41, 45), derivatives=[[0, 0, 0], [0, 3, 0], [0, 0, 0]]),
        case((60, 70), dtype=np.float32),
        case((60, 70), layout="on a path"),
        case((60, 70)),
        case((16, 17, 15), dtype=np.float32),
        case((60, 70), dtype=np.float32, layout="on a path"),
        case((16, 17, 15), dtype=np.float32, layout="on a path"),
        case((60, 70), 1),
        case((16, 17, 15), 1, np.float32),
        case((330, 350)),
        case((16, 17, 15), 1),
        case((60, 70), 1, np.float32),
        case((50, 41, 45), 1),
        case((330, 350), 1),
        case((470, 490), 3, np.float32),
        case((60, 61, 55), 1, np.float32, outside="clamp"),
        case((50, 41, 45), 1, layout="half at one point"),
        case((50, 41, 45), 1, derivatives=[[0, 0, 1], [1, 0, 0]]),
        case((5, 6, 4, 5, 7), 2),
        case((4, 3, 5, 3, 4, 6), 1, np.float32),
        case((30, 31, 25), 5),
        case((12, 13, 11, 9)),
    ],
)
def test_a_point_has_the_same_bits_in_any_batch(
    session, rng, emulated, shape, degree, dtype, components, layout, query
):
    if not emulated and np.prod(shape) > 90_000:
        # The table must outgrow a real card's cache.
        shape = [int(n * 56 ** (1 / len(shape))) for n in shape]
    kinds = ["even", "uneven", "even", "descending", "even", "even"]
    axes = [nodes(rng, count, kind) for count, kind in zip(shape, kinds, strict=False)]
    session.upload("v", rng.standard_normal((*shape, *components), dtype))
    session.post("fit", values="v", axes=axes, degree=degree, out="s")
    low, high = np.transpose([(axis.min(), axis.max()) for axis in axes])
    unit = LAYOUTS[layout](rng.random((9001 if emulated else 300_001, len(shape))))
    points = (low + (1.02 * unit - 0.02) * (high - low)).astype(dtype)
    points[77, -1] = np.nan
    beyond = ((points < low) | (points > high)).any(1) & ~np.isnan(points).any(1)
    query = {"outside": "nan"} | query
    session.upload("p", points)
    reply = session.post("evaluate", spline="s", points="p", out="y", **query)
    assert reply["points_outside"] == beyond.sum()

    found, some = session.download("y"), np.s_[:: len(points) // 1000]
    valueless = np.isnan(points).any(1) | (beyond & (query["outside"] == "nan"))
    assert (valueless == np.isnan(found).reshape(len(found), -1).T).all()
    orders = query.get("derivatives", [[0] * len(shape)])
    if "derivatives" in query:
        query["derivatives"] = np.ravel(orders).tolist()
    np.testing.assert_array_equal(found[some], evaluate_file(session, points[some], **query))
    inside = np.flatnonzero(~beyond & ~valueless)[some]
    spline, found = load(session, "s"), found.reshape(len(found), len(orders), *components)
    for q, order in enumerate(orders):
        expected = spline(points[inside], nu=order)
        assert_close(found[inside, q], expected, 1e-12 if dtype is float else 1e-5)
    with refused("outside_domain", f"point [{beyond.argmax()}]"):
        session.post("evaluate", spline="s", points="p", out="y")


def by_axis(spline, points):
    """For a long last axis, whose knots `NdBSpline` would walk through for each point."""
    order = np.argsort(points[:, 2])
    planes = np.empty((len(points), *spline.c.shape[:2]))
    planes[order] = BSpline(spline.t[2], np.moveaxis(spline.c, 2, 0), 3)(points[order, 2])
    x, y = (BSpline.design_matrix(points[:, a], spline.t[a], 3).toarray() for a in range(2))
    return np.einsum("pij,pi,pj->p", planes, x, y)


def check_sorted_batch(session, rng, count, dtype, reference=NdBSpline.__call__):
    """Evaluates `s` at separate coordinates, some of them on its knots."""
    spline = load(session, "s")
    low, high = domain(spline)
    points = rng.uniform(low, high, (count, len(low)))
    for axis, knots in enumerate(spline.t):
        points[axis :: len(low) + 1, axis][:900] = rng.choice(knots, 900).clip(
            low[axis], high[axis]
        )
        session.upload(f"x{axis}", points[:, axis].astype(dtype))
    names = [f"x{axis}" for axis in range(len(low))]
    assert session.post("evaluate", spline="s", coordinates=names, out="y")["points_outside"] == 0
    assert_close(session.download("y"), reference(spline, points.astype(dtype)), 1e-12)


@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize("boundary", ["not-a-knot", "natural", "periodic"])
@pytest.mark.parametrize("last", [41, 160, 173])
def test_tiles_of_even_axes_end_where_their_cells_do(session, rng, emulated, last, boundary, dtype):
    """The uneven cells at an end may fill a tile, or reach into the next."""
    shape = (9, 30, last) if emulated else (48, 160, last + 130)
    axes = [np.arange(n) / 4 - 3 for n in shape]
    period = [n / 4 for n in shape] if boundary == "periodic" else None
    session.upload("v", rng.standard_normal(shape))
    session.post("fit", values="v", axes=axes, boundary=boundary, period=period, out="s")
    check_sorted_batch(session, rng, 9001 if emulated else 300_001, dtype)


def test_more_tiles_than_a_block_can_count(session, rng, emulated):
    length = 450_000 if emulated else 700_000
    session.upload("c", rng.standard_normal((4, 4, length)))
    session.upload("t", np.arange(length + 4.0))
    knots = [np.arange(8.0), np.arange(8.0), "t"]
    session.put("splines/s", knots=knots, coefficients="c", degree=3)
    check_sorted_batch(session, rng, 80_001 if emulated else 300_001, float, by_axis)
