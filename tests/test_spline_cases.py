"""Small inputs that spline libraries get wrong, bad input, and real fields."""

import numpy as np
import pytest
from checks import moved, refused
from splines import assert_close, evaluate, interpolate, points_in, reference

X = np.arange(4.0)
METHODS = ["nearest", "linear", "cubic", "quintic", "pchip"]
NAN = float("nan")


@pytest.mark.parametrize(
    ("values", "axes", "point", "options", "expected"),
    [
        (1e-8 * X**3, [X], 1.5, {}, 3.375e-8),
        (1e300 * X**3, [X], 1.5, {}, 3.375e300),
        (X**3, [X], 0.5, {}, 0.125),
        (X**3, [X], 0.5, {"boundary": "mirror"}, 0.35),
        (X**3, [1e-100 * X], 0.5e-100, {"boundary": "natural"}, 0.2),
        (np.linspace(0, 1, 200), [np.linspace(0, 1, 200)], 1, {}, 1),
        (
            np.arange(10, 100, 10).reshape(3, 3),
            [[1, 2, 3], [6, 5, 4]],
            [1.5, 4.5],
            {"method": "linear"},
            40,
        ),
        ([[0, 1], [NAN, 1]], [[0, 1], [0, 1]], [1, 1], {"method": "linear"}, 1),
        ([[0.1, 1, 10]], [[1], [2, 3, 4]], [1, 2.2], {"method": "linear"}, 0.28),
        (
            [1, 1.5, 2.5, 2, 0.5, 1],
            [np.arange(6)],
            7,
            {"method": "linear", "boundary": "periodic"},
            2.5,
        ),
        ([5], [[2]], 9, {"period": 3}, 5),
    ],
)
def test_known_values(session, values, axes, point, options, expected):
    assert_close(interpolate(session, values, axes, [point], **options), [expected], 1e-14)


@pytest.mark.parametrize("rank", [1, 2, 3, 5])
def test_a_neighbour_of_weight_zero_does_not_count(session, rng, rank):
    axes = [np.linspace(0.1, 0.8, 29 if rank < 3 else 6)] * rank
    values = rng.normal(size=[len(x) for x in axes])
    values[rng.random(values.shape) < 0.5] = NAN
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    for where in [{"points": points}, {"grid": axes}]:
        reply = session.post("interpolate", values=values, axes=axes, method="linear", **where)
        np.testing.assert_array_equal(np.array(reply["values"], float), values)


@pytest.mark.parametrize("method", METHODS)
def test_a_nan_point_spoils_only_itself(session, method):
    axis, points = np.arange(6), [[1, 2], [NAN, 2], [1, NAN], [NAN, 99], [4, 5]]
    request = {"values": np.add.outer(axis, axis), "axes": [axis, axis], "method": method}
    reply = session.post("interpolate", points=points, **request)
    assert_close(np.array(reply["values"], float), [3, NAN, NAN, NAN, 9])
    assert reply["points_outside"] == 0
    reply = session.post("interpolate", grid=[[1, NAN], [NAN, 2]], **request)
    assert_close(np.array(reply["values"], float), [[NAN, 3], [NAN, NAN]])


def test_a_users_own_knots(session):
    knots = [-3] * 4 + [-2, -1, 0, 1, 2] + [3] * 4
    session.put("splines/s", knots=[knots], coefficients=np.eye(9)[1], degree=3)
    assert_close(evaluate(session, points=[-2.5]), [0.59375])


def test_bilinear_derivatives(session):
    table, orders = ([[0, 0], [1, 1]], [[0, 1], [0, 1]]), [[1, 0], [2, 0], [0, 1], [99, 0]]
    found = interpolate(session, *table, [[0.3, 0.6]], method="linear", derivatives=orders)
    assert found.tolist() == [[1, 0, 0, 0]]


def test_coordinates_stay_f64_under_f32_values(session):
    axis = 2436000 + np.arange(4) / 8
    session.upload("v", np.float32(X**3))
    session.post("interpolate", values="v", axes=[axis], points=[2436000 + 1.3 / 8], out="y")
    assert session.entry("y")["dtype"] == "f32"
    assert_close(session.download("y"), [1.3**3], 1e-6)


def test_the_cached_fit_is_never_stale(session):
    def ask(**options):
        reply = session.post("interpolate", values="v", axes=["x"], points=[1.5], **options)
        return reply["values"][0], reply["stats"]["time_ms"]["setup"] > 0

    session.upload("v", X**3)
    session.upload("x", X)
    session.put("views/all", of="v")
    assert ask() == (pytest.approx(3.375), True)
    assert ask() == (pytest.approx(3.375), False)
    assert [cache["kind"] for cache in session.entry("v")["caches"]] == ["spline"]
    assert ask(method="linear") == (4.5, True)
    assert ask(boundary="natural") == (pytest.approx(3.15), True)
    session.upload("all", X**2)
    assert session.entry("v")["caches"] == []
    assert ask() == (pytest.approx(2.25), True)
    session.upload("x", 2 * X)
    assert ask() == (pytest.approx(0.5625), True)


@pytest.mark.parametrize("method", ["cubic", "pchip"])
def test_zero_points(session, method):
    request = {"values": np.ones((4, 4, 3)), "axes": [X, X], "method": method, "out": "y"}
    session.upload("none", np.zeros((0, 2)))
    for where, shape in [
        ({"points": []}, [0, 3]),
        ({"points": "none"}, [0, 3]),
        ({"coordinates": [[], []]}, [0, 3]),
        ({"grid": [[], [1, 99]]}, [0, 2, 3]),
    ]:
        assert session.post("interpolate", **request, **where)["points_outside"] == 0
        assert session.entry("y")["shape"] == shape


@pytest.mark.parametrize(
    ("change", "code", "phrases"),
    [
        ({"axes": [X, [0, 1, 1, 2]]}, "invalid_value", ["axis 1", "index 2"]),
        ({"axes": [[3, 2, 1, 4], X]}, "invalid_value", ["axis 0", "index 3"]),
        ({"axes": [X, [0, NAN, 2, 3]]}, "invalid_value", ["axis 1", "index 1"]),
        ({"axes": [X, [-1e308, 0, 1, 1e308]]}, "invalid_value", ["axis 1", "finite"]),
        ({"values": np.where(np.eye(4, k=2), NAN, 1)}, "invalid_value", ["index [0, 2]"]),
        ({"values": np.full((4, 4), np.inf), "degree": [1, 2]}, "invalid_value", ["[0, 0]"]),
        ({"values": np.outer([1, -1, 1, -1], X / 3) * 1e308}, "invalid_value", ["overflows"]),
        ({"values": np.ones((4, 3)), "axes": [X, X[:3]]}, "invalid_value", ["at least 4"]),
        ({"values": np.eye(4), "boundary": "periodic"}, "invalid_value", ["differs", "`period`"]),
        ({"period": 3}, "invalid_value", ["leave `period` out"]),
        ({"period": -1}, "invalid_value", ["positive"]),
        ({"period": 5, "boundary": "natural"}, "invalid_value", ["`periodic`"]),
        ({"degree": 8}, "invalid_value", ["0 to 7"]),
        ({"degree": [1, 1, 1]}, "shape_mismatch", ["`degree`"]),
        ({"boundary": "reflect"}, "bad_request", ["not-a-knot"]),
        ({"axes": []}, "invalid_value", ["empty"]),
        ({"axes": [X] * 7}, "too_large", ["at most 6"]),
        ({"axes": [X] * 3}, "shape_mismatch", ["[4, 4]"]),
        ({"axes": [X, np.arange(5)]}, "shape_mismatch", ["axis 1 has 5 nodes"]),
        ({"axes": [X, [X]]}, "shape_mismatch", ["flat"]),
        ({"values": np.ones((4, 4, 0))}, "shape_mismatch", ["empty"]),
    ],
)
def test_a_bad_fit_is_refused_and_changes_nothing(session, change, code, phrases):
    request = {"values": np.ones((4, 4)), "axes": [X, X], "out": "s"}
    before = session.post("fit", **request)["entry"]
    with refused(code, *phrases):
        session.post("fit", **request | change)
    assert session.entry("s") == before


@pytest.mark.parametrize(
    ("request_", "code", "phrases"),
    [
        ({"points": [[1, 1], [1, 4], [-1, 1]]}, "outside_domain", ["[1]", "axis 1", "2 outside"]),
        ({"points": [[1, np.inf]]}, "outside_domain", ["axis 1"]),
        ({"grid": [[1, 2], [0, 1, 5]]}, "outside_domain", ["[0, 2]", "2 outside"]),
        ({"points": [[1, 1, 1]]}, "shape_mismatch", ["(m, 2)"]),
        ({"points": [1, 1]}, "shape_mismatch", ["(m, 2)"]),
        ({"coordinates": [[1], [1, 2]]}, "shape_mismatch", ["one shape"]),
        ({"grid": [[1]]}, "shape_mismatch", ["2 flat lists"]),
        ({}, "bad_request", ["exactly one"]),
        ({"points": [[1, 1]], "grid": [[1], [1]]}, "bad_request", ["exactly one"]),
        ({"points": [[1, 1]], "derivatives": [[1]]}, "shape_mismatch", ["2 axes"]),
        ({"points": [[1, 1]], "derivatives": []}, "invalid_value", ["empty"]),
        ({"points": [[1, 1]], "derivatives": [[0, 0]] * 257}, "too_large", ["256"]),
        ({"points": [[1, 1]], "spline": "y"}, "invalid_value", ["a spline"]),
    ],
)
def test_a_bad_evaluation_is_refused_and_changes_nothing(session, request_, code, phrases):
    session.post("fit", values=np.ones((4, 4)), axes=[X, X], out="s")
    before = session.upload("y", [7.0, 7, 7])["entry"]
    with refused(code, *phrases):
        session.post("evaluate", **{"spline": "s", "out": "y"} | request_)
    assert session.entry("y") == before
    assert session.download("y").tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("knots", "coefficients", "code", "phrase"),
    [
        ([0, 0, 0, 2, 1, 3, 3], [1] * 4, "invalid_value", "index 4"),
        ([0, 1, 1, 1, 1, 2], [1] * 3, "invalid_value", "positive"),
        ([0, 1, 2], [1], "invalid_value", "at least 6"),
        ([0, 0, 0, 1, 1, 1], [1] * 4, "shape_mismatch", "need 3"),
        ([0, 0, 0, 1, 1, 1], [1, NAN, 1], "invalid_value", "index [1]"),
    ],
)
def test_bad_knots_are_refused(session, knots, coefficients, code, phrase):
    with refused(code, phrase):
        session.put("splines/s", knots=[knots], coefficients=coefficients, degree=2)
    assert session.table() == {}


def fit_field(session, folder, **options):
    axes = [np.load(path) for path in sorted(folder.glob("axis*.npy"))]
    names = [f"axis{a}" for a in range(len(axes))]
    for name, path in zip([*names, "values"], sorted(folder.glob("*.npy")), strict=True):
        session.request("PUT", f"arrays/{name}/file", path.read_bytes()).ok()
    reply = session.post("fit", values="values", axes=names, out="s", **options)
    assert moved(reply["stats"]) == 0
    return np.load(folder / "values.npy"), axes


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("purging_magnet", {}, 1e-12),
        ("diiid_psi", {}, 1e-12),
        ("mri_anatomical", {}, 1e-6),
        (
            "ncsx_field",
            {
                "boundary": ["periodic", "not-a-knot", "not-a-knot"],
                "period": [2 * np.pi / 3, None, None],
            },
            1e-12,
        ),
    ],
)
def test_real_fields(session, shared, rng, name, options, tolerance):
    expected = reference(*fit_field(session, shared / "data/fields" / name, **options), **options)
    points = points_in(rng, expected, 500)
    assert_close(evaluate(session, points=points), expected(points), tolerance)


def test_the_flux_on_a_tokamaks_magnetic_axis(session, shared):
    fit_field(session, shared / "data/fields/diiid_psi")
    orders = [[0, 0], [1, 0], [0, 1]]
    flux, *gradient = evaluate(session, points=[[1.74608718, -0.00881731635]], derivatives=orders)[
        0
    ]
    assert flux == pytest.approx(-0.363427856, abs=1e-8)
    assert np.abs(gradient).max() < 1e-8
