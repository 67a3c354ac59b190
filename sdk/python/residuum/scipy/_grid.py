"""`scipy.interpolate.RegularGridInterpolator`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..models import InterpolationMethod, Outside
from ._shared import frozen, orders, real, rows, session

_METHODS: dict[str, InterpolationMethod] = {
    "nearest": "nearest",
    "linear": "linear",
    "slinear": "linear",
    "cubic": "cubic",
    "quintic": "quintic",
    "pchip": "pchip",
}
_DIFFERENTIABLE = ("slinear", "cubic", "quintic")


class RegularGridInterpolator:
    """It holds a copy of the values on the device: assign to `values` to change them.

    Its splines are fitted exactly, so `solver` and `solver_args` have no effect.
    """

    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: float | None = np.nan,
        *,
        solver: Any = None,
        solver_args: Any = None,
    ) -> None:
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        self._session, axes = session(), [real(axis) for axis in points]
        if any(axis.ndim != 1 for axis in axes):
            raise ValueError("the points on each axis must be a flat list")
        falling = [at for at, axis in enumerate(axes) if len(axis) > 1 and axis[0] > axis[-1]]
        self._grid = tuple(frozen(a[::-1] if at in falling else a) for at, a in enumerate(axes))
        self._axes = [self._session.upload(axis) for axis in self._grid]
        real(values)
        self.values = np.flip(np.asarray(values), tuple(falling))

    @property
    def grid(self) -> tuple[NDArray[Any], ...]:
        return self._grid

    @property
    def values(self) -> NDArray[Any]:
        return self._values

    @values.setter
    def values(self, values: ArrayLike) -> None:
        table, no_points = self._session.upload(real(values)), np.empty((0, len(self._grid)))
        # This checks the table and fits it, as SciPy does at this point.
        self._session.interpolate(table, self._axes, no_points, method=_method(self.method))
        self._table, self._values = table, frozen(np.asarray(values))

    def __call__(
        self, xi: ArrayLike, method: str | None = None, *, nu: ArrayLike | None = None
    ) -> NDArray[Any]:
        method, rank = method or self.method, len(self._grid)
        if nu is not None and method not in _DIFFERENTIABLE:
            raise ValueError(f"nu needs one of the methods {_DIFFERENTIABLE}, and not {method!r}")
        shaped = _points(xi, rank)
        points = rows(shaped, rank)
        outside: Outside = "extrapolate" if self.fill_value is None else "nan"
        if self.bounds_error:
            outside = "error"
            if points.size and np.isnan(points.min()):
                raise ValueError("one of the points is NaN, and so out of bounds")
        answer = self._session.interpolate(
            self._table,
            self._axes,
            points,
            method=_method(method),
            outside=outside,
            derivatives=orders(nu, rank),
        )
        result: NDArray[Any] = np.asarray(answer.values)[:, 0]
        if answer.points_outside and self.fill_value is not None:
            low, high = (np.array([axis[end] for axis in self._grid]) for end in (0, -1))
            is_beyond = ((points < low) | (points > high)).any(axis=1)
            result[is_beyond & ~np.isnan(points).any(axis=1)] = self.fill_value
        if method == "nearest" and self._values.dtype.kind == "f":
            result = result.astype(self._values.dtype, copy=False)
        return result.reshape(shaped.shape[:-1] + result.shape[1:])


def _method(name: str) -> InterpolationMethod:
    if name not in _METHODS:
        raise ValueError(f"the method is one of {', '.join(_METHODS)}, and not {name!r}")
    return _METHODS[name]


def _points(xi: Any, rank: int) -> NDArray[np.float64]:
    """A tuple has an array for each axis, and a flat array is points end to end."""
    if isinstance(xi, tuple) and len(xi) == 1:
        xi = xi[0]
    if isinstance(xi, tuple):
        return np.stack(np.broadcast_arrays(*map(real, xi)), axis=-1)
    points = real(xi)
    if points.ndim == 0:
        return points.reshape(1)
    return points.reshape(-1, rank) if points.ndim == 1 else points
