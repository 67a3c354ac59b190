"""Fitting, evaluating and integrating, against SciPy."""

import json

import numpy as np
import pytest
from checks import moved, refused
from scipy import ndimage
from scipy.interpolate import BSpline, NdBSpline, PchipInterpolator, RegularGridInterpolator
from splines import (
    BOUNDARIES,
    assert_close,
    domain,
    evaluate,
    evaluate_file,
    interpolate,
    load,
    nodes,
    points_in,
    reference,
    values_of,
)

from harness import npy

KINDS = ["even", "uneven", "descending"]


def crossings(axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def random_table(rng, degrees, boundaries, components=(), spare=8):
    """Values, axes, and the options of their fit."""
    axes = [nodes(rng, k + 3 + rng.integers(spare), rng.choice(KINDS)) for k in degrees]
    values, periods = rng.normal(size=(*map(len, axes), *components)), []
    for a, (axis, boundary) in enumerate(zip(axes, boundaries, strict=True)):
        has_period = boundary == "periodic" and rng.random() < 0.5
        periods.append(np.ptp(axis) + abs(axis[1] - axis[0]) if has_period else None)
        if boundary == "periodic" and not has_period:
            np.moveaxis(values, a, 0)[-1] = np.moveaxis(values, a, 0)[0]
    return values, axes, {"degree": degrees, "boundary": boundaries, "period": periods}


def random_spline(session, rng, degrees, components=(), dtype=float, spare=14):
    """Puts one under `s`, with even or uneven knots, and returns SciPy's."""
    counts = [k + 1 + rng.integers(spare // 2, spare) for k in degrees]
    sizes = [n + k + 1 for n, k in zip(counts, degrees, strict=True)]
    knots = [nodes(rng, size, rng.choice(KINDS[:2])) for size in sizes]
    coefficients = rng.normal(size=(*counts, *components)).astype(dtype)
    session.upload("c", coefficients)
    session.put("splines/s", knots=knots, coefficients="c", degree=degrees)
    return NdBSpline(tuple(knots), coefficients.astype(float), tuple(degrees))


def assert_derivatives(found, expected, points, orders, tolerance=1e-12):
    for q, order in enumerate(orders):
        wanted = expected(points, nu=order)
        assert_close(np.take(found, q, axis=points.ndim - 1), wanted, tolerance)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("degree", range(8))
def test_every_degree_and_boundary(session, rng, degree, boundary):
    for _ in range(4):
        values, axes, options = random_table(rng, [degree], [boundary], (2,), spare=30)
        session.post("fit", values=values, axes=axes, out="s", **options)
        expected = reference(values, axes, **options)
        points = np.r_[points_in(rng, expected, 100), axes[0][:, None]]
        tolerance = 1e-12 if degree < 6 else 1e-11
        assert_close(evaluate(session, points=points), expected(points), tolerance)
        assert_close(load(session, "s")(points), expected(points), tolerance)


@pytest.mark.parametrize("seed", range(24))
def test_random_fits(session, seed):
    rng, rank = np.random.default_rng(seed), seed % 6 + 1
    degrees = rng.integers(8 if rank < 4 else 4, size=rank).tolist()
    boundaries = rng.choice(BOUNDARIES, rank).tolist()
    components = [(), (3,), (2, 2)][rng.integers(3 if rank < 5 else 1)]
    values, axes, options = random_table(rng, degrees, boundaries, components, 8 if rank < 4 else 2)
    dtype, tolerance = (np.float32, 2e-5) if seed // 6 == 3 else (float, 1e-11)
    session.upload("v", np.asfortranarray(values, dtype))
    session.post("fit", values="v", axes=axes, out="s", **options)
    expected = reference(values.astype(dtype), axes, **options)
    points = points_in(rng, expected, 40)
    assert_close(evaluate(session, points=points), expected(points), tolerance)


@pytest.mark.parametrize("boundary", ["not-a-knot", "natural", "periodic"])
@pytest.mark.parametrize(("degree", "spread"), [(2, 1), (2, 4), (3, 0), (3, 3), (5, 1), (7, 0.5)])
@pytest.mark.parametrize("count", [333, 1500, 8200])
def test_long_axes(session, rng, count, degree, boundary, spread):
    """They are cut into segments, each of which must forget where it began."""
    axis = np.cumsum(np.exp(rng.uniform(-spread, spread, count)))
    values = rng.normal(size=(len(axis), 2))
    values[-1] = values[0]
    session.post("fit", values=values, axes=[axis], degree=degree, boundary=boundary, out="s")
    assert_close(load(session, "s")(axis[:, None]), values, 1e-11)
    expected = reference(values, [axis], degree, boundary)
    points = points_in(rng, expected, 500)
    assert_close(evaluate(session, points=points), expected(points), 1e-11)


@pytest.mark.parametrize(("dtype", "tolerance"), [(float, 1e-12), (np.float32, 2e-6)])
@pytest.mark.parametrize("shape", [(70, 9, 101), (600, 37), (11, 2100)], ids=str)
def test_many_long_lines(session, rng, shape, dtype, tolerance):
    axes = [nodes(rng, count, kind) for count, kind in zip(shape, KINDS[::-1], strict=False)]
    options = {"boundary": ["periodic", "natural", "not-a-knot"][: len(shape)]}
    values = rng.normal(size=shape).astype(dtype)
    values[-1] = values[0]
    session.upload("v", values)
    session.post("fit", values="v", axes=axes, out="s", **options)
    assert_close(load(session, "s").c, reference(values, axes, **options).c, tolerance)


@pytest.mark.parametrize("degree", range(2, 8))
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_the_fewest_nodes(session, rng, degree, boundary):
    count = {"not-a-knot": degree + 1, "natural": degree // 2 + 1}.get(boundary, 2)
    axis, values = nodes(rng, count, "uneven"), rng.normal(size=count)
    options = {"degree": degree, "boundary": boundary, "out": "s"}
    session.post("fit", values=values, axes=[axis], period=[int(boundary == "periodic")], **options)
    assert_close(evaluate(session, points=axis), values)
    with refused("invalid_value", f"at least {count}"):
        session.post("fit", values=values[1:], axes=[axis[1:]], **options)


@pytest.mark.parametrize("degree", range(1, 8))
def test_polynomials_are_reproduced(session, rng, degree):
    series = rng.normal(size=(degree + 1,) * 2)
    axes = [np.linspace(-1, 1, 30), np.sin(np.linspace(1.5, -1.5, 12))]
    values = np.polynomial.polynomial.polygrid2d(*axes, series)
    session.post("fit", values=values, axes=axes, degree=degree, out="s")
    points = rng.uniform(-1.01, 1.01, (200, 2))
    expected = np.polynomial.polynomial.polyval2d(*points.T, series)
    assert_close(evaluate(session, points=points, outside="extrapolate"), expected)


@pytest.mark.parametrize("degree", range(6))
def test_mirror_is_that_of_ndimage(session, rng, degree):
    values = rng.normal(size=(40, 35))
    axes = [np.arange(n) for n in values.shape]
    session.post("fit", values=values, axes=axes, degree=degree, boundary="mirror", out="s")
    coordinates = rng.uniform(0, 34, (2, 10, 20))
    expected = ndimage.map_coordinates(values, coordinates, order=degree, mode="mirror")
    assert_close(evaluate(session, coordinates=list(coordinates)), expected)


SHAPES = [[k] * rank for k in (0, 1, 2, 3, 5) for rank in (1, 2, 3, 4)] + [
    [7, 2],
    [6, 0, 4],
    [1] * 6,
]


@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize("degrees", SHAPES, ids=str)
def test_derivatives_of_every_shape(session, rng, degrees, dtype):
    rank, tolerance = len(degrees), 1e-12 if dtype is float else 1e-5
    expected = random_spline(session, rng, degrees, (3,), dtype, spare=14 if rank < 4 else 4)
    orders = [[0] * rank, *rng.integers(min(max(degrees) + 2, 4), size=(18, rank)).tolist()]
    points = points_in(rng, expected, 70)
    found = evaluate(session, points=points, derivatives=orders)
    assert_derivatives(found, expected, points, orders, tolerance)
    grid = [
        rng.uniform(*ends, rng.integers(2, 30 if rank < 3 else 4)) for ends in domain(expected).T
    ]
    found = evaluate(session, grid=grid, derivatives=orders[:3])
    assert_derivatives(found, expected, crossings(grid), orders[:3], tolerance)


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_a_jump_at_a_knot_belongs_to_the_later_cell(session, rng, degree):
    knots, coefficients = np.linspace(0.1, 0.9, 60), rng.normal(size=59 - degree)
    session.put("splines/s", knots=[knots], coefficients=coefficients, degree=degree)
    inner = knots[degree + 1 : -degree - 1]
    points = np.r_[inner, np.nextafter(inner, 0), np.nextafter(inner, 1)]
    found = evaluate(session, points=points, derivatives=[[degree]])[:, 0]
    assert_close(found, BSpline(knots, coefficients, degree)(points, nu=degree))


def test_repeated_and_crowded_knots(session, rng):
    inner = np.r_[np.geomspace(1e-12, 0.5, 80), [0.6] * 2, [0.7] * 3, [0.8] * 4]
    knots = np.r_[[0] * 4, inner, [1] * 4]
    coefficients = rng.normal(size=len(knots) - 4)
    session.put("splines/s", knots=[knots], coefficients=coefficients, degree=3)
    points = np.r_[knots, np.geomspace(1e-13, 1, 300), rng.random(200)]
    assert_close(evaluate(session, points=points), BSpline(knots, coefficients, 3)(points))


def test_empty_cells_at_the_ends_are_passed_over(session):
    session.put("splines/s", knots=[[0, 0, 0, 1, 1, 1]], coefficients=[9, 2, 3, 9], degree=1)
    assert evaluate(session, points=[-1, 0, 1, 2], outside="extrapolate").tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("form", ["points", "grid"])
@pytest.mark.parametrize("outside", ["nan", "clamp", "extrapolate"])
def test_outside(session, rng, outside, form):
    values, axes, options = random_table(rng, [3, 2, 3], ["natural", "mirror", "periodic"])
    session.post("fit", values=values, axes=axes, out="s", **options)
    spline = reference(values, axes, **options)
    low, high = domain(spline)
    grid = [
        rng.uniform(a - reach, b + reach, 7)
        for a, b, reach in zip(low, high, [1, 1, 30], strict=True)
    ]
    points, orders = crossings(grid), [[0, 0, 0], [1, 0, 0], [0, 1, 1]]
    where = {form: grid if form == "grid" else points}
    reply = session.post("evaluate", spline="s", derivatives=orders, outside=outside, **where)
    points[..., 2] = low[2] + (points[..., 2] - low[2]) % (high - low)[2]
    beyond = (points < low) | (points > high)
    assert reply["points_outside"] == beyond.any(-1).sum() > 0
    for q, order in enumerate(orders):
        expected = spline(points.clip(low, high) if outside == "clamp" else points, nu=order)
        if outside == "clamp":
            expected[(beyond * order).any(-1)] = 0
        if outside == "nan":
            expected[beyond.any(-1)] = np.nan
        assert_close(values_of(reply)[..., q], expected, 1e-11)


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize("method", ["nearest", "linear", "pchip"])
def test_local_methods(session, rng, method, rank):
    axes = [nodes(rng, rng.integers(4, 8), kind) for kind in np.resize(KINDS, rank)]
    values = rng.integers(5, size=(*map(len, axes), 2))
    expected = RegularGridInterpolator(axes, values * 1.0, method, False, None)
    grid = [
        np.r_[rng.uniform(x.min() - 0.1, x.max() + 0.1), (x[1] + x[2]) / 2, x[-1]] for x in axes
    ]
    scattered = np.transpose([rng.uniform(x.min(), x.max(), 20) for x in axes])
    request = {"values": values, "axes": axes, "method": method, "outside": "extrapolate"}
    for points in [scattered, crossings(grid)]:
        assert_close(interpolate(session, points=points, **request), expected(points))
    found = values_of(session.post("interpolate", grid=grid, **request))
    assert_close(found, expected(crossings(grid)))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("method", ["nearest", "linear", "pchip"])
def test_local_methods_in_single_precision(session, rng, method, rank):
    axes = [nodes(rng, 6, kind) for kind in KINDS[:rank]]
    values = rng.standard_normal([6] * rank, np.float32)
    session.upload("v", values)
    points = np.transpose([rng.uniform(x.min(), x.max(), 20) for x in axes])
    expected = RegularGridInterpolator(axes, values.astype(float), method)(points)
    assert_close(interpolate(session, "v", axes, points, method=method), expected, 1e-6)


@pytest.mark.parametrize("degree", [5, 7])
def test_a_long_axis_in_single_precision(session, rng, degree):
    axis, values = nodes(rng, 3000, "uneven"), rng.standard_normal(3000, np.float32)
    session.upload("v", values)
    session.post("fit", values="v", axes=[axis], degree=degree, out="s")
    assert_close(load(session, "s").c, reference(values, [axis], degree).c, 1e-5)


@pytest.mark.parametrize("count", [2, 3, 9])
def test_pchip_derivatives_and_period(session, rng, count):
    axis, values = nodes(rng, count, "uneven"), rng.normal(size=count)
    points, orders = rng.uniform(axis[0], axis[-1], 50), [[k] for k in range(5)]
    found = interpolate(session, values, [axis], points, method="pchip", derivatives=orders)
    expected = PchipInterpolator(axis, values)
    assert_close(found.T, [expected(points, nu=k) for k in range(5)])
    period, points = np.ptp(axis) + 0.3, rng.uniform(axis[0] - 0.3, axis[-1] + 0.3, 50)
    tiled = PchipInterpolator(np.add.outer(np.arange(-2, 3) * period, axis).ravel(), [*values] * 5)
    found = interpolate(session, values, [axis], points, method="pchip", period=period)
    assert_close(found, tiled(points))
    with refused("unsupported", "first axis"):
        interpolate(
            session, np.eye(2), [[0, 1]] * 2, [[0, 0]], method="pchip", derivatives=[[0, 1]]
        )


def test_operands_of_any_layout_and_type(session, rng):
    values, axes = rng.integers(9, size=(6, 12), dtype=np.int32), [np.arange(6), np.arange(6)]
    points = rng.integers(6, size=(30, 4))
    session.upload("v", values)
    session.upload("p", points)
    for name, of, window in [("w", "v", ":,3:9"), ("q", "p", ":,1:3"), ("a", "p", ":,1")]:
        session.put(f"views/{name}", of=of, window=window)
    session.upload("b", np.float32(points[:, 2]))
    session.post("fit", values="w", axes=axes, out="s")
    expected = values[points[:, 1], points[:, 2] + 3]
    assert_close(evaluate(session, points="q"), expected)
    session.post("evaluate", spline="s", coordinates=["a", "b"], out="b")
    assert_close(session.download("b"), expected, 1e-6)


def test_points_outside_are_counted_afresh_in_each_call(session):
    session.post("fit", values=[0, 1, 4, 9], axes=[[0, 1, 2, 3]], out="s")
    for points, count in [([1], 0), ([4, 5], 2), ([1], 0), ([-1, 1], 1), ([2], 0)]:
        reply = session.post("evaluate", spline="s", points=points, outside="nan")
        assert reply["points_outside"] == count


def test_a_spline_is_a_snapshot(session):
    session.upload("c", [1.0, 3])
    session.upload("t", [0.0, 0, 1, 1])
    session.put("splines/s", knots=["t"], coefficients="c", degree=1, periodic=True)
    for name in "ct":
        session.post("combine", terms=[{"array": name, "scale": 5}], out=name)
    assert evaluate(session, points=[0.5, 7.25]).tolist() == [2, 1.5]


def test_fit_then_evaluate_by_name_moves_only_status(session, rng):
    session.upload("v", rng.normal(size=(5,) * 5))
    session.upload("x", np.arange(5.0))
    session.upload("p", rng.uniform(0, 4, (100, 5)))
    for operation, request in [
        ("fit", {"values": "v", "axes": ["x"] * 5, "out": "s"}),
        ("evaluate", {"spline": "s", "points": "p", "out": "y"}),
        ("evaluate", {"spline": "s", "grid": ["x"] * 5, "out": "y"}),
        ("interpolate", {"values": "v", "axes": ["x"] * 5, "points": "p", "out": "y"}),
        ("integrate", {"spline": "s", "out": "y"}),
    ]:
        stats = session.post(operation, **request)["stats"]
        assert moved(stats) == stats["host_to_device"]["bytes"] == 0
        assert stats["device_to_host"]["bytes"] <= 256 * stats["device_to_host"]["copies"] <= 768


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_streamed_batch_may_exceed_the_quota(server, rng, order):
    with server.session(memory_limit=100_000) as session:
        expected = random_spline(session, rng, [3, 3])
        points = np.array(points_in(rng, expected, 30_011), order=order)
        found = evaluate_file(session, points, derivatives=[0, 0, 1, 0])
        assert_derivatives(found, expected, points, [[0, 0], [1, 0]])
        points[[20_000, 30_000], 1] = 99
        response = session.request("POST", "splines/s/evaluate", npy(points), outside="clamp")
        assert json.loads(response.headers["Residuum-Result"]) == {"points_outside": 2}
        with refused("outside_domain", "point [20000]"):
            evaluate_file(session, points)


def test_streamed_points_of_other_shapes(session, rng):
    expected = random_spline(session, rng, [2, 3], (2,))
    points = points_in(rng, expected, 12).reshape(3, 4, 2)
    for given in [points, np.asfortranarray(points), points[0, :0], np.float32(points[0])]:
        assert_close(evaluate_file(session, given), expected(given))
    with refused("shape_mismatch"):
        evaluate_file(session, np.ones((4, 3)))
    with refused("shape_mismatch", "2 axes"):
        evaluate_file(session, points, derivatives=[0, 0, 1])
    with refused("bad_file"):
        session.request("POST", "splines/s/evaluate", npy(points)[:-8]).ok()


@pytest.mark.parametrize("degrees", [[0], [7], [3, 4], [1, 2, 5]], ids=str)
def test_integrals(session, rng, degrees):
    spline = random_spline(session, rng, degrees, (2,), spare=1400 if len(degrees) == 1 else 14)
    for lower, upper in [domain(spline), *points_in(rng, spline, 6).reshape(3, 2, -1)]:
        expected = spline.c
        for t, k, a, b in zip(spline.t, spline.k, lower, upper, strict=True):
            expected = BSpline(t, expected, k).integrate(a, b)
        found = values_of(session.post("integrate", spline="s", lower=lower, upper=upper))
        assert_close(found, expected, scale=np.prod(np.ptp(domain(spline), axis=0)))


def test_integrals_wrap_only_on_periodic_axes(session):
    table = {"values": [[1, 1], [3, 3]], "axes": [[0, 1], [0, 5]], "degree": 1}
    session.post("fit", **table, period=[2, None], out="s")
    assert session.post("integrate", spline="s")["values"] == pytest.approx(20)
    found = session.post("integrate", spline="s", lower=[-3, 0], upper=[4.5, 1])["values"]
    assert found == pytest.approx(14.75)
    with refused("outside_domain", "axis 1"):
        session.post("integrate", spline="s", upper=[1, 6])
    with refused("shape_mismatch"):
        session.post("integrate", spline="s", upper=[1])
