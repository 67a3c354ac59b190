"""Npy, npz, Matrix Market and compression. Columns of text are in test_text_tables.py."""

import gzip
import io
import json
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from checks import refused
from samples import laplacian, market, npy_header, written
from wire import zstd

from harness import Problem, npy

BANNER = "%%MatrixMarket matrix coordinate real general\n"


def send(session, route, file, **headers):
    file = file.encode() if isinstance(file, str) else file
    return session.request("PUT", f"{route}/a/file", file, headers).ok().json["entry"]


def as_array(session, file, **headers):
    send(session, "arrays", file, **headers)
    return session.download("a")


def as_matrix(session, file, **headers):
    session.upload("identity", np.eye(send(session, "matrices", file, **headers)["shape"][1]))
    session.post("matvec", matrix="a", x="identity", out="dense")
    return session.download("dense")


both_ways = pytest.mark.parametrize("read", [as_array, as_matrix])


@both_ways
def test_fortran_order_is_honoured(session, read):
    assert read(session, npy(np.array([[1, 2], [3, 4]]).T)).tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_numeric_npy_type_is_read_exactly(session, rng, version):
    kept = {"f8": "f8", "f4": "f4", "f2": "f4", "i8": "i8", "u8": "i8", "u4": "i8"}
    for code in [*kept, "i4", "u2", "i2", "u1", "i1", "b1"]:
        for byte_order in "<>":
            bits = rng.integers(0, 256, 9000 * int(code[1]), np.uint8)
            values = (bits % 2 if code == "b1" else bits).view(byte_order + code).reshape(3, -1)
            values = (values // 2).astype(values.dtype) if code == "u8" else values
            file = written(np.lib.format.write_array, values, version)
            with np.errstate(invalid="ignore"):
                expected = values.astype(kept.get(code, "i4"))
            np.testing.assert_array_equal(as_array(session, file), expected, strict=True)


@pytest.mark.parametrize(
    ("file", "code", "phrase"),
    [
        (npy(np.array([[1j]])), "unsupported", "complex"),
        (npy(np.array([[{}]])), "unsupported", "pickled"),
        (npy(np.zeros(2, "f8,f8")), "unsupported", "structured"),
        (npy(np.array(["1"])), "unsupported", "text"),
        (npy(np.zeros(2, "M8[s]")), "unsupported", "astype"),
        (npy(np.array([[2**63]], np.uint64)), "invalid_value", "outside the range"),
        (npy(np.eye(2))[:-1], "bad_file", "1 bytes short"),
        (npy(np.eye(2)) * 2, "bad_file", "more bytes follow"),
        (npy(np.eye(2)).replace(b"shape", b"shope"), "bad_file", "at byte"),
        (gzip.compress(npy(np.eye(2)), mtime=0)[:-8] + bytes(8), "bad_file", "damaged"),
        (gzip.compress(npy(np.eye(2)), mtime=0)[:-3], "bad_file", "ends early"),
        (zstd(npy(np.eye(2)))[:-3], "bad_file", "ends early"),
        (zstd(zstd(b"1")), "bad_file", "twice"),
        (b"BZh91AY&SY", "unsupported", "bzip2"),
        (np.eye(2).tobytes(), "bad_file", "format=raw"),
        (written(np.savez, x=[1]), "bad_file", "group"),
        (b"", "bad_file", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("route", ["arrays", "matrices"])
def test_a_bad_file_is_refused_and_changes_nothing(session, route, file, code, phrase):
    before = send(session, route, npy(np.eye(3)))
    with refused(code, phrase):
        send(session, route, file)
    assert session.entry("a") == before


@both_ways
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipy_npz_in_every_form(session, rng, read, form):
    dense = rng.normal(size=(6, 9)) * (rng.random((6, 9)) < 0.4)
    for compressed, index, dtype in [(True, np.int32, "f8"), (False, np.int64, "f4")]:
        matrix = sp.coo_array(dense.astype(dtype))
        matrix = matrix.tobsr((2, 3)) if form == "bsr" else matrix.asformat(form)
        members = dict(np.load(io.BytesIO(written(sp.save_npz, matrix))))
        for name in members.keys() & {"indptr", "indices", "row", "col", "coords", "offsets"}:
            members[name] = members[name].astype(index)
        save = np.savez_compressed if compressed else np.savez
        for ordered in (members, dict(reversed(members.items()))):
            np.testing.assert_array_equal(read(session, written(save, **ordered)), matrix.toarray())


@both_ways
@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"data": np.array([{}, {}])}, "unsupported"),
        ({"data": [1j, 2]}, "unsupported"),
        ({"format": "lil"}, "unsupported"),
        ({"indices": [0, 2]}, "invalid_value"),
        ({"indices": [0, -1]}, "invalid_value"),
        ({"indices": [0, 2**32]}, "invalid_value"),
        ({"indices": [0.0, 1.0]}, "bad_file"),
        ({"indices": [0]}, "bad_file"),
        ({"indptr": [0, 3, 2]}, "invalid_value"),
        ({"shape": [10**12, 2]}, "too_large"),
    ],
)
def test_a_scipy_npz_must_agree_with_itself(session, read, change, code):
    sound = {"format": "csr", "shape": [2, 2], "data": [1, 2], "indices": [0, 1]}
    with refused(code):
        read(session, written(np.savez, **sound | {"indptr": [0, 1, 2]} | change))


class Pipe(io.BytesIO):
    """Makes a zip writer put each member's size after its data."""

    def seek(self, *_):
        raise OSError


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_npz_that_was_written_to_a_pipe(session, method):
    with zipfile.ZipFile(pipe := Pipe(), "w", method) as archive:
        archive.writestr("x.npy", npy([1.5, 2]))
        archive.writestr("y.npy", npy(np.zeros(0)))
    assert send(session, "groups", pipe.getvalue())["members"] == ["a.x", "a.y"]
    assert session.download("a.x").tolist() == [1.5, 2]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_no_damage_to_an_npz_changes_its_values(session, save):
    file = written(save, x=[1.5, 2.5])
    for at in range(len(file)):
        with pytest.raises(Problem):
            send(session, "groups", file[:at])
        try:
            send(session, "groups", file[:at] + bytes([file[at] ^ 4]) + file[at + 1 :])
        except Problem as problem:
            assert problem.status < 500
        else:
            assert session.download("a.x").tolist() == [1.5, 2.5]


@both_ways
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("form", [np.asarray, sp.coo_array])
@pytest.mark.parametrize("dtype", [float, int])
def test_matrix_market_as_scipy_writes_it(session, rng, read, symmetry, form, dtype):
    half = (1e3 * rng.normal(size=(7, 7)) * (rng.random((7, 7)) < 0.4)).astype(dtype)
    dense = {"general": half[:5], "symmetric": half + half.T, "skew-symmetric": half - half.T}
    file = market(form(dense[symmetry]), symmetry=symmetry)
    np.testing.assert_array_equal(read(session, file), dense[symmetry])


@pytest.mark.parametrize(
    "file",
    [market(sp.coo_array([[1], [0], [3]])), written(sp.save_npz, sp.csr_array([[1], [0], [3]]))],
    ids=["market", "npz"],
)
def test_a_sparse_column_is_a_vector(session, file):
    assert as_array(session, file).tolist() == [1, 0, 3]


@both_ways
@pytest.mark.parametrize("word", ["3.0D+01", "3.0+001", "+30", "30.", ".3e2", "300.0-001", "3d1"])
def test_spellings_of_a_number(session, read, word):
    assert read(session, f"{BANNER}1 2 1\n1 2 {word}").tolist() == [[0, 30]]


@both_ways
@pytest.mark.parametrize("sides", [["2 1 1.5"], ["1 2 1.5"], ["1 2 1.5", "2 1 1.5"]])
def test_a_symmetric_entry_counts_once(session, read, sides):
    lines = [BANNER.replace("general", "symmetric"), f"2 2 {len(sides) + 1}", "1 1 4", *sides]
    assert read(session, "\n".join(lines)).tolist() == [[4, 1.5], [1.5, 0]]


@both_ways
@pytest.mark.parametrize(
    ("entries", "line", "phrase"),
    [
        ("1 1 1\n", 3, "1 of the 2"),
        ("1 1 1\n2 2 1\n\n2 1 1\n", 6, "more entries"),
        ("1 1 1\n2 2 1 x\n", 4, '"x" follows'),
        ("1 1 1.5x\n2 2 1\n", 3, "not a number"),
        ("1 1 1e999\n2 2 1\n", 3, "too large"),
        ("1 1 1,5\n2 2 1\n", 3, "decimal point"),
        ("1 1.5\n2 2 1\n", 3, "column"),
        ("0 0 1\n1 1 1\n", 3, "counts from 1"),
        ("1 1 1\n3 1 1\n", 4, "from 1 to 2"),
    ],
)
def test_a_bad_entry_is_named_by_its_line(session, read, entries, line, phrase):
    with refused("bad_file", f"line {line}", phrase) as caught:
        read(session, f"{BANNER}2 2 2\n{entries}")
    assert caught.value.body["line"] == line


@both_ways
def test_a_banner_must_be_true_and_come_first(session, read):
    with refused("unsupported", "complex"):
        read(session, market(sp.coo_array([[1 + 1j]])))
    with refused("bad_file", "against the symmetry"):
        read(session, BANNER.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 5\n")
    for before in ["% made by hand\n", "\x1b[31m", "> "]:
        with refused("bad_file", "banner"):
            read(session, f"{before}{BANNER}2 2 2\n1 1 1\n2 2 1\n")


def test_a_table_is_a_matrix_only_if_it_is_square(session):
    assert as_matrix(session, "1 0\n2.5 3\n").tolist() == [[1, 0], [2.5, 3]]
    with refused("bad_file", "not square"):
        as_matrix(session, "1 1 4.0\n2 2 3.0\n")


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_file_of_many_blocks_keeps_its_bits_and_its_line_numbers(session, rng, line_end):
    dense = rng.normal(size=(400, 300)) * 10.0 ** rng.integers(-300, 300, (400, 300))
    lines = market(sp.coo_array(dense)).splitlines()
    np.testing.assert_array_equal(as_array(session, line_end.join(lines)), dense)
    lines[70_000] = lines[110_000] = b"1 1 one"
    with refused("bad_file", "line 70001:"):
        as_array(session, line_end.join(lines))


def in_two_members(data):
    return gzip.compress(data[:50]) + gzip.compress(data[50:])


@both_ways
@pytest.mark.parametrize(
    ("encoding", "pack"), [("gzip", gzip.compress), ("gzip", in_two_members), ("zstd", zstd)]
)
def test_a_compressed_file_needs_no_label(session, read, encoding, pack):
    matrix = laplacian(3)
    for file in [market(matrix), npy(matrix.toarray()), written(sp.save_npz, matrix)]:
        for headers in [{}, {"Content-Encoding": encoding}]:
            np.testing.assert_array_equal(read(session, pack(file), **headers), matrix.toarray())


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstd)])
def test_json_and_raw_bodies_may_be_compressed(session, encoding, pack):
    label = {"Content-Encoding": encoding}
    assert session.request("POST", "dot", pack(b'{"x":[2],"y":[3]}'), label).json["values"] == 6
    session.request(
        "PUT", "arrays/x/file", pack(np.ones(2).tobytes()), label, format="raw", shape=2
    ).ok()
    assert session.download("x").tolist() == [1, 1]
    with refused("unsupported", "gzip or zstd"):
        session.request("POST", "dot", b"{}", {"Content-Encoding": "br"}).ok()


def test_a_header_is_not_taken_at_its_word(session):
    with refused("bad_file", "short"):
        as_array(session, npy_header((1000, 1000)))


# Where the right result is not SciPy's.
REFUSED = {
    "fmm/overflow/overflow_value_gt_float128.mtx": "too large",
    "fmm/overflow/overflow_value_gt_float64.mtx": "too large",
    "fmm_python/long_double/longdouble_array.mtx": "too large",
    "fmm_python/long_double/longdouble_coordinate.mtx": "too large",
    "fmm_python/matrix_coordinate_real_general.mtx.bz2": "bzip2",
    "spellings/integer_field_with_floats.mtx": "declare the field `real`",
    "sprs/bad_files/too_many_elems_in_entry.mm": "follows the entry",
}
READ = {
    "fmm/vector_array.mtx": [101, 202, 0, 404],
    "fmm/vector_coordinate.mtx": [101, 202, 0, 404],
    "fmm/vector_coordinate_dupes.mtx": [101, 202, 0, 404],
    "fmm_python/misc/windows_newlines.mtx": np.eye(3),
}


def reference(folder, name, facts):
    """The file's dense values, or a phrase of its refusal."""
    recommended = facts.get("recommended")
    if name in REFUSED or name in READ:
        return (REFUSED | READ)[name]
    if isinstance(recommended, dict):
        return recommended["dense"]
    if recommended or facts["rejected"]:
        return ""
    if "complex" in facts["dtype"]:
        return "complex"
    matrix = (sp.load_npz if name.endswith(".npz") else scipy.io.mmread)(folder / name)
    dense = matrix.toarray() if sp.issparse(matrix) else matrix
    assert dense.astype(float).sum() == pytest.approx(float(facts["sum"]), nan_ok=True)
    return dense


@both_ways
def test_the_files_of_other_libraries(session, shared, read):
    folder = shared / "data/matrix-market"
    for name, facts in json.loads((folder / "expected.json").read_text()).items():
        expected, file = reference(folder, name, facts), (folder / name).read_bytes()
        if isinstance(expected, str):
            with pytest.raises(Problem) as caught:
                read(session, file)
            assert caught.value.status < 500 and expected in caught.value.detail, name
        else:
            values = read(session, file)
            expected = np.asarray(expected, values.dtype)
            np.testing.assert_array_equal(values.squeeze(), expected.squeeze(), name)
