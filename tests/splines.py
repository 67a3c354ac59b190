"""References for the spline tests, built on SciPy, and ways to ask the server the same."""

import io

import numpy as np
from scipy.interpolate import NdBSpline, make_interp_spline

from harness import from_npy, npy

BOUNDARIES = ["not-a-knot", "natural", "clamped", "periodic", "mirror"]


def fit_axis(x, y, degree, boundary, period=None):
    """Knots and coefficients along the first axis of y."""
    if x[0] > x[-1]:
        x, y = x[::-1], y[::-1]
    if period:
        x, y = np.append(x, x[0] + period), np.concatenate([y, y[:1]])
    half, midpoints = degree // 2, (x[1:] + x[:-1]) / 2
    if degree == 0 and boundary == "mirror":
        return np.r_[x[0], midpoints, x[-1]], y
    if degree <= 1 or boundary == "not-a-knot":
        spline = make_interp_spline(x, y, degree)
    elif boundary == "periodic":
        spline = make_interp_spline(x, y, degree, bc_type="periodic")
    else:
        first, step = {"natural": (half + 1, 1), "clamped": (1, 1), "mirror": (1, 2)}[boundary]
        ends = [(first + step * i, np.zeros(y.shape[1:])) for i in range(half)]
        inner = x[1:-1] if degree % 2 else midpoints
        knots = np.r_[[x[0]] * (degree + 1), inner, [x[-1]] * (degree + 1)]
        spline = make_interp_spline(x, y, degree, t=knots, bc_type=(ends, ends))
    return spline.t, spline.c


def reference(values, axes, degree=3, boundary="not-a-knot", period=None):
    def each(option):
        return option if isinstance(option, list) else [option] * len(axes)

    table, knots = np.asarray(values, float), []
    for a, rule in enumerate(zip(each(degree), each(boundary), each(period), strict=True)):
        t, c = fit_axis(np.asarray(axes[a], float), np.moveaxis(table, a, 0), *rule)
        knots.append(t)
        table = np.moveaxis(c, 0, a)
    return NdBSpline(tuple(knots), np.ascontiguousarray(table), tuple(each(degree)))


def domain(spline):
    return np.array([(t[k], t[-k - 1]) for t, k in zip(spline.t, spline.k, strict=True)]).T


def points_in(rng, spline, count):
    return rng.uniform(*domain(spline), (count, len(spline.t)))


def nodes(rng, count, kind):
    if kind == "even":
        return np.linspace(-1, rng.uniform(1, 3), count)
    steps = np.cumsum(rng.uniform(0.6, 1.4, count)) / 4
    return steps if kind == "uneven" else -steps


def load(session, name):
    file = np.load(io.BytesIO(session.request("GET", f"splines/{name}/file").ok().body))
    knots = tuple(file[f"knots_{axis}"] for axis in range(len(file["degree"])))
    return NdBSpline(knots, file["coefficients"], tuple(file["degree"]))


def values_of(reply):
    return np.array(reply["values"], float)


def evaluate(session, spline="s", **request):
    return values_of(session.post("evaluate", spline=spline, **request))


def interpolate(session, values, axes, points, **options):
    return values_of(
        session.post("interpolate", values=values, axes=axes, points=points, **options)
    )


def evaluate_file(session, points, spline="s", **query):
    response = session.request("POST", f"splines/{spline}/evaluate", npy(points), **query)
    return from_npy(response.ok().body)


def assert_close(actual, expected, tolerance=1e-12, scale=None):
    expected = np.asarray(expected, float)
    assert np.shape(actual) == expected.shape
    scale = scale or np.abs(np.nan_to_num(expected)).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
