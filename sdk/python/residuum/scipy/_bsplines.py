"""`scipy.interpolate.NdBSpline`, `BSpline` and `make_interp_spline`."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..models import Boundary
from ..splines import Spline
from ._shared import frozen, orders, real, rows, session, unsupported

Extrapolate = bool | Literal["periodic"]


def _evaluate(spline: Spline, points: NDArray[Any], nu: Any, extrapolate: object) -> NDArray[Any]:
    """`points` has an axis of coordinates last, which gives way to the spline's components."""
    rank = points.shape[-1]
    values: NDArray[Any] = spline(
        rows(points, rank),
        derivatives=orders(nu, rank),
        outside="extrapolate" if extrapolate else "nan",
    )
    return values.reshape(points.shape[:-1] + values.shape[2:])


class _Missing(NotImplementedError, AttributeError):
    pass


class _StandIn:
    def __getattr__(self, name: str) -> Any:
        what = f"{type(self).__name__}.{name}"
        raise _Missing(*unsupported(what, "`to_scipy()` gives SciPy's own spline").args)


class NdBSpline(_StandIn):
    """It holds a copy of the knots and coefficients on the device."""

    def __init__(
        self,
        t: Sequence[ArrayLike],
        c: ArrayLike,
        k: int | Sequence[int],
        *,
        extrapolate: bool | None = None,
    ) -> None:
        if not isinstance(t, tuple):
            raise ValueError("t must be a tuple with the knots of each axis")
        degrees = tuple(map(operator.index, np.broadcast_to(k, len(t))))
        self._tck = tuple(frozen(real(knots)) for knots in t), frozen(real(c)), degrees
        self.extrapolate = True if extrapolate is None else bool(extrapolate)
        self._spline = session().spline(*self._tck)

    t = property(lambda self: self._tck[0])
    c = property(lambda self: self._tck[1])
    k = property(lambda self: self._tck[2])

    def __call__(
        self, xi: ArrayLike, *, nu: ArrayLike | None = None, extrapolate: bool | None = None
    ) -> NDArray[Any]:
        points = real(xi)
        rows(points, len(self.t))
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        return _evaluate(self._spline, points, nu, extrapolate)

    def to_scipy(self) -> Any:
        from scipy.interpolate import NdBSpline

        return NdBSpline(self.t, self.c.copy(), self.k, extrapolate=self.extrapolate)


class BSpline(_StandIn):
    """One from `make_interp_spline` fetches its knots and coefficients only if they are read."""

    def __init__(
        self, t: ArrayLike, c: ArrayLike, k: int, extrapolate: Extrapolate = True, axis: int = 0
    ) -> None:
        t, c, k = real(t), real(c), operator.index(k)
        self._tc = frozen(t), frozen(np.moveaxis(c, axis, 0))
        self._adopt({}, k, extrapolate, axis % c.ndim)
        self._spline(extrapolate == "periodic")

    def _adopt(
        self, splines: dict[bool, Spline], k: int, extrapolate: Extrapolate, axis: int
    ) -> Self:
        """`splines` are the device's copies, by whether they wrap."""
        self._splines, self._k, self.extrapolate, self.axis = splines, k, extrapolate, axis
        return self

    @functools.cached_property
    def _tc(self) -> tuple[NDArray[Any], NDArray[Any]]:
        parts = next(iter(self._splines.values())).download()
        return frozen(parts["knots_0"]), frozen(parts["coefficients"])

    t = property(lambda self: self._tc[0])
    c = property(lambda self: self._tc[1])
    k = property(lambda self: self._k)
    tck = property(lambda self: (*self._tc, self._k))

    def _spline(self, wraps: bool) -> Spline:
        if wraps not in self._splines:
            # SciPy ignores coefficients past those that the knots need.
            used = self.c[: len(self.t) - self.k - 1]
            self._splines[wraps] = session().spline([self.t], used, self.k, periodic=wraps)
        return self._splines[wraps]

    def __call__(
        self, x: ArrayLike, nu: int = 0, extrapolate: Extrapolate | None = None
    ) -> NDArray[Any]:
        x, extrapolate = real(x), self.extrapolate if extrapolate is None else extrapolate
        spline = self._spline(extrapolate == "periodic")
        values = _evaluate(spline, x[..., np.newaxis], [nu], extrapolate)
        return np.moveaxis(values, range(x.ndim), range(self.axis, self.axis + x.ndim))

    def to_scipy(self) -> Any:
        from scipy.interpolate import BSpline

        c = np.moveaxis(self.c, 0, self.axis).copy()
        return BSpline(self.t.copy(), c, self.k, self.extrapolate, self.axis)

    def _like(self, other: Any) -> "BSpline":
        c = np.moveaxis(other.c, 0, other.axis)
        return BSpline(other.t, c, other.k, other.extrapolate, other.axis)

    def derivative(self, nu: int = 1) -> "BSpline":
        """SciPy works out the coefficients. Calling the spline with `nu` needs no new ones."""
        return self._like(self.to_scipy().derivative(nu))

    def antiderivative(self, nu: int = 1) -> "BSpline":
        return self._like(self.to_scipy().antiderivative(nu))


def make_interp_spline(
    x: ArrayLike,
    y: ArrayLike,
    k: int = 3,
    t: None = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> BSpline:
    """The server always checks that x and y are finite."""
    if t is not None:
        raise unsupported("knots of your own", "fit with SciPy, and pass the result to BSpline")
    x, y, k, boundary = real(x), real(y), operator.index(k), _boundary(bc_type)
    if x.ndim != 1 or not (x[1:] > x[:-1]).all():
        raise ValueError("x must be a flat list that strictly increases")
    values = np.moveaxis(y, axis, 0)
    if len(values) != len(x):
        raise ValueError(f"x has {len(x)} points, and y has {len(values)} on its axis {axis}")
    if boundary in ("natural", "clamped") and k != 3:
        raise ValueError(f"bc_type={bc_type!r} sets one derivative at each end, which needs k=3")
    if k == 0:
        if bc_type is not None:
            raise ValueError("with k=0, bc_type must be None")
        # SciPy's steps begin at the nodes, and the server's halfway between them.
        return BSpline(np.append(x, x[-1]), y, 0, axis=axis)
    wraps = boundary == "periodic"
    spline = session().fit(values, [x], k, boundary=boundary)
    extrapolate: Extrapolate = "periodic" if wraps else True
    return BSpline.__new__(BSpline)._adopt({wraps: spline}, k, extrapolate, axis % y.ndim)


def _boundary(bc_type: Any) -> Boundary:
    spellings: dict[Boundary, list[Any]] = {
        "not-a-knot": [None, "not-a-knot"],
        "periodic": ["periodic"],
        "natural": ["natural", [(2, 0)]],
        "clamped": ["clamped", [(1, 0)]],
    }
    ends = [bc_type] if bc_type is None or isinstance(bc_type, str) else list(bc_type)
    for boundary, known in spellings.items():
        if all(repr(end).replace(", 0.0)", ", 0)") in map(repr, known) for end in ends):
            return boundary
    raise unsupported(f"bc_type={bc_type!r}", f"use one of {', '.join(spellings)} at both ends")
