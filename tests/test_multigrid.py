"""The preconditioners `amg` and `fsai`. Every answer is checked against its matrix here."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from checks import refused
from scipy.sparse.linalg import spsolve

from bench import problems


def solve(session, a, b, preconditioner="amg", **options):
    session.upload("b", b)
    result = session.post(
        "solve", matrix="A", b="b", out="x", preconditioner=preconditioner, **options
    )
    x = session.download("x")
    size = abs(b).max()
    assert np.linalg.norm((b - a @ x) / size) <= 1.01e-8 * np.linalg.norm(b / size)
    assert preconditioner in ("auto", result["preconditioner"])
    return result["iterations"], x


def iterations(session, a, preconditioner="amg", **options):
    session.upload_matrix("A", a)
    b = a @ np.random.default_rng(0).standard_normal(a.shape[0])
    return solve(session, a, b, preconditioner, **options)[0]


def cache(session):
    (row,) = [row for row in session.entry("A")["caches"] if row["kind"] == "amg"]
    return row


def csr_bytes(a):
    return 12 * a.nnz + 4 * a.shape[0]


def plate(edge=40):
    return problems.poisson(edge, axes=2)


def floating(a):
    """With Neumann conditions all round."""
    return (a - sp.diags_array(a.sum(axis=1))).tocsr()


def scaled(a, decades):
    scale = sp.diags_array(10 ** np.random.default_rng(2).uniform(-decades, decades, a.shape[0]))
    a = scale @ a @ scale
    return ((a + a.T) / 2).tocsr()


def islands():
    """Components of many sizes: some vanish on coarse levels, and some are one empty row."""
    paths = [floating(problems.line(n, -1, 2)) for n in (2, 3, 5, 17, 200)]
    return sp.block_diag(
        [floating(plate(30)), *paths * 3, sp.csr_array((4, 4)), floating(plate(9))], "csr"
    )


def with_hub(a, weight):
    nodes = a.shape[0]
    pairs = np.column_stack([np.arange(1, nodes), np.zeros(nodes - 1, int)])
    return a + problems.laplacian(pairs, np.full(nodes - 1, weight), nodes)


def with_dense_column(a):
    rows = np.arange(1, a.shape[0])
    return a + sp.csr_array((np.full(rows.size, -0.1), (rows, 0 * rows)), a.shape)


def random_graph(nodes, links, skew):
    """Its coarse levels fill in. With skew, a few nodes have most of the links."""
    rng = np.random.default_rng(3)
    ends = (nodes * rng.random(nodes * links) ** skew).astype(int)
    pairs = np.column_stack([np.repeat(np.arange(nodes), links), ends])
    return problems.laplacian(pairs, np.ones(len(pairs)), nodes) + 1e-3 * sp.eye_array(nodes)


def wind(peclet, edge=40):
    upwind = problems.line(edge, 0, peclet, -peclet)
    return plate(edge) + sp.kronsum(upwind, 0.5 * upwind, "csr")


def full(rows):
    links = np.random.default_rng(4).random((rows, rows))
    return sp.csr_array(floating(sp.csr_array(-links - links.T)) + sp.eye_array(rows))


# Each has the most iterations that multigrid may take.
SYSTEMS = {
    "poisson2d": (plate, 12),
    "poisson3d": (lambda: problems.poisson(14), 12),
    "anisotropic": (lambda: problems.anisotropic(40), 11),
    "reservoir": (lambda: problems.reservoir(13), 14),
    "slivers": (lambda: problems.tetrahedra(9), 13),
    "elasticity": (lambda: problems.elasticity(7), 25),
    "network": (lambda: problems.network(40), 15),
    "rotated": (lambda: problems.rotated(35), 18),
    "negative definite": (lambda: -plate(), 12),
    "huge entries": (lambda: 1e120 * problems.reservoir(10), 14),
    "tiny entries": (lambda: 1e-120 * problems.reservoir(10), 14),
    "neumann": (lambda: floating(plate()), 13),
    "islands": (islands, 14),
    "one dense row": (lambda: with_hub(plate(), 1e-3), 14),
    "star": (lambda: with_hub(1e-3 * sp.eye_array(900), 1.0), 8),
    "power law": (lambda: random_graph(1200, 2, skew=4), 25),
    "expander": (lambda: random_graph(1200, 5, skew=1), 15),
    "diagonal": (lambda: sp.diags_array(np.logspace(-10, 10, 900)), 4),
    "positive neighbours": (lambda: problems.line(900, 1 / 6, 2 / 3), 12),
    "one row": (lambda: sp.csr_array([[3.0]]), 2),
    "singular pair": (lambda: sp.csr_array([[1.0, -1], [-1, 1]]), 2),
    "full": (lambda: full(150), 12),
    "badly scaled": (lambda: scaled(plate(25), 10), 250),
    "light wind": (lambda: wind(0.3), 12),
    "strong wind": (lambda: wind(30), 25),
    "indefinite": (lambda: plate(25) - 0.05 * sp.eye_array(625), 100),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_multigrid_needs_few_iterations(session, name):
    make, most = SYSTEMS[name]
    a = sp.csr_array(make())
    assert iterations(session, a) <= most
    assert cache(session)["bytes"] <= 6 * csr_bytes(a) + (3 << 20)


@pytest.mark.parametrize(
    "name",
    ["anisotropic", "slivers", "elasticity", "negative definite", "islands", "strong wind"],
)
def test_fsai_beats_jacobi(session, name):
    a = sp.csr_array(SYSTEMS[name][0]())
    assert iterations(session, a, "fsai") <= 0.75 * iterations(session, a, "jacobi")


@pytest.mark.parametrize(
    "name", ["one dense row", "diagonal", "one row", "singular pair", "full", "badly scaled"]
)
def test_fsai_copes(session, name):
    iterations(session, sp.csr_array(SYSTEMS[name][0]()), "fsai")


def test_iterations_do_not_grow_with_the_grid(session, emulated):
    assert iterations(session, plate(70 if emulated else 400)) <= iterations(session, plate()) + 2
    levels = cache(session)["details"]["levels"]
    assert (levels[0]["rows"], levels[0]["entries"]) == (1600, plate().nnz)
    assert levels[-1]["smoother"] == "inverse"


def test_a_long_chain_keeps_its_accuracy(session, emulated):
    """Its condition number is far past what f32 resolves."""
    a = problems.line(3000 if emulated else 200_000, -1, 2)
    assert iterations(session, a) <= 15


def test_long_coarse_rows_are_whole(session, emulated):
    """Wells that tie distant cells together give a few coarse rows far longer than the rest."""
    rng, a = np.random.default_rng(5), problems.poisson(15 if emulated else 40)
    pairs = np.column_stack([np.repeat([7, 1234], 110), rng.choice(a.shape[0], 220)])
    assert iterations(session, a + problems.laplacian(pairs, np.ones(220), a.shape[0])) <= 14
    assert cache(session)["details"]["levels"][-1]["smoother"] == "inverse"


def test_coarsening_stops_before_it_fills_memory(session, emulated):
    a = sp.csr_array(random_graph(4000 if emulated else 40_000, 6, skew=2))
    assert iterations(session, a) <= 30
    assert cache(session)["bytes"] <= 6 * csr_bytes(a) + (3 << 20)


@pytest.mark.parametrize("preconditioner", ["amg", "fsai"])
def test_penalty_rows_fix_their_values(session, preconditioner):
    a, b = plate(30).tolil(), np.zeros(900)
    for i in [*range(30), *range(870, 900)]:
        a[i, i], b[i] = 1e30, 1e30 * (1 + i % 7)
    a = a.tocsr()
    session.upload_matrix("A", a)
    _, x = solve(session, a, b, preconditioner)
    np.testing.assert_allclose(x, spsolve(a, b), atol=1e-5)


def test_a_dense_column_is_served_or_refused(session):
    a = sp.csr_array(with_dense_column(plate(100) + sp.eye_array(10_000)))
    assert iterations(session, a) <= 15
    with refused("unsupported", "column"):
        iterations(session, a, "fsai")


@pytest.mark.parametrize("preconditioner", ["amg", "fsai"])
@pytest.mark.parametrize(
    ("dense", "phrase"),
    [
        ([[1, 0], [0, -1]], "one sign"),
        ([[2, 1], [1, 0]], "without zeros"),
        ([[1e-40, 0], [0, 1e40]], "too wide"),
        ([[1e-9, 1], [1, 1e-9]], "far from definite"),
    ],
)
def test_unfit_matrices_are_refused_and_left_to_auto(session, preconditioner, dense, phrase):
    a = sp.csr_array(np.array(dense, float))
    with refused("unsupported", phrase, "auto"):
        iterations(session, a, preconditioner)
    iterations(session, a, "auto")


def test_an_inconsistent_system_is_named(session):
    session.upload_matrix("A", floating(plate()))
    with refused("not_converged") as caught:
        session.post("solve", matrix="A", b=np.arange(1600.0), preconditioner="amg")
    assert caught.value.body["reason"] == "inconsistent"


@pytest.mark.parametrize("name", ["slivers", "elasticity"])
def test_set_up_and_solves_repeat_bit_for_bit(session, rng, name):
    a = SYSTEMS[name][0]()
    b, answers = rng.standard_normal(a.shape[0]), set()
    for _ in range(2):
        session.upload_matrix("A", a)
        session.post("prepare", matrix="A", preconditioner="amg")
        answers |= {solve(session, a, b, "auto")[1].tobytes() for _ in range(2)}
    assert len(answers) == 1


@pytest.mark.parametrize("preconditioner", ["amg", "fsai"])
@pytest.mark.parametrize("columns", [3, 19])
def test_many_right_hand_sides(session, rng, preconditioner, columns):
    a = problems.reservoir(10)
    b = rng.standard_normal((1000, columns))
    session.upload_matrix("A", a)
    alone, _ = solve(session, a, b[:, 0], preconditioner)
    together, x = solve(session, a, b, preconditioner)
    assert together <= 1.1 * alone + 2
    np.testing.assert_allclose(x, spsolve(a, b), atol=1e-6 * abs(x).max())


def test_a_matrix_large_enough_for_every_layout(session, rng):
    a = problems.poisson(185, axes=2)
    session.upload_matrix("A", a)
    assert solve(session, a, rng.standard_normal((a.shape[0], 2)))[0] <= 12


EDGE = 45
WAVE = np.sin(np.arange(EDGE) / 7)[:, None] * np.ones(EDGE)
CHANGES = {
    "a multiple": lambda: -1e30 * plate(EDGE),
    "slightly": lambda: problems.diffusion(1 + 0.1 * WAVE),
    "moderately": lambda: problems.diffusion(1 + 0.7 * WAVE),
    "a mass term": lambda: plate(EDGE) + sp.eye_array(EDGE**2),
    "a jump": lambda: problems.diffusion(np.where(WAVE * WAVE.T > 0.5, 1e6, 1.0)),
    "a direction": lambda: problems.anisotropic(EDGE),
    "a wind": lambda: wind(0.1, EDGE),
    "to singular": lambda: floating(plate(EDGE)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_refreshed_hierarchy_is_as_good_as_a_new_one(session, rng, change):
    """There and back again."""
    pair = [plate(EDGE), sp.csr_array(CHANGES[change]()).sorted_indices()]
    fresh = [iterations(session, a) for a in reversed(pair)]
    for a, most in zip(reversed(pair), fresh, strict=True):
        session.post("update-values", matrix="A", data=a.data)
        assert solve(session, a, a @ rng.standard_normal(EDGE**2))[0] <= most + 3


def test_small_changes_add_up(session, rng):
    fresh = iterations(session, plate(EDGE))
    for step in range(1, 13):
        a = problems.diffusion(np.ones((EDGE, EDGE)), (1, 0.8**step))
        session.post("update-values", matrix="A", data=a.data)
        assert solve(session, a, a @ rng.standard_normal(EDGE**2))[0] <= fresh + 5


def test_set_up_and_a_solve_fit_in_five_times_the_matrix(server, emulated):
    if emulated:
        pytest.skip("the ratio holds for large matrices")
    a = problems.poisson(64)
    with server.session(memory_limit=5 * csr_bytes(a)) as session:
        assert iterations(session, a) <= 12


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("1138_bus", 15),
        ("bcspwr10_laplacian", 15),
        ("bcsstk14", 35),
        ("bcsstk18", 200),
        ("orsirr_1", 30),
        ("G2_circuit", 16),
    ],
)
def test_real_matrices(session, shared, emulated, name, most):
    a = sp.csr_array(scipy.io.mmread(shared / f"data/matrices/{name}.mtx.gz"))
    if emulated and a.shape[0] > 10_000:
        pytest.skip("too large to emulate")
    assert iterations(session, a) <= most
