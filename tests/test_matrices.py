"""Building matrices from every form, refusing bad ones, and changing their values."""

import io

import numpy as np
import pytest
import scipy.sparse as sp
from checks import moved, refused

TRIDIAGONAL = {
    "shape": [3, 3],
    "indptr": [0, 2, 5, 7],
    "indices": [0, 1, 0, 1, 2, 1, 2],
    "data": [2, -1, -1, 2, -1, -1, 2],
}
AS_DENSE = [[2, -1, 0], [-1, 2, -1], [0, -1, 2]]


def as_dense(session, name="A"):
    shape = session.entry(name)["shape"]
    session.upload("identity", np.eye(shape[1]))
    session.post("matvec", matrix=name, x="identity", out="product")
    product = session.download("product")
    assert list(product.shape) == shape
    return product


def details(session, **body):
    return session.put("matrices/A", **body)["entry"]["details"]


def scrambled(rng, shape, count):
    """Triplets in no order, with duplicates and stored zeros, whose sums are exact."""
    row, col = (rng.integers(0, size, count) for size in shape)
    return row, col, rng.integers(-9, 10, count).astype(float)


def summed(shape, row, col, data):
    return sp.coo_array((data, (row, col)), shape=shape).toarray()


def test_the_entry_describes_the_matrix(session):
    entry = session.put("matrices/A", **TRIDIAGONAL)["entry"]
    assert (entry["kind"], entry["dtype"], entry["shape"]) == ("matrix", "f64", [3, 3])
    assert entry["details"]["entries"] == 7
    assert entry["details"]["symmetric"]
    assert session.post("matvec", matrix="A", x=[1, 2, 4])["values"] == [0, -1, 6]


@pytest.mark.parametrize("form", ["csr", "coo"])
@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize(
    ("shape", "count"), [((1, 1), 700), ((40, 40), 30), ((7, 90), 500), ((300, 11), 5000)]
)
def test_entries_are_sorted_and_summed_and_updates_follow_the_upload(
    session, rng, form, base, shape, count
):
    row, col, data = scrambled(rng, shape, count)
    if form == "csr":
        row = np.sort(row)
        indptr = np.searchsorted(row, np.arange(shape[0] + 1))
        places = {"indptr": indptr + base, "indices": col + base}
    else:
        places = {"row": row + base, "col": col + base}
    found = details(session, shape=shape, data=data, index_base=base, **places)
    assert found["entries"] == len(set(zip(row, col, strict=True)))
    np.testing.assert_array_equal(as_dense(session), summed(shape, row, col, data))
    data = rng.permutation(data)
    session.post("update-values", matrix="A", data=data)
    np.testing.assert_array_equal(as_dense(session), summed(shape, row, col, data))


def test_duplicates_are_summed_in_the_order_given(session):
    body = {"shape": [2, 2], "row": [1, 0, 1, 1], "col": [1, 0, 1, 1]}
    session.put("matrices/A", data=[1e17, 5, -1e17, 1], **body)
    assert as_dense(session).tolist() == [[5, 0], [0, 1]]


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float64])
def test_resident_operands_of_any_dtype_stay_on_the_device_and_unchanged(session, dtype):
    given = {key: np.array(TRIDIAGONAL[key], dtype) + 1 for key in ("indptr", "indices")}
    given["data"] = np.array(TRIDIAGONAL["data"], dtype)
    for name, values in given.items():
        session.upload(name, values)
    response = session.put("matrices/A", shape=[3, 3], index_base=1, **{key: key for key in given})
    assert moved(response["stats"]) == 0
    for name, values in given.items():
        np.testing.assert_array_equal(session.download(name), values)
        session.put(f"arrays/{name}", shape=values.shape, fill=0)
    assert as_dense(session).tolist() == AS_DENSE


def test_a_matrix_is_a_snapshot_of_strided_views(session):
    session.upload("triplets", np.array([[0, 1, 5], [1, 0, 7]], np.int32))
    for column, name in enumerate(["row", "col", "data"]):
        session.put(f"views/{name}", of="triplets", window=f":,{column}")
    session.put("matrices/A", shape=[2, 2], row="row", col="col", data="data")
    session.put("arrays/data", fill=0)
    assert as_dense(session).tolist() == [[0, 5], [7, 0]]


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 4)])
def test_a_matrix_may_have_no_entries(session, shape):
    session.upload("zeros", np.zeros(shape))
    csr = {"shape": shape, "indptr": [0] * (shape[0] + 1), "indices": [], "data": []}
    coo = {"shape": shape, "row": [], "col": [], "data": [], "symmetric": shape == (0, 0)}
    for body in ({"dense": "zeros"}, csr, coo):
        assert details(session, **body)["entries"] == 0
        assert session.post("matvec", matrix="A", x=[1] * shape[1])["values"] == [0] * shape[0]
    session.post("update-values", matrix="A", data=[])


def test_a_dense_matrix_keeps_only_its_nonzeros(session, rng):
    dense = rng.normal(size=(37, 50)) * (rng.random((37, 50)) < 0.2)
    assert details(session, dense=dense)["entries"] == np.count_nonzero(dense)
    np.testing.assert_array_equal(as_dense(session), dense)
    session.post("update-values", matrix="A", data=2 * dense.ravel())
    session.post("update-values", matrix="A", data=np.abs(dense) + dense)
    with refused("invalid_value", "upload the matrix again"):
        session.post("update-values", matrix="A", data=dense + 1)
    np.testing.assert_array_equal(as_dense(session), np.abs(dense) + dense)


@pytest.mark.parametrize("side", ["lower", "upper", "mixed"])
def test_symmetric_mirrors_one_triangle(session, rng, side):
    row, col, data = scrambled(rng, (60, 60), 900)
    high, low = np.maximum(row, col), np.minimum(row, col)
    flipped = {"lower": False, "upper": True, "mixed": (high + low) % 2 == 0}[side]
    row, col = np.where(flipped, low, high), np.where(flipped, high, low)
    session.put("matrices/A", shape=[60, 60], row=row, col=col, data=data, symmetric=True)
    for _ in range(2):
        lower = summed((60, 60), high, low, data)
        np.testing.assert_array_equal(as_dense(session), lower + np.tril(lower, -1).T)
        data = rng.permutation(data)
        session.post("update-values", matrix="A", data=data)


def test_symmetric_counts_both_triangles_once_if_they_agree(session):
    session.put("matrices/A", dense=np.triu(AS_DENSE), symmetric=True)
    assert as_dense(session).tolist() == AS_DENSE
    session.put("matrices/A", symmetric=True, **TRIDIAGONAL)
    with refused("invalid_value", "(1, 2) and (2, 1)"):
        session.post("update-values", matrix="A", data=[2, -1, -1, 2, -1, -3, 2])
    assert as_dense(session).tolist() == AS_DENSE


@pytest.mark.parametrize(
    ("dense", "symmetric"),
    [
        ([[2, -1], [-1 - 4e-14, 2]], True),
        ([[2e-200, -1e-200], [-1.000001e-200, 2e-200]], False),
        ([[2, 1e-17], [0, 2]], True),
        ([[1e30, -1], [0, 2]], False),
        ([[1, 0, 0], [0, 1, 0]], False),
    ],
)
def test_symmetry_is_judged_up_to_rounding(session, dense, symmetric):
    assert details(session, dense=dense)["symmetric"] == symmetric


@pytest.mark.parametrize("side", [1, 2, 3, 6])
def test_the_block_size_is_found(session, side):
    chain = sp.diags_array([1.0, 1, 1], offsets=[-1, 0, 1], shape=(120, 120))
    entry = session.upload_matrix("A", sp.kron(chain, np.ones((side, side)), "csr"))["entry"]
    assert entry["details"]["block_size"] == side


COO = {"shape": [3, 3], "row": [0, 2], "col": [1, 2], "data": [1, 2]}
ONE_BASED = {"indptr": [1, 3, 6, 8], "indices": [1, 2, 1, 2, 3, 2, 3]}
NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("body", "code", "phrases"),
    [
        (TRIDIAGONAL | {"indices": [0, 1, 0, 1, 7, 1, 9]}, "invalid_value", ["indices[4] is 7"]),
        (TRIDIAGONAL | {"indices": [0, -1, 0, 1, 2, 1, 2]}, "invalid_value", ["indices[1] is -1"]),
        (TRIDIAGONAL | {"indices": [0, 1, 0.5, 1, 2, 1, 2]}, "invalid_value", ["[2]", "whole"]),
        (TRIDIAGONAL | {"indices": [0, 1, NAN, 1, 2, 1, 2]}, "invalid_value", ["[2]", "whole"]),
        (TRIDIAGONAL | {"indices": [0, 2**32, 0, 1, 2, 1, 2]}, "invalid_value", ["indices[1]"]),
        (TRIDIAGONAL | {"indptr": [0, 5, 2, 7]}, "invalid_value", ["indptr[2]", "fall"]),
        (TRIDIAGONAL | {"indptr": [0, 2, 5, 6]}, "invalid_value", ["indptr[3]", "end at 7"]),
        (TRIDIAGONAL | {"indptr": [0, 2, 5, 70]}, "invalid_value", ["indptr[3]", "7 entries"]),
        (TRIDIAGONAL | {"indptr": [2, 2, 5, 7]}, "invalid_value", ["indptr[0]", "must be 0"]),
        (TRIDIAGONAL | ONE_BASED, "invalid_value", ["indptr[", "index_base"]),
        (TRIDIAGONAL | {"indices": ONE_BASED["indices"]}, "invalid_value", ["[4]", "index_base"]),
        (TRIDIAGONAL | {"index_base": 1}, "invalid_value", ["indptr[0]", "index_base"]),
        (TRIDIAGONAL | {"index_base": 2}, "invalid_value", ["index_base"]),
        (TRIDIAGONAL | {"indptr": [0, 2, 7]}, "shape_mismatch", ["indptr", "4 numbers"]),
        (TRIDIAGONAL | {"data": [1, 2]}, "shape_mismatch", ["indices"]),
        (TRIDIAGONAL | {"data": [2, 1, 1, 2, NAN, 1, 2]}, "invalid_value", ["(1, 2)", "data[4]"]),
        (COO | {"data": [1, -INF]}, "invalid_value", ["(2, 2)", "data[1]"]),
        (COO | {"row": [2, 2], "col": [1, 1], "data": [1e308] * 2}, "invalid_value", ["overflow"]),
        (COO | {"row": [0, 3]}, "invalid_value", ["row[1] is 3", "index_base"]),
        (COO | {"col": [1e300, 0]}, "invalid_value", ["col[0] is 1e300"]),
        (COO | {"col": [[1, 2]]}, "shape_mismatch", ["col"]),
        (COO | {"data": 1}, "shape_mismatch", ["data"]),
        (COO | {"shape": [3, 4], "symmetric": True}, "shape_mismatch", ["square"]),
        (COO | {"shape": [2**31, 3]}, "too_large", ["rows"]),
        (COO | {"shape": [3, 2**64 - 1]}, "too_large", ["columns"]),
        (COO | {"shape": [3]}, "bad_request", ["shape"]),
        (COO | {"indptr": [0]}, "bad_request", ["dense"]),
        (COO | {"data": "absent"}, "not_present", ["absent"]),
        ({"dense": [1, 2]}, "shape_mismatch", ["2 axes"]),
        ({"dense": [[1, 2]], "shape": [2, 1]}, "shape_mismatch", ["shape"]),
        ({"dense": [[1, 2], [NAN, 0]]}, "invalid_value", ["(1, 0)"]),
        ({"dense": [[1, 2], [3, 1]], "symmetric": True}, "invalid_value", ["one triangle"]),
        ({}, "bad_request", ["dense"]),
    ],
)
def test_a_bad_matrix_is_refused_and_changes_nothing(session, body, code, phrases):
    before = session.put("matrices/A", dense=[[1]])["entry"]
    with refused(code, *phrases):
        session.put("matrices/A", **body)
    assert session.entry("A") == before


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_first_of_many_bad_indices_is_named(session, dtype):
    row = np.arange(20_000, dtype=dtype)
    row[12_345::7] = np.iinfo(dtype).min
    session.upload("row", row)
    with refused("invalid_value", "row[12345] is -"):
        session.put("matrices/A", shape=[20_000] * 2, row="row", col="row", data="row")


def test_rows_that_cannot_fit_are_refused_before_any_work(server):
    with server.session(memory_limit=10 << 20) as session, refused("out_of_memory") as caught:
        session.put("matrices/A", **COO | {"shape": [1 << 20, 3]})
    assert caught.value.body["stats"]["kernel_launches"] == 0


def test_the_widest_matrix_has_no_wrapped_index(session):
    most = 2**31 - 1
    body = {"shape": [3, most], "row": [2, 0, 2], "col": [most - 1, 0, most - 1], "data": [1, 2, 3]}
    assert details(session, **body)["entries"] == 2


@pytest.mark.parametrize(
    ("data", "code"), [([1, 2], "shape_mismatch"), ([1] * 6 + [NAN], "invalid_value")]
)
def test_a_failed_update_changes_nothing(session, data, code):
    before = session.put("matrices/A", **TRIDIAGONAL)["entry"]
    with refused(code):
        session.post("update-values", matrix="A", data=data)
    assert session.entry("A") == before
    assert as_dense(session).tolist() == AS_DENSE


def test_an_update_is_a_new_version_with_new_facts(session):
    before = session.put("matrices/A", **TRIDIAGONAL)["entry"]
    session.post("entries/A/retain")
    session.upload("data", np.arange(7.0))
    response = session.post("update-values", matrix="A", data="data")
    assert moved(response["stats"]) == 0
    assert response["entry"]["version"] > before["version"]
    assert response["entry"]["holds"] == 2
    assert not response["entry"]["details"]["symmetric"]


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_after_a_file_updates_go_by_row_then_column(session, rng, form):
    row, col, data = scrambled(rng, (30, 20), 400)
    given = sp.coo_array((data, (row, col)), shape=(30, 20))
    file = io.BytesIO()
    sp.save_npz(file, given.asformat(form))
    session.request("PUT", "matrices/A/file", file.getvalue()).ok()
    np.testing.assert_array_equal(as_dense(session), given.toarray())
    canonical = given.tocsr()
    canonical.data = np.arange(canonical.nnz) + 1.0
    session.post("update-values", matrix="A", data=canonical.data)
    np.testing.assert_array_equal(as_dense(session), canonical.toarray())


def test_after_a_symmetric_file_updates_give_both_triangles(session):
    text = b"%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n2 1 3\n1 1 4\n"
    session.request("PUT", "matrices/A/file", text).ok()
    session.post("update-values", matrix="A", data=[1, 2, 3])
    assert as_dense(session).tolist() == [[1, 2], [3, 0]]


def test_matvec_checks_its_operands(session):
    session.put("matrices/A", **TRIDIAGONAL)
    session.upload("v", [1.0, 2, 3])
    for x in ([1, 2], 1, [[[1], [2], [3]]]):
        with refused("shape_mismatch", "3 columns"):
            session.post("matvec", matrix="A", x=x)
    with refused("invalid_value", "matrix"):
        session.post("matvec", matrix="v", x="v")


def test_matvec_may_write_its_operand_or_a_view(session):
    session.put("matrices/A", **TRIDIAGONAL)
    session.upload("x", np.array([[1, 9], [2, 9], [4, 9]], np.float32))
    session.put("views/first", of="x", window=":,0")
    session.post("matvec", matrix="A", x="first", out="first")
    assert session.download("x").tolist() == [[0, 9], [-1, 9], [6, 9]]


def test_products_and_updates_are_steps_of_a_run(session):
    session.put("matrices/A", **TRIDIAGONAL)
    session.upload("x", [1.0, 2, 4])
    session.upload("data", np.array(TRIDIAGONAL["data"], float))
    steps = [
        {"op": "matvec", "matrix": "A", "x": "x", "out": "x"},
        {"op": "combine", "terms": [{"array": "data", "scale": 2}], "out": "data"},
        {"op": "update-values", "matrix": "A", "data": "data"},
    ]
    assert moved(session.post("run", steps=steps, repeat=3)["stats"]) == 0
    expected = 8 * np.linalg.matrix_power(AS_DENSE, 3) @ [1, 2, 4]
    np.testing.assert_array_equal(session.download("x"), expected)
