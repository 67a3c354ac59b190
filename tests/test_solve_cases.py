"""Small systems that other solvers get wrong."""

import numpy as np
import pytest
import scipy.sparse as sp
from checks import refused
from systems import METHODS, PRECONDITIONERS, laplacian, poisson, solve, tridiagonal

each_method = pytest.mark.parametrize("method", METHODS)
each_preconditioner = pytest.mark.parametrize("preconditioner", ["auto", *PRECONDITIONERS])


def failure(session, a, b, **options):
    with refused("not_converged") as caught:
        solve(session, a, b, **options)
    problem = caught.value.body
    assert problem["reason"] == problem["result"]["status"]
    return problem["result"]


@each_method
@pytest.mark.parametrize("x0", [None, [1, 2, 3]])
def test_zero_b_gives_zero_x(session, method, x0):
    result = solve(session, tridiagonal(3), np.zeros(3), method=method, x0=x0)
    assert (result["iterations"], result["relative_residual"]) == (0, 0)
    assert not result["x"].any()


@each_method
def test_an_exact_x0_is_returned(session, rng, method):
    a, x0 = poisson(5) / 3, rng.standard_normal(25)
    result = solve(session, a, a @ x0, x0=x0, method=method)
    assert result["iterations"] == 0
    assert np.array_equal(result["x"], x0)


@each_method
def test_the_test_allows_equality(session, method):
    assert list(solve(session, np.eye(2), [1, 1], rtol=0, method=method)["x"]) == [1, 1]


@each_method
@pytest.mark.parametrize("size", [1e170, 1e-170, 1e300, 1e-310])
def test_b_of_any_size(session, method, size):
    x = solve(session, np.eye(2), [size, size], method=method)["x"]
    np.testing.assert_allclose(x, size, rtol=1e-12)


@each_method
@pytest.mark.parametrize("preconditioner", PRECONDITIONERS)
@pytest.mark.parametrize("size", [1e200, 1e-200])
def test_a_matrix_of_any_size(session, rng, method, preconditioner, size):
    options = {"method": method, "preconditioner": preconditioner}
    result = solve(session, size * tridiagonal(6), rng.standard_normal(6), **options)
    assert result["preconditioner"] == preconditioner


def test_a_solution_past_f64_is_an_error(session):
    with refused("not_converged"):
        solve(session, 1e-200 * np.eye(2), [1e100, 1e100], rtol=1e-8, max_iterations=0)
    with refused("invalid_value", "too large"):
        solve(session, 1e-200 * np.eye(2), [1e200, 1e200])


def test_an_unreachable_tolerance_stagnates(session):
    a, b = tridiagonal(1000), 1 + np.sin(np.arange(1000.0) ** 2)
    result = failure(session, a, b, rtol=1e-15)
    assert result["status"] == "stagnated"
    assert result["iterations"] < 4000
    assert 1e-15 < result["relative_residual"] < 1e-9
    assert solve(session, a, b, rtol=1e-15, allow_unconverged=True)["status"] == "stagnated"


@pytest.mark.parametrize(
    "options",
    [{"method": method} for method in METHODS]
    + [{"preconditioner": kind} for kind in PRECONDITIONERS],
    ids=str,
)
def test_penalty_rows(session, options):
    a, b = tridiagonal(101).tolil(), np.zeros(101)
    a[0, 0] = a[100, 100] = b[0] = b[100] = 1e30
    np.testing.assert_allclose(solve(session, a.tocsr(), b, **options)["x"], 1, atol=1e-5)


def test_scipys_rule_is_there_for_those_who_ask(session):
    a, b = tridiagonal(101).tolil(), np.zeros(101)
    a[0, 0] = a[100, 100] = b[0] = b[100] = 1e30
    result = solve(session, a.tocsr(), b, stop="residual", preconditioner="jacobi")
    assert result["iterations"] == 1
    assert result["scaled_residual"] > 0.1


def test_time_stepping_does_not_freeze(session):
    n, steps = 64, 200
    neumann = tridiagonal(n).tolil()
    neumann[0, 0] = neumann[-1, -1] = 1
    mode = np.cos(np.pi * (np.arange(n) + 0.5) / n)
    session.upload_matrix("A", (sp.eye_array(n) + neumann).tocsr())
    session.upload("u", 300 + 1e-3 * mode)
    step = {"op": "solve", "matrix": "A", "b": "u", "x0": "u", "out": "u"}
    session.post("run", steps=[step], repeat=steps)
    amplitude = (session.download("u") - 300) @ mode / (mode @ mode)
    assert amplitude == pytest.approx(1e-3 * (3 - 2 * np.cos(np.pi / n)) ** -steps, rel=0.01)


@each_method
def test_no_iterations_allowed(session, method):
    result = failure(session, tridiagonal(4), np.ones(4), max_iterations=0, method=method)
    assert (result["status"], result["relative_residual"]) == ("max_iterations", 1)


@each_method
def test_converging_on_the_last_allowed_iteration(session, rng, method):
    a, b = poisson(6), rng.standard_normal(36)
    options = {"method": method, "preconditioner": "jacobi"}
    needed = solve(session, a, b, **options)["iterations"]
    assert solve(session, a, b, max_iterations=needed, **options)["status"] == "converged"
    short = failure(session, a, b, max_iterations=needed - 1, **options)
    assert (short["status"], short["iterations"]) == ("max_iterations", needed - 1)


@pytest.mark.parametrize(
    ("a", "b", "x"),
    [
        ([[1, 0], [0, -1]], [1, 1], [1, -1]),
        ([[0, 1], [1, 0]], [1, 0], [0, 1]),
        ([[1, 2], [2, 1]], [1, 0], [-1 / 3, 2 / 3]),
    ],
)
def test_an_indefinite_matrix(session, a, b, x):
    assert failure(session, np.array(a, float), b, method="cg")["status"] == "indefinite"
    result = solve(session, np.array(a, float), b)
    assert result["method"] == "minres"
    np.testing.assert_allclose(result["x"], x, atol=1e-12)


@each_preconditioner
def test_a_negative_definite_matrix_is_no_slower(session, rng, preconditioner):
    a, b = tridiagonal(60), rng.standard_normal(60)
    plus, minus = (solve(session, s * a, b, preconditioner=preconditioner) for s in (1, -1))
    assert (minus["method"], minus["iterations"]) == ("cg", plus["iterations"])


@pytest.mark.parametrize("method", ["cg", "minres"])
def test_a_matrix_that_is_not_symmetric(session, method):
    a = np.array([[2.0, -1], [0, 2]])
    with refused("not_symmetric", "(0, 1)", "`symmetric`"):
        solve(session, a, [1, 2], method=method)
    np.testing.assert_allclose(solve(session, a, [1, 2])["x"], 1)


def test_symmetry_up_to_rounding(session):
    a = np.array([[2, -1], [-1 - 4e-14, 2]])
    assert solve(session, a, [1, 1])["method"] == "cg"


@each_preconditioner
@pytest.mark.parametrize("method", ["auto", "cg", "minres", "gmres"])
def test_a_singular_matrix(session, method, preconditioner):
    a, options = (
        np.array([[1.0, -1], [-1, 1]]),
        {"method": method, "preconditioner": preconditioner},
    )
    solve(session, a, [1, -1], **options)
    for b in [1, 0], [1, 1]:
        assert failure(session, a, b, **options)["status"] == "inconsistent"
        assert np.isfinite(solve(session, a, b, allow_unconverged=True, **options)["x"]).all()


@each_preconditioner
def test_a_laplacian_with_several_components(session, rng, preconditioner):
    parts = [laplacian(12, rng), sp.csr_array((1, 1)), 1e3 * laplacian(5, rng)]
    a = sp.block_diag(parts, format="csr")
    b = a @ rng.standard_normal(a.shape[0])
    assert solve(session, a, b, preconditioner=preconditioner)["method"] == "cg"
    b[:144] += 0.1
    result = solve(session, a, b, preconditioner=preconditioner, allow_unconverged=True)
    assert result["status"] == "inconsistent"
    assert np.linalg.norm(b - a @ result["x"]) < 1.2 * np.sqrt(144) * 0.1


def test_a_singular_matrix_with_an_unreachable_tolerance_is_not_called_inconsistent(session, rng):
    a = laplacian(10, rng)
    result = failure(session, a, a @ rng.standard_normal(100), rtol=0)
    assert result["status"] == "stagnated"
    assert result["relative_residual"] < 1e-13


def test_a_zero_matrix(session):
    assert failure(session, np.zeros((3, 3)), [1, 0, 0])["status"] == "inconsistent"


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@each_method
def test_values_that_are_not_finite(session, method, bad):
    with refused("invalid_value", "b[2]"):
        solve(session, tridiagonal(4), [1, 1, bad, bad], method=method)
    with refused("invalid_value", "x0[1]"):
        solve(session, tridiagonal(4), np.ones(4), x0=[0, bad, 0, 0], method=method)
    with refused("invalid_value", "b[1, 0]"):
        solve(session, tridiagonal(2), [[1, 1], [bad, 1]], method=method)


@pytest.mark.parametrize("out", ["b", "x0"])
def test_out_may_be_an_operand(session, rng, out):
    a, x = poisson(7), rng.standard_normal(49)
    session.upload_matrix("A", a)
    session.upload("b", a @ x)
    session.upload("x0", np.ones(49))
    session.post("solve", matrix="A", b="b", x0="x0", out=out, rtol=1e-12)
    np.testing.assert_allclose(session.download(out), x, atol=1e-9)


def test_x_is_judged_as_out_stores_it(session, rng):
    a, b = poisson(7), rng.standard_normal(49)
    session.upload_matrix("A", a)
    session.put("arrays/x", shape=[49], fill=7, dtype="f32")
    with refused("not_converged", "f32"):
        session.post("solve", matrix="A", b=b, out="x")
    assert (session.download("x") == 7).all()
    result = session.post("solve", matrix="A", b=b, out="x", rtol=1e-5)
    true = np.linalg.norm(b - a @ session.download("x")) / np.linalg.norm(b)
    assert result["relative_residual"] == pytest.approx(true, rel=1e-6)
    session.put("arrays/i", shape=[49], fill=7, dtype="i32")
    with refused("invalid_value", "integers"):
        session.post("solve", matrix="A", b=b, out="i")


def test_requests_that_make_no_sense(session):
    session.upload_matrix("A", tridiagonal(3))
    session.upload_matrix("wide", np.ones((3, 4)))
    session.put("arrays/many", shape=[3, 4097], fill=1)
    for code, phrase, fields in [
        ("shape_mismatch", "3 rows", {"b": [1, 2]}),
        ("shape_mismatch", "3 rows", {"b": 1}),
        ("shape_mismatch", "x0", {"x0": [[1], [2], [3]]}),
        ("shape_mismatch", "square", {"matrix": "wide"}),
        ("too_large", "4096", {"b": "many"}),
        ("invalid_value", "rtol", {"rtol": -1}),
        ("invalid_value", "atol", {"atol": -1}),
        ("invalid_value", "a matrix", {"matrix": "many"}),
        ("not_present", "nothing", {"x0": "nothing"}),
        ("bad_request", "method", {"method": "lu"}),
        ("bad_request", "tol", {"tol": 1}),
    ]:
        with refused(code, phrase):
            session.post("solve", **{"matrix": "A", "b": [1, 2, 3], **fields})
    with refused("shape_mismatch", "square"):
        session.post("prepare", matrix="wide")


def test_empty_systems(session):
    session.put("matrices/none", shape=[0, 0], row=[], col=[], data=[])
    session.post("prepare", matrix="none")
    assert session.post("solve", matrix="none", b=[])["x"] == []
    session.upload_matrix("A", tridiagonal(2))
    assert session.post("solve", matrix="A", b=[[], []])["columns"] == []
