import json

import numpy as np
import pytest
from checks import moved, refused

from harness import from_npy, npy

DTYPES = {"f64": np.float64, "f32": np.float32, "i32": np.int32, "i64": np.int64}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (7,), (3, 0), (2, 3, 4), (1,) * 16])
def test_json_and_npy_give_each_other_the_same_array(session, rng, dtype, shape):
    array = rng.uniform(-1e6, 1e6, shape).astype(DTYPES[dtype])
    put = session.put("arrays/a", values=array, dtype=dtype)
    assert (put["entry"]["shape"], put["entry"]["bytes"]) == (list(shape), array.nbytes)
    assert moved(put["stats"]) == array.nbytes
    np.testing.assert_array_equal(session.download("a"), array, strict=True)
    session.upload("b", array)
    assert session.get("arrays/b")["values"] == array.tolist()


def test_json_keeps_every_bit(session, rng):
    doubles = rng.integers(0, 2**64, 20_000, np.uint64).view(np.float64)
    doubles = np.append(doubles[np.isfinite(doubles)], [-0.0, 5e-324, np.inf, -np.inf, np.nan])
    session.put("arrays/x", values=doubles)
    assert session.download("x").tobytes() == doubles.tobytes()
    values = session.get("arrays/x")["values"]
    assert values[-3:] == ["Infinity", "-Infinity", "NaN"]
    assert np.array(values, float).tobytes() == doubles.tobytes()
    integers = [2**63 - 1, -(2**63), 2**53 + 1]
    session.put("arrays/n", values=integers, dtype="i64")
    assert session.get("arrays/n")["values"] == integers


def test_an_array_of_several_blocks_arrives_whole(session, rng):
    array = rng.normal(size=1_300_003)
    stats = session.upload("x", array)["stats"]
    assert stats["transfers"][0]["bytes"] == array.nbytes
    response = session.request("GET", "arrays/x/file").ok()
    np.testing.assert_array_equal(from_npy(response.body), array)
    assert response.stats["device_to_host"]["bytes"] == array.nbytes
    assert "total;dur=" in response.headers["Server-Timing"]


def test_fill_moves_nothing(session):
    put = session.put("arrays/x", shape=[2, 3], fill=7, dtype="i32", origin=[1, -2])
    assert put["stats"]["transfers"] == []
    session.put("arrays/x", shape=[2, 3], fill=7, dtype="i32")
    session.request("PUT", "arrays/x", {"fill": 9}, window="2,-1:").ok()
    got = session.get("arrays/x")
    assert (got["values"], got["entry"]["origin"]) == ([[7, 7, 7], [7, 9, 9]], [1, -2])


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({}, "bad_request"),
        ({"values": [[1, 2], [3]]}, "bad_request"),
        ({"values": [[1], 2]}, "bad_request"),
        ({"values": [[], [[]]]}, "bad_request"),
        ({"values": [1, None]}, "bad_request"),
        ({"values": ["1"]}, "bad_request"),
        ({"values": [1], "fill": 1}, "bad_request"),
        ({"values": [1], "dtype": "f16"}, "bad_request"),
        ({"values": [1], "colour": "red"}, "bad_request"),
        ({"fill": 1}, "bad_request"),
        ({"values": [1.5], "dtype": "i32"}, "invalid_value"),
        ({"values": [2**31], "dtype": "i32"}, "invalid_value"),
        ({"values": [2**63], "dtype": "i64"}, "invalid_value"),
        ({"values": [1e300], "dtype": "f32"}, "invalid_value"),
        ({"values": [1], "origin": [0, 0]}, "shape_mismatch"),
        ({"values": [1], "shape": [2]}, "shape_mismatch"),
        ({"shape": [2**40, 2**40], "fill": 0}, "too_large"),
        ({"shape": [1] * 17, "fill": 0}, "too_large"),
        ({"shape": [2**45], "fill": 0}, "out_of_memory"),
    ],
)
def test_a_bad_put_keeps_the_old_values(session, body, code):
    before = session.put("arrays/x", values=[1, 2])["entry"]
    with refused(code):
        session.put("arrays/x", **body)
    after = session.get("arrays/x")
    assert (after["entry"], after["values"]) == (before, [1, 2])


def test_a_malformed_body_is_explained_with_its_path(session):
    response = session.request("PUT", "arrays/x", b'{"values": [[1, 2], [3, true]]}')
    assert response.headers["Content-Type"] == "application/problem+json"
    assert "values[1][1]" in json.loads(response.body)["detail"]


def random_window(rng, shape, origin):
    """A window's text, and the NumPy index that means the same."""
    parts, index = [], []
    for length, low in zip(shape, origin, strict=True):
        start, end = sorted(rng.integers(0, length + 1, 2))
        match rng.integers(4):
            case 0:
                parts.append(":"), index.append(slice(None))
            case 1 if start < length:
                parts.append(f"{low + start}"), index.append(start)
            case 2:
                parts.append(f"{low + start}:"), index.append(slice(start, None))
            case _:
                parts.append(f"{low + start}:{low + end}"), index.append(slice(start, end))
    return ",".join(parts), (*index, ...)


@pytest.mark.parametrize("axes", range(1, 7))
def test_windows_read_and_write_as_numpy_slices_do(session, axes):
    rng = np.random.default_rng(axes)
    shape, origin = rng.integers(2, 6, axes).tolist(), rng.integers(-4, 4, axes).tolist()
    array = rng.normal(size=shape)
    session.upload("q", array, origin=origin)
    for _ in range(30):
        window, index = random_window(rng, shape, origin)
        order = str(rng.choice(["C", "F"]))
        raw = {"window": window, "format": "raw", "order": order}
        array[index] = rng.normal(size=array[index].shape)
        if rng.integers(2):
            session.request("PUT", "arrays/q/file", array[index].tobytes(order), **raw).ok()
        else:
            session.upload("q", np.array(array[index], order=order), window=window)
        assert session.request("GET", "arrays/q/file", **raw).body == array[index].tobytes(order)
        got = session.download("q", window=window, order=order)
        np.testing.assert_array_equal(got, array[index], strict=True)
        np.testing.assert_array_equal(session.download("q"), array)


def test_a_window_past_the_array_is_partially_present(session):
    session.put("arrays/q", shape=[4, 6], fill=0, origin=[1, -2])
    with refused("partially_present", "axis 1", "-2:4") as caught:
        session.get("arrays/q", window=":,-3:0")
    assert [row["name"] for row in caught.value.body["table"]] == ["q"]
    for window, code in [
        ("0,0", "partially_present"),
        (":", "shape_mismatch"),
        ("::2,:", "bad_request"),
    ]:
        with refused(code):
            session.upload("q", [1.0], window=window)
    with refused("shape_mismatch"):
        session.upload("q", np.ones((2, 6)), window="1:2,:")
    with refused("not_present"):
        session.upload("absent", [1.0], window="0:1")


def test_raw_data_must_be_described_in_full(session):
    data = np.arange(6, dtype=np.int32).tobytes()

    def put(**query):
        return session.request("PUT", "arrays/x/file", data, format="raw", **query).ok()

    with refused("bad_request", "order"):
        put(dtype="i32", shape=[2, 3])
    with refused("bad_request", "shape"):
        put(dtype="i32")
    for shape in [5], [7]:
        with refused("bad_file"):
            put(dtype="i32", shape=shape)
    put(dtype="i32", shape=[2, 3], order="F")
    assert session.get("arrays/x")["values"] == [[0, 2, 4], [1, 3, 5]]
    with refused("bad_request", "order"):
        session.request("GET", "arrays/x/file", format="raw").ok()


def test_dtype_converts_a_file_each_way(session):
    assert session.upload("x", np.arange(3), dtype="f32")["entry"]["dtype"] == "f32"
    np.testing.assert_array_equal(session.download("x", dtype="f64"), np.arange(3.0), strict=True)


def test_a_parameter_is_never_ignored(session):
    session.upload("x", [1.0, 2.0])
    for path in "arrays/x/file", "groups/x/file":
        with refused("bad_request"):
            session.request("PUT", path, npy([5.0]), windw="0:1").ok()
    assert session.get("arrays/x")["values"] == [1, 2]


def test_countless_empty_lists_are_too_large_for_json(session):
    session.put("arrays/x", shape=[10**12, 0], fill=0)
    with refused("too_large"):
        session.get("arrays/x")
    assert session.download("x").shape == (10**12, 0)
