"""The methods and preconditioners, many right-hand sides, and what a solve moves and keeps."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from checks import eventually, moved, refused
from systems import (
    METHODS,
    PRECONDITIONERS,
    convection,
    diffusion,
    poisson,
    residuals,
    saddle_point,
    solve,
    tridiagonal,
)

from harness import from_npy, npy


def caches(session):
    return {cache["kind"]: cache for cache in session.entry("A")["caches"]}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("preconditioner", PRECONDITIONERS)
@pytest.mark.parametrize("columns", [(), (3,)])
def test_each_method_with_each_preconditioner(session, rng, method, preconditioner, columns):
    a, b = diffusion(25, rng, shift=0.5), rng.standard_normal((625, *columns))
    result = solve(session, a, b, method=method, preconditioner=preconditioner, history=True)
    assert (result["method"], result["preconditioner"]) == (method, preconditioner)
    for column in result.get("columns", [result]):
        assert 0 < column["iterations"] < 50
        assert len(column["history"]) == column["iterations"] + 1
        assert column["history"][0] == 1
        assert column["history"][-1] == pytest.approx(column["relative_residual"], rel=1e-3)


@pytest.mark.parametrize("side", [3, 33, 70, 100])
@pytest.mark.parametrize("preconditioner", ["none", "jacobi"])
def test_cg_takes_scipys_iterates(session, rng, side, preconditioner):
    """On a GPU these sizes run in one block, in several, and (if emulated) step by step."""
    a = diffusion(side, rng)
    b, x0 = rng.standard_normal((2, side * side))
    m = sp.diags_array(1 / a.diagonal()) if preconditioner == "jacobi" else None
    expected = sla.cg(a, b, x0.copy(), rtol=0, maxiter=7, M=m)[0]
    options = {"preconditioner": preconditioner, "max_iterations": 7, "allow_unconverged": True}
    result = solve(session, a, b, x0=x0, **options)
    assert result["status"] == "max_iterations"
    np.testing.assert_allclose(result["x"], expected, atol=1e-4 if side == 100 else 1e-10)


@pytest.mark.parametrize("kind", ["easy", "singular", "inconsistent", "indefinite", "tight"])
def test_single_precision_changes_no_ending(session, rng, emulated, kind):
    """Systems of this size start in f32 on a GPU."""
    n = 9000 if emulated else 400_000
    ring = np.arange(n)
    pairs = np.tile(ring, 3), np.concatenate([np.roll(ring, 1), *rng.permuted([ring] * 2, axis=1)])
    edges = sp.coo_array((rng.uniform(0.5, 2, 3 * n), pairs), shape=(n, n))
    edges = (edges + edges.T).tocsr()
    shift = {"easy": 1, "tight": 0.01, "indefinite": -0.01}.get(kind, 0)
    a = (sp.diags_array(edges.sum(axis=1) + shift) - edges).tocsr()
    b = a @ rng.standard_normal(n) + (kind in ("inconsistent", "indefinite"))
    session.upload_matrix("A", a)
    options = {"method": "cg", "preconditioner": "jacobi", "allow_unconverged": True}
    response = session.request(
        "POST",
        f"matrices/A/solve?{urlencode(options).lower()}&rtol={1e-14 if kind == 'tight' else 1e-8}",
        npy(b),
    ).ok()
    result = json.loads(response.headers["Residuum-Result"])
    assert result["status"] == (kind if kind.startswith("in") else "converged")
    true = residuals(a, b, from_npy(response.body))[0]
    assert result["relative_residual"] == pytest.approx(true, rel=0.05)


def test_whole_weights_on_a_mesh_start_in_single_precision_too(session, rng, emulated):
    """A GPU already holds such values as f32."""
    n = 33_000 if emulated else 500_000
    row = np.repeat(np.arange(n), 4)
    pairs = row, (row + rng.integers(1, 3000, row.size)) % n
    edges = sp.coo_array((rng.integers(1, 9, row.size) * 1.0, pairs), shape=(n, n))
    edges = (edges + edges.T).tocsr()
    a, b = (sp.diags_array(2 * edges.sum(axis=1)) - edges).tocsr(), rng.standard_normal(n)
    session.upload_matrix("A", a)
    x = from_npy(session.request("POST", "matrices/A/solve", npy(b)).ok().body)
    assert residuals(a, b, x)[0] <= 1e-8


@pytest.mark.parametrize("shape", ["dense row", "long rows", "uneven", "shuffled"])
def test_awkward_patterns(session, rng, emulated, shape):
    n = 70_000 if shape == "shuffled" else 3000
    rows = {
        "dense row": np.zeros(n, int),
        "long rows": rng.integers(0, n, 20 * n),
        "uneven": (n * rng.random(4 * n) ** 3).astype(int),
        "shuffled": rng.permutation(n),
    }[shape]
    columns = np.roll(rows, 1) if shape == "shuffled" else np.resize(rng.permutation(n), rows.size)
    edges = sp.coo_array((rng.random(rows.size), (rows, columns)), shape=(n, n))
    edges = (edges + edges.T).tocsr()
    a = (sp.diags_array(1 + 8 * edges.sum(axis=1)) - edges).tocsr()
    for b in [rng.standard_normal(n)] + [rng.standard_normal((n, 2))] * (not emulated):
        solve(session, a, b, x0=np.ones_like(b), preconditioner="jacobi")


@pytest.mark.parametrize("preconditioner", ["auto", *PRECONDITIONERS])
def test_a_convection_problem(session, rng, preconditioner):
    a, b = convection(24), rng.standard_normal(576)
    assert solve(session, a, b, preconditioner=preconditioner)["method"] == "bicgstab"


def test_gmres_restarts(session, rng):
    b = rng.standard_normal(200)
    a = tridiagonal(200) + 0.01 * sp.eye_array(200)
    assert solve(session, a, b, method="gmres", preconditioner="none")["iterations"] > 128


def test_gmres_follows_a_breakdown_of_bicgstab(session):
    rotation = np.roll(np.eye(7), 1, axis=0)
    with refused("not_converged", "broke down"):
        solve(session, rotation, np.eye(7)[0], method="bicgstab")
    assert solve(session, rotation, np.eye(7)[0])["method"] == "gmres"


@pytest.mark.parametrize("kind", ["saddle point", "helmholtz"])
def test_minres_follows_negative_curvature(session, rng, kind):
    a = saddle_point(10, rng) if kind == "saddle point" else poisson(10) - 0.7 * sp.eye_array(100)
    b = rng.standard_normal(a.shape[0])
    assert solve(session, a, b)["method"] == "minres"
    assert session.post("prepare", matrix="A")["method"] == "minres"
    solve(session, a, b, upload=False)


def test_block_jacobi_finds_the_blocks(session, rng):
    factors = rng.standard_normal((40, 3, 3))
    a = sp.block_diag(list(factors @ factors.transpose(0, 2, 1) + 0.01 * np.eye(3)), format="csr")
    assert solve(session, a, np.ones(120), preconditioner="block-jacobi")["iterations"] == 1
    assert caches(session)["block-jacobi"]["details"]["block_size"] == 3


def test_atol_ends_a_solve(session, rng):
    a, b = poisson(12), rng.standard_normal(144)
    x = solve(session, a, b, rtol=0, atol=1e-3, preconditioner="jacobi")["x"]
    assert 1e-5 < np.linalg.norm(b - a @ x) <= 1e-3


@pytest.mark.parametrize("columns", [(), (2,)])
def test_the_condition_estimate(session, rng, columns):
    a = diffusion(12, rng)
    result = solve(session, a, rng.standard_normal((144, *columns)), preconditioner="none")
    assert result["condition_estimate"] == pytest.approx(np.linalg.cond(a.toarray()), rel=0.02)


@pytest.mark.parametrize("count", [1, 2, 7, 16, 17, 35])
def test_many_right_hand_sides(session, rng, count):
    a = diffusion(9, rng, shift=0.5)
    b = rng.standard_normal((81, count)) * 10.0 ** rng.integers(-150, 150, count)
    b[:, count // 2] = 0
    result = solve(session, a, b, x0=0.1 * b, preconditioner="jacobi")
    figures = [column["relative_residual"] for column in result["columns"]]
    np.testing.assert_allclose(figures, residuals(a, b, result["x"])[0], rtol=1e-3)
    assert result["columns"][count // 2]["iterations"] == 0
    assert result["iterations"] == max(column["iterations"] for column in result["columns"])


@pytest.mark.parametrize("method", ["auto", "cg", "minres"])
def test_each_column_ends_in_its_own_way(session, rng, method):
    path = tridiagonal(30).tolil()
    path[0, 0] = path[-1, -1] = 1
    b = path @ rng.standard_normal((30, 3))
    b[:, 1] += 1
    result = solve(session, path.tocsr(), b, method=method, allow_unconverged=True)
    statuses = [column["status"] for column in result["columns"]]
    assert statuses == ["converged", "inconsistent", "converged"]
    assert result["status"] == "inconsistent"
    assert residuals(path, b, result["x"])[0][[0, 2]].max() <= 1e-8


@pytest.mark.parametrize("seed", range(12))
def test_random_systems_are_solved_or_honestly_refused(session, seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 40)
    left, right = (np.linalg.qr(rng.standard_normal((n, n)))[0] for _ in range(2))
    spectrum = 10 ** rng.uniform(-3, 0, n) * rng.choice([1, -1] if seed % 2 else [1], n)
    a = left * spectrum @ (right if seed % 3 == 0 else left).T
    a = a if seed % 3 == 0 else (a + a.T) / 2
    units = 10 ** rng.uniform(-2, 2, n)
    a = units[:, None] * units * a
    solve(session, a, a @ rng.standard_normal(n))
    for preconditioner in PRECONDITIONERS[:3]:
        options = {"preconditioner": preconditioner, "max_iterations": 60}
        solve(session, a, rng.standard_normal(n), allow_unconverged=True, rtol=1e-13, **options)


@pytest.mark.parametrize("order", "CF")
def test_npy_in_and_out(session, rng, order):
    a, b = poisson(6), np.asarray(rng.standard_normal((36, 2)), np.float32, order)
    session.upload_matrix("A", a)
    response = session.request("POST", "matrices/A/solve?method=minres&rtol=1e-12", npy(b)).ok()
    x, result = from_npy(response.body), json.loads(response.headers["Residuum-Result"])
    assert residuals(a, b.astype(float), x)[0].max() <= 1e-12
    assert (result["status"], result["method"], len(result["columns"])) == (
        "converged",
        "minres",
        2,
    )
    assert moved(response.stats) == b.nbytes + x.nbytes
    session.upload("x", x)
    again = session.request("POST", "matrices/A/solve", npy(b), x0="x", stop="residual").ok()
    assert json.loads(again.headers["Residuum-Result"])["iterations"] == 0
    with refused("not_converged"):
        session.request("POST", "matrices/A/solve", npy(b), max_iterations=1).ok()
    with refused("bad_request", "tol"):
        session.request("POST", "matrices/A/solve", npy(b), tol=1).ok()


@pytest.mark.parametrize("method", METHODS)
def test_a_resident_solve_moves_only_status_records(session, rng, method):
    session.upload_matrix("A", diffusion(20, rng, shift=0.1))
    session.upload("b", rng.standard_normal(400))
    options = {"method": method, "preconditioner": "jacobi"}
    stats = session.post("solve", matrix="A", b="b", out="x", **options)["stats"]
    assert moved(stats) == stats["host_to_device"]["bytes"] == 0
    read = stats["device_to_host"]
    assert read["bytes"] <= 256 * read["copies"]
    assert read["copies"] <= max(6, stats["time_ms"]["total"])


@pytest.mark.parametrize("preconditioner", ["auto", *PRECONDITIONERS])
def test_prepare_pins_a_choice(session, rng, preconditioner):
    a, b = diffusion(12, rng, shift=0.2), rng.standard_normal(144)
    session.upload_matrix("A", a)
    chosen = session.post("prepare", matrix="A", preconditioner=preconditioner)["preconditioner"]
    assert preconditioner in ("auto", chosen)
    assert list(caches(session)) == [chosen]
    first, second = (solve(session, a, b, upload=False) for _ in range(2))
    assert np.array_equal(first["x"], second["x"])
    assert (first["preconditioner"], first["stats"]["time_ms"]["setup"]) == (chosen, 0)
    a = diffusion(12, rng, shift=0.3)
    session.post("update-values", matrix="A", data=a.data)
    assert solve(session, a, b, upload=False)["preconditioner"] == chosen
    session.upload_matrix("A", a)
    assert not caches(session)


def test_a_pinned_preconditioner_gives_way_to_values_that_it_cannot_serve(session, rng):
    a, b = diffusion(8, rng), rng.standard_normal(64)
    session.upload_matrix("A", a)
    session.post("prepare", matrix="A", preconditioner="amg")
    mixed = a.copy()
    mixed.setdiag(5 * rng.choice([-1, 1], 64))
    for values, expected in (mixed, "jacobi"), (a, "amg"):
        session.post("update-values", matrix="A", data=values.data)
        assert solve(session, values, b, upload=False)["preconditioner"] == expected


def test_auto_moves_to_multigrid_once_it_pays(session, rng, emulated):
    if emulated:
        pytest.skip("too many iterations to emulate")
    a, b = poisson(300), rng.standard_normal(90_000)
    session.upload_matrix("A", a)
    session.upload("b", b)
    results = [session.post("solve", matrix="A", b="b", out="x") for _ in range(8)]
    assert results[-1]["preconditioner"] == "amg"
    assert results[-1]["iterations"] < 20
    assert residuals(a, b, session.download("x"))[0] <= 1e-8
    easy = poisson(300) + 20 * sp.eye_array(90_000)
    session.upload_matrix("A", easy)
    steps = [{"op": "solve", "matrix": "A", "b": "b", "out": "x"}]
    session.post("run", steps=steps, repeat=100)
    assert list(caches(session)) == ["jacobi"]


def test_a_failed_solve_keeps_nothing(session, rng):
    session.upload_matrix("A", poisson(30))
    before = session.table()
    with refused("not_converged"):
        options = {"preconditioner": "amg", "max_iterations": 1}
        session.post("solve", matrix="A", b=np.ones(900), out="x", **options)
    assert session.table() == before


@pytest.mark.parametrize("preconditioner", ["jacobi", "amg"])
def test_concurrent_solves_give_the_bits_that_they_give_alone(
    session, rng, emulated, preconditioner
):
    side, count = (24, 4) if emulated else (80, 32)
    session.upload_matrix("A", diffusion(side, rng, shift=0.1))
    session.post("prepare", matrix="A", preconditioner=preconditioner)

    def run(b):
        return session.request("POST", "matrices/A/solve", npy(b)).ok().body

    sides = rng.standard_normal((count, side * side))
    alone = list(map(run, sides))
    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(run, sides)) == alone


@pytest.mark.parametrize("method", ["cg", "minres"])
def test_a_long_solve_reports_progress_and_can_be_cancelled(session, emulated, method):
    n = 3000 if emulated else 200_000
    session.upload_matrix("A", tridiagonal(n))
    session.put("arrays/b", shape=[n], fill=1)
    step = {"op": "solve", "matrix": "A", "b": "b", "out": "x", "method": method}
    job = "jobs/" + session.post("jobs", steps=[{**step, "preconditioner": "none"}])["id"]
    progress = eventually(lambda: (p := session.get(job)["progress"]).get("iteration") and p)
    assert progress["residual"] > 0
    session.delete(job)
    eventually(lambda: session.table()["A"]["in_use"] == 0)
    assert "x" not in session.table()
