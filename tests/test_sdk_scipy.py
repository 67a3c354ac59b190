"""`residuum.scipy` against SciPy itself."""

import inspect

import numpy as np
import pytest
import scipy.interpolate
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import residuum
import residuum.scipy as ours


@pytest.fixture(autouse=True)
def s(server):
    with residuum.connect(server.url) as session:
        ours.use(session)
        yield session
        ours.use(None)


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "theirs",
    [
        scipy.sparse.linalg.cg,
        scipy.interpolate.RegularGridInterpolator,
        scipy.interpolate.RegularGridInterpolator.__call__,
        scipy.interpolate.NdBSpline,
        scipy.interpolate.NdBSpline.__call__,
        scipy.interpolate.BSpline,
        scipy.interpolate.BSpline.__call__,
        scipy.interpolate.make_interp_spline,
    ],
)
def test_signatures_are_scipys(theirs):
    def outline(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, repr(p.default)) for p in parameters]

    mine = ours
    for part in theirs.__qualname__.split("."):
        mine = getattr(mine, part)
    assert outline(mine) == outline(theirs)


def system(rng, n=200):
    diagonal = 2 + rng.uniform(size=n)
    return scipy.sparse.diags([-1, diagonal, -1], [-1, 0, 1], (n, n), "csr"), rng.normal(size=n)


def test_cg(s, rng):
    A, b = system(rng)
    jacobi = scipy.sparse.diags(1 / A.diagonal())
    cases = [{}, {"rtol": 1e-10}, {"rtol": 0, "atol": 1e-3}, {"maxiter": 7}, {"x0": b}]
    for options in [*cases, {"M": jacobi}]:
        expected, expected_info = scipy.sparse.linalg.cg(A, b, **options)
        for matrix in [A] if "M" in options else [A, A.toarray(), s.upload(A, "A")]:
            x, info = ours.cg(matrix, b[:, None], **options)
            assert info == expected_info
            assert_same(x, expected)
    assert_allclose(A @ ours.cg(A, b, M="auto", rtol=1e-10)[0], b, atol=1e-8)
    assert ours.cg(A.astype("f4"), b.astype("f4"))[0].dtype == "f4"
    assert not ours.cg(A, 0 * b, b)[0].any()
    assert ours.cg(np.array([[1.0, -1], [-1, 1]]), [1, 0])[1] > 0
    assert list(s.table()) == ["A"]


def test_what_is_not_supported_says_so(rng):
    A, b = system(rng, 10)
    x = np.arange(10.0)
    for attempt in [
        lambda: ours.cg(A, b, callback=print),
        lambda: ours.cg(A, b, M=A),
        lambda: ours.cg(scipy.sparse.linalg.aslinearoperator(A), b),
        lambda: ours.cg(A * 1j, b),
        lambda: ours.RegularGridInterpolator([x], x * 1j),
        lambda: ours.make_interp_spline(x, x, t=x),
        lambda: ours.make_interp_spline(x, x, bc_type=([(1, 2.0)], [(1, 0)])),
        lambda: ours.make_interp_spline(x, x, bc_type=("natural", "clamped")),
        lambda: ours.make_interp_spline(x, x).insert_knot(1.5),
    ]:
        with pytest.raises(NotImplementedError, match="does not support"):
            attempt()


@pytest.mark.parametrize("method", ["nearest", "linear", "slinear", "cubic", "quintic", "pchip"])
@pytest.mark.parametrize("fill_value", [np.nan, None, -7.0])
def test_regular_grid_interpolator(rng, method, fill_value):
    axes = np.sort(rng.uniform(size=7)), np.linspace(1, 0, 9)
    values = rng.normal(size=(7, 9, 2))
    exact = {"solver": scipy.sparse.linalg.spsolve} if method in ("cubic", "quintic") else {}
    arguments = axes, values, method, False, fill_value
    theirs = scipy.interpolate.RegularGridInterpolator(*arguments, **exact)
    mine = ours.RegularGridInterpolator(*arguments, **exact)
    points = rng.uniform(-0.1, 1.1, size=(4, 3, 2))
    for xi in [points, points[0, 0], (0.5, 0.4375), (points[:, :1, 0], points[0, :, 1])]:
        assert_same(mine(xi), theirs(xi))
    assert_same(mine(points, "linear"), theirs(points, "linear"))
    assert_same(mine.values, theirs.values)
    if exact:
        assert_same(mine(points, nu=(1, 2)), theirs(points, nu=(1, 2)))


def test_regular_grid_interpolator_checks_bounds_and_takes_new_values():
    mine = ours.RegularGridInterpolator([[0, 1, 2]], np.array([0, 10, 40], "f4"))
    assert_same(mine([0.5, 2]), np.array([5.0, 40]))
    for xi in [[2.5], [np.nan], [[0, 1]]]:
        with pytest.raises(ValueError):
            mine(xi)
    with pytest.raises(ValueError, match="read-only"):
        mine.values[0] = 1
    mine.values = [2, 4, 6]
    assert mine(0.5) == 3
    with pytest.raises(ValueError):
        ours.RegularGridInterpolator([[0, 1, 2]], [0, 1, 2], "cubic")


def test_nd_b_spline(rng):
    knots = tuple(np.sort(rng.uniform(size=n)) for n in (12, 9))
    arguments = knots, rng.normal(size=(8, 6, 3)), (3, 2)
    theirs, mine = scipy.interpolate.NdBSpline(*arguments), ours.NdBSpline(*arguments)
    points = rng.uniform(size=(5, 6, 2))
    for options in [{}, {"nu": (1, 1)}, {"extrapolate": False}]:
        for xi in [points, points[0, 0]]:
            assert_same(mine(xi, **options), theirs(xi, **options))
    assert_same(mine.to_scipy()(points), theirs(points))


@pytest.mark.parametrize(
    ("k", "bc_type"),
    [
        *((k, None) for k in range(8)),
        *((k, "periodic") for k in range(2, 6)),
        (3, "natural"),
        (3, ("clamped", "clamped")),
    ],
)
def test_make_interp_spline(rng, k, bc_type):
    x, y = np.arange(12) + rng.uniform(-0.3, 0.3, 12), rng.normal(size=(2, 12, 3))
    y[:, -1] = y[:, 0]
    theirs = scipy.interpolate.make_interp_spline(x, y, k, bc_type=bc_type, axis=-2)
    mine = ours.make_interp_spline(x, y, k, bc_type=bc_type, axis=-2)
    points = rng.uniform(-1, 12, size=(4, 5))
    for options in [{}, {"nu": 1}, {"extrapolate": False}, {"extrapolate": "periodic"}]:
        for at in [points, 3.3]:
            assert_same(mine(at, **options), theirs(at, **options))
    assert_same(mine(points, extrapolate=True), theirs(points, extrapolate=True))
    assert_same(mine(x), theirs(x))
    assert_same(mine.t, theirs.t)
    assert_same(mine.c, theirs.c)
    if k:
        assert_same(mine.derivative()(points), theirs.derivative()(points))
