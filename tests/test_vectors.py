import numpy as np
import pytest
from checks import moved, refused


@pytest.mark.parametrize("count", [0, 1, 255, 1025, 40_001])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32, np.int64])
def test_dot_and_combine_match_numpy(session, rng, count, dtype):
    x, y = (rng.uniform(1, 100, count).astype(dtype) for _ in "xy")
    session.upload("x", x)
    session.upload("y", y)
    wide_x, wide_y = x.astype(float), y.astype(float)
    assert session.post("dot", x="x", y="y")["values"] == pytest.approx(wide_x @ wide_y, rel=1e-13)
    terms = [{"array": "x", "scale": 3, "over": "y"}, {"array": "y", "scale": "x"}]
    session.post("combine", terms=terms, offset=0.5, out="z")
    expected = 0.5 + 3 * wide_x / wide_y + wide_x * wide_y
    np.testing.assert_array_equal(
        session.download("z"), expected.astype(dtype if dtype == np.float32 else float), strict=True
    )


def test_many_terms_may_include_out(session, rng):
    x = rng.normal(size=(3, 5))
    session.upload("x", x)
    session.post("combine", terms=[{"array": "x", "scale": k} for k in range(11)], out="x")
    np.testing.assert_allclose(session.download("x"), 55 * x, rtol=1e-14)


def test_scalars_stay_on_the_device(session):
    session.upload("x", [3.0, 4.0])
    first = session.post("dot", x="x", y="x", out="square")
    second = session.post("combine", terms=[{"array": "x", "scale": 50, "over": "square"}], out="y")
    assert first["stats"]["transfers"] == second["stats"]["transfers"] == []
    assert second["stats"]["present"] == {"hits": 2, "bytes": 24}
    assert session.entry("square")["shape"] == []
    assert session.get("arrays/y")["values"] == [6, 8]


def test_inline_operands_show_their_cost(session):
    stats = session.post("dot", x=[1, 2, 3], y=[4, 5, 6])["stats"]
    assert [(t["what"], t["reason"], t["bytes"]) for t in stats["transfers"]] == [
        ("x", "inline", 24),
        ("y", "inline", 24),
        ("values", "inline", 8),
    ]
    assert moved(stats) == stats["host_to_device"]["bytes"] + stats["device_to_host"]["bytes"]


def test_out_of_the_same_shape_keeps_its_dtype_and_origin(session):
    session.put("arrays/x", values=[1, 2], origin=[5])
    session.put("arrays/y", shape=[2], fill=0, dtype="f32", origin=[-1])
    session.put("arrays/z", shape=[3], fill=0, dtype="f32", origin=[-1])
    for out in "yz":
        session.post("combine", terms=[{"array": "x", "over": 2}], out=out)
    rows = session.table()
    assert (rows["y"]["dtype"], rows["y"]["origin"]) == ("f32", [-1])
    assert (rows["z"]["dtype"], rows["z"]["origin"], rows["z"]["shape"]) == ("f64", [5], [2])


def test_an_integer_out_refuses_fractions_and_keeps_its_values(session):
    before = session.put("arrays/n", values=[1, 2], dtype="i32")["entry"]
    with refused("invalid_value", "[0]"):
        session.post("combine", terms=[{"array": "n", "over": 2}], out="n")
    after = session.get("arrays/n")
    assert (after["entry"], after["values"]) == (before, [1, 2])


def test_operands_are_read_before_an_overlapping_out_is_written(session):
    x = np.arange(5000.0)
    session.upload("x", x)
    session.put("views/low", of="x", window=":4999")
    session.put("views/high", of="x", window="1:")
    session.put("views/first", of="x", window="1")
    session.post("combine", terms=[{"array": "low", "scale": 2, "over": "first"}], out="high")
    x[1:] = 2 * x[:-1]
    session.post("dot", x="low", y="high", out="first")
    x[1] = x[:-1] @ x[1:]
    np.testing.assert_array_equal(session.download("x"), x)


def test_words_for_non_finite_numbers_yield_to_entries(session):
    body = {"terms": [{"array": [1, 0], "scale": "Infinity"}]}
    assert session.post("combine", **body)["values"] == ["Infinity", "NaN"]
    session.put("arrays/Infinity", values=2)
    assert session.post("combine", **body)["values"] == [2, 0]


@pytest.mark.parametrize(
    ("route", "body", "code"),
    [
        ("dot", {"x": [1, 2], "y": [1]}, "shape_mismatch"),
        ("dot", {"x": "a", "y": "b"}, "not_present"),
        ("dot", {"x": [1]}, "bad_request"),
        ("dot", {"x": [1], "y": [1], "z": 1}, "bad_request"),
        ("combine", {"terms": []}, "invalid_value"),
        ("combine", {"terms": [{"array": 1}] * 257}, "too_large"),
        ("combine", {"terms": [{"array": [1, 2], "scale": [1]}]}, "shape_mismatch"),
    ],
)
def test_bad_requests_change_nothing(session, route, body, code):
    with refused(code):
        session.post(route, **body, out="result")
    assert session.table() == {}
