"""The least-squares fit to scattered samples, against SciPy and dense algebra."""

import functools
import itertools

import numpy as np
import pytest
from checks import moved, refused
from scipy.interpolate import BSpline, NdBSpline, make_smoothing_spline
from splines import assert_close, evaluate, load, nodes


def gram(knots, degree, order):
    """The integrals of the products of the B-splines' derivatives."""
    abscissae, shares = np.polynomial.legendre.leggauss(6)
    breaks = np.unique(knots)
    halves = np.diff(breaks)[:, None] / 2
    x = (breaks[:-1, None] + halves * (abscissae + 1)).ravel()
    basis = BSpline(knots, np.eye(len(knots) - degree - 1), degree)(x, order)
    return basis.T @ ((halves * shares).reshape(-1, 1) * basis)


def best_coefficients(points, values, weights, axes, degrees, smoothing):
    pairs = [(np.pad(np.sort(x), k, "edge"), k) for x, k in zip(axes, degrees, strict=True)]
    design = np.ones((len(points), 1))
    for x, (knots, degree) in zip(points.T, pairs, strict=True):
        along = BSpline.design_matrix(x, knots, degree).toarray()
        design = (design[:, :, None] * along[:, None]).reshape(len(points), -1)
    matrix = design.T @ (weights[:, None] * design)
    for twice in itertools.product(range(len(axes)), repeat=2) if smoothing else []:
        factors = [gram(*pair, twice.count(a)) for a, pair in enumerate(pairs)]
        matrix += smoothing * functools.reduce(np.kron, factors)
    return np.linalg.solve(matrix, design.T @ (weights[:, None] * values))


@pytest.mark.parametrize(
    ("degrees", "smoothing"),
    [([0], 0), ([3], 0), ([2], 0.1), ([1, 3], 0), ([3, 2], 0.01), ([1, 0, 2], 0), ([3] * 3, 1e-3)],
    ids=str,
)
def test_it_is_the_minimum(session, rng, degrees, smoothing):
    kinds = ["uneven", "descending", "even"][: len(degrees)]
    axes = [nodes(rng, rng.integers(2, 12 // len(degrees) + 1), kind) for kind in kinds]
    points = np.transpose([rng.uniform(x.min(), x.max(), 1500) for x in axes])
    points[:2] = [[x[0] for x in axes], [x[-1] for x in axes]]
    values, weights = rng.normal(size=(1500, 2)), rng.uniform(0, 2, 1500)
    operands = {"points": points, "values": values, "weights": weights}
    for name, array in [*operands.items(), *zip("xyz", axes, strict=False)]:
        session.upload(name, array)
    request = {name: name for name in operands} | {"axes": list("xyz"[: len(axes)]), "out": "s"}
    reply = session.post("smooth", degree=degrees, smoothing=smoothing, **request)
    assert moved(reply["stats"]) == 0
    spline = load(session, "s")
    expected = best_coefficients(points, values, weights, axes, degrees, smoothing)
    expected = NdBSpline(spline.t, expected.reshape(spline.c.shape), spline.k)
    assert_close(evaluate(session, points=points[:99]), expected(points[:99]), 1e-8)
    session.post("smooth", degree=degrees, smoothing=smoothing, **request)
    np.testing.assert_array_equal(load(session, "s").c, spline.c)


def test_one_axis_gives_the_classical_smoothing_spline(session, rng):
    x, weights = nodes(rng, 60, "uneven"), rng.uniform(0.5, 2, 60)
    y = np.sin(x) + rng.normal(0, 0.1, 60)
    session.post("smooth", points=x, values=y, weights=weights, axes=[x], smoothing=0.3, out="s")
    points = rng.uniform(x[0], x[-1], 100)
    expected = make_smoothing_spline(x, y, weights, 0.3)
    assert_close(evaluate(session, points=points), expected(points), 1e-8)


def test_smoothing_carries_a_plane_across_a_hole(session, rng):
    points, axis = rng.uniform(0, 0.3, (50, 2)), np.linspace(0, 1, 9)
    session.upload("y", np.float32(points @ [1, 2]))
    request = {"points": points, "values": "y", "axes": [axis, axis], "out": "s"}
    with refused("invalid_value", "no sample bears", "`smoothing`"):
        session.post("smooth", **request)
    assert session.post("smooth", smoothing=1, **request)["entry"]["dtype"] == "f32"
    assert_close(evaluate(session, points=[[1, 1]]), [3], 1e-6)


@pytest.mark.parametrize(
    ("change", "code", "phrase"),
    [
        ({"points": [0, 1, 5]}, "outside_domain", "point [2]"),
        ({"points": [0, np.nan, 2]}, "invalid_value", "sample [1] has a NaN"),
        ({"values": [np.inf, 1, 2]}, "invalid_value", "sample [0] has a value"),
        ({"weights": [1, 1, -1]}, "invalid_value", "sample [2] has a weight"),
        ({"weights": [1, 1]}, "shape_mismatch", "`weights`"),
        ({"values": [1, 1]}, "shape_mismatch", "`values`"),
        ({"points": [], "values": []}, "shape_mismatch", "empty"),
        ({"axes": [[0]]}, "invalid_value", "at least 2"),
        ({"axes": [[0, 2, 1]]}, "invalid_value", "index 2"),
        ({"degree": 4}, "unsupported", "degree 3"),
        ({"degree": 1}, "invalid_value", "degree 2 or 3"),
        ({"smoothing": -1}, "invalid_value", "negative"),
        ({"rtol": 1e-30}, "not_converged", "`rtol`"),
    ],
)
def test_bad_input_is_refused(session, change, code, phrase):
    request = {"points": [0, 0.7, 2], "values": [1, 0.1, 2], "axes": [[0, 1, 2]], "smoothing": 0.3}
    with refused(code, phrase):
        session.post("smooth", out="s", **request | change)
    assert session.table() == {}
