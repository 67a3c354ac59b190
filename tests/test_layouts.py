"""Every layout, and every way of sharing rows out, gives SciPy's product."""

import itertools

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from checks import refused


def banded(shape, offsets, rng=None):
    a = sp.diags_array([1.5 + abs(k) % 3 for k in offsets], offsets=offsets, shape=shape).tocsr()
    if rng:
        a.data = rng.normal(size=a.nnz)
    return a


def symmetrised(a):
    return (a + a.T).tocsr()


def with_lengths(rng, lengths, cols, reach=None):
    """Rows of about these lengths, with columns anywhere or within `reach` of the diagonal."""
    row = np.repeat(np.arange(len(lengths)), lengths)
    col = rng.integers(0, cols, row.size)
    if reach is not None:
        col = (row + rng.integers(0, np.broadcast_to(reach, len(lengths))[row])) % cols
    return sp.csr_array((rng.normal(size=row.size), (row, col)), shape=(len(lengths), cols))


def uneven(rng, rows, mean, long_lengths):
    lengths = rng.integers(0, 2 * mean + 1, rows)
    places = [0, 1, 31, 32, rows // 2, rows // 2 + 1, rows // 2 + 5, rows - 1]
    lengths[places] = long_lengths
    return with_lengths(rng, lengths, 70_001)


def mesh_like(rng, far_rows=0):
    rows = 33_001
    reach = np.where(np.arange(rows) < far_rows, 150_000, 3000)
    return with_lengths(rng, rng.integers(0, 10, rows), 150_000, reach)


def whole_weights(a):
    a.data = np.ceil(a.data * 4)
    return a


def shuffled_grid(rng, edge, side=1):
    n = edge * edge
    order = rng.permutation(n)
    grid = banded((n, n), [-edge, -1, 0, 1, edge])[order][:, order]
    a = sp.kron(grid, np.ones((side, side)), "csr")
    a.data = rng.normal(size=a.nnz)
    return a


def with_runs(rng, rows, cols, long_lengths, gap=False):
    """Short, scattered rows, and long ones that each have consecutive columns."""
    a = with_lengths(rng, rng.integers(0, 9, rows), cols).tolil()
    for i, length in zip(rng.permutation(rows), long_lengths, strict=False):
        first = rng.integers(cols - length)
        columns = np.arange(first, first + length)
        columns[-1] += gap and length == max(long_lengths)
        a.rows[i], a.data[i] = columns.tolist(), rng.normal(size=length).tolist()
    return a.tocsr()


STAR = [-37, -1, 0, 1, 37]
LONG = [129, 300, 2049, 30_000, 9000, 50_000, 5000, 200]
# Each has its layout on a GPU and on the CPU.
CASES = {
    "constant": (lambda _: banded((1369, 1369), STAR), "stencil", "stencil"),
    "constant, wide": (lambda _: banded((20_001, 20_500), range(-4, 9)), "stencil", "stencil"),
    "constant, periodic": (
        lambda _: sp.kronsum(*[banded((71, 71), [-70, -1, 0, 1, 70])] * 2, "csr"),
        "stencil",
        "stencil",
    ),
    "variable": (lambda rng: banded((20_001, 20_001), STAR, rng), "diagonals", "diagonals"),
    "variable, tall": (lambda rng: banded((1400, 1300), STAR, rng), "diagonals", "diagonals"),
    "symmetric": (
        lambda rng: symmetrised(banded((1369, 1369), STAR, rng)),
        "symmetric-diagonals",
        "symmetric-diagonals",
    ),
    "many diagonals": (
        lambda rng: banded((999, 999), range(-40, 41), rng),
        "csr",
        "diagonals",
    ),
    "mesh": (mesh_like, "sliced", "csr"),
    "mesh with far columns": (lambda rng: mesh_like(rng, 1000), "sliced", "csr"),
    "graph": (lambda rng: whole_weights(mesh_like(rng)), "sliced", "csr"),
    "short uneven rows": (lambda rng: uneven(rng, 40_003, 1, LONG), "csr", "csr"),
    "uneven rows": (lambda rng: uneven(rng, 3001, 20, LONG), "csr", "csr"),
    "few long rows": (lambda rng: with_lengths(rng, [3000] * 9, 5000), "csr", "csr"),
    "dense": (lambda rng: sp.csr_array(rng.normal(size=(140, 300))), "csr", "csr"),
    "triangular": (lambda rng: sp.csr_array(np.triu(rng.normal(size=(333, 333)))), "csr", "csr"),
    "long runs": (lambda rng: with_runs(rng, 2001, 70_001, LONG), "csr", "csr"),
    "long runs and a gap": (lambda rng: with_runs(rng, 2001, 70_001, LONG, True), "csr", "csr"),
}


def check_product(session, rng, a, vectors=()):
    x = rng.normal(size=(a.shape[1], *vectors))
    session.upload("x", x)
    session.post("matvec", matrix="A", x="x", out="y")
    error = np.abs(session.download("y") - a @ x)
    assert (error <= 1e-14 * (abs(a) @ abs(x))).all()


def update(session, a):
    session.upload("data", a.data)
    return session.post("update-values", matrix="A", data="data")["entry"]["details"]


@pytest.mark.parametrize("case", CASES)
def test_each_layout_multiplies_and_takes_new_values(server, session, rng, case):
    make, on_gpu, on_cpu = CASES[case]
    a = make(rng)
    found = session.upload_matrix("A", a)["entry"]["details"]
    assert found["layout"] == (on_cpu if server.device == "cpu" else on_gpu)
    for vectors in [(), (4,), (7,), (20,)] if a.nnz < 100_000 else [(), (2,), (8,)]:
        check_product(session, rng, a, vectors)
    a.data = rng.normal(size=a.nnz)
    update(session, a)
    check_product(session, rng, a)


def test_more_giant_rows_than_a_block_has_threads(session, rng, emulated):
    if emulated:
        pytest.skip("too large for the emulator")
    a = with_lengths(rng, rng.integers(8500, 10_000, 600), 10**6)
    session.upload_matrix("A", a)
    check_product(session, rng, a)


def test_new_values_get_the_smallest_of_the_diagonal_layouts(session, rng):
    constant, variable = banded((1369, 1369), STAR), banded((1369, 1369), STAR, rng)
    session.upload_matrix("A", variable)
    sizes = []
    for a in (variable, symmetrised(variable), constant):
        a.sort_indices()
        sizes.append(update(session, a)["layout_bytes"])
        check_product(session, rng, a)
    assert sizes == sorted(set(sizes), reverse=True)


@pytest.mark.parametrize(("kinds", "layout"), [(256, "stencil"), (257, "symmetric-diagonals")])
def test_a_stencil_holds_256_kinds_of_row(session, rng, kinds, layout):
    values = np.ones(30_000)
    values[rng.choice(values.size, kinds, replace=False)] = np.arange(1, kinds + 1)
    a = sp.diags_array(values).tocsr()
    assert session.upload_matrix("A", a)["entry"]["details"]["layout"] == layout
    check_product(session, rng, a)


@pytest.mark.parametrize("count", [33, 128, 129])
def test_the_most_diagonals(server, session, rng, emulated, count):
    rows = 999 if server.device == "cpu" else 2048 * (count - 7)
    if emulated and count > 33:
        pytest.skip("too large for the emulator")
    a = banded((rows, rows), range(-20, count - 20), rng)
    layout = session.upload_matrix("A", a)["entry"]["details"]["layout"]
    assert (layout == "diagonals") == (count <= 128)
    check_product(session, rng, a)


@pytest.mark.parametrize("case", ["constant", "symmetric", "mesh"])
@pytest.mark.parametrize("vectors", [(), (4,)])
def test_a_nan_reaches_only_the_rows_that_read_it(session, rng, case, vectors):
    a = CASES[case][0](rng).tolil()
    a[36, 37] = a[37, 36] = 0
    a = a.tocsr()
    x = np.ones((a.shape[1], *vectors))
    x[[0, 37]] = np.nan
    session.upload_matrix("A", a)
    session.upload("x", x)
    session.post("matvec", matrix="A", x="x", out="y")
    np.testing.assert_array_equal(np.isnan(session.download("y")), np.isnan(a @ x))


@pytest.mark.parametrize(("edge", "side"), [(257, 1), (182, 2)])
def test_renumbering_is_invisible(session, rng, edge, side):
    a = shuffled_grid(rng, edge, side)
    found = session.upload_matrix("A", a)["entry"]["details"]
    assert found["reordered"]
    assert found["block_size"] == side
    check_product(session, rng, a)
    a.sort_indices()
    a.data = rng.normal(size=a.nnz)
    update(session, a)
    check_product(session, rng, a, (2,))
    a.data[a.indptr[777]] = np.nan
    session.upload("data", a.data)
    problem = session.request("POST", "update-values", {"matrix": "A", "data": "data"}).json
    assert (problem["row"], problem["column"]) == (777, a.indices[a.indptr[777]])


@pytest.mark.parametrize("side", [sp.tril, sp.triu])
@pytest.mark.parametrize("is_stored", [False, True])
def test_the_first_asymmetry_is_named_in_the_users_numbering(session, rng, side, is_stored):
    """The odd entries lie on one side of the diagonal, and may have no mirror image."""
    a = sp.csr_array(symmetrised(shuffled_grid(rng, 257)))
    places = a if is_stored else sp.random_array(a.shape, density=1e-7, rng=rng)
    odd = side(places, -1 if side is sp.tril else 1, "coo")
    odd.data = np.where(np.arange(odd.nnz) % (odd.nnz // 9) == 5, 3.0, 0)
    a = sp.csr_array(a + odd)
    assert session.upload_matrix("A", a)["entry"]["details"]["reordered"]
    session.upload("b", np.ones(a.shape[0]))
    row, column = min(np.transpose((a != a.T).multiply(a).nonzero()).tolist())
    with refused("not_symmetric", f"({row}, {column})"):
        session.post("solve", matrix="A", b="b", method="cg")


def test_the_same_matrix_gives_the_same_bits(session, rng):
    for a in (shuffled_grid(rng, 257), uneven(rng, 3001, 20, LONG)):
        session.upload("x", rng.normal(size=a.shape[1]))
        for name in "AB":
            session.upload_matrix(name, a)
            session.post("matvec", matrix=name, x="x", out=name + "x")
        np.testing.assert_array_equal(session.download("Ax"), session.download("Bx"))


def test_random_shapes_and_densities(session, rng):
    for rows, cols, mean in itertools.product([1, 31, 33, 600], [1, 64, 700], [0.3, 6, 90]):
        a = with_lengths(rng, rng.poisson(mean, rows), cols)
        session.upload_matrix("A", a)
        check_product(session, rng, a, [(), (1,), (7,), (16,)][rng.integers(4)])


@pytest.mark.parametrize("name", ["bcsstk16", "jnlbrng1", "sherman5", "bcspwr10"])
def test_real_matrices(session, rng, shared, name):
    (path,) = (shared / "data/matrices").glob(f"{name}.mtx*")
    session.request("PUT", "matrices/A/file", path.read_bytes()).ok()
    check_product(session, rng, sp.csr_array(scipy.io.mmread(path)))
