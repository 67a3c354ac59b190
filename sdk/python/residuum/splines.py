"""Tensor-product B-splines on the device."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from . import steps
from ._call import Call, on_device
from ._link import path
from .handles import Handle, download_archive
from .results import Evaluation, Result
from .steps import Operand, Out, PointOptions, Step


def at_points(call: Call, step: Step) -> Evaluation:
    """The values are a handle if the points are, or with `out`."""
    stays = on_device(step["points"], *step.get("coordinates") or (), *step.get("grid") or ())
    return call.operate(Evaluation, step, "values", stays=stays, is_small=False)


def _can_stream(step: Step) -> bool:
    points = step["points"]
    if not isinstance(points, np.ndarray) or step["out"] or step.keys() & {"coordinates", "grid"}:
        return False
    # A query runs the orders together, which would hide lists of the wrong length.
    orders = step.get("derivatives")
    rank = points.shape[-1] if points.ndim > 1 else 1
    return orders is None or (type(orders) is list and {*map(np.shape, orders)} == {(rank,)})


class Spline(Handle):
    def evaluate(
        self, points: Operand | None = None, *, out: Out = None, **options: Unpack[PointOptions]
    ) -> Evaluation:
        """`points` is (m, d), or (m) on one axis. The values are a handle if the points are."""
        step = steps.evaluate(self, points, out=out, **options)
        with Call(self._link) as call:
            if _can_stream(step):
                return call.operate_on_npy(Evaluation, step, "spline", "values")
            return at_points(call, step)

    def __call__(self, points: Operand | None = None, **options: Unpack[PointOptions]) -> Any:
        return self.evaluate(points, **options).values

    def integrate(
        self,
        lower: Sequence[float] | None = None,
        upper: Sequence[float] | None = None,
        *,
        out: Out = None,
    ) -> Result:
        """The exact integral over a box, by default the whole domain."""
        with Call(self._link) as call:
            step = steps.integrate(self, lower, upper, out=out)
            return call.operate(Result, step, "values", stays=False, is_small=True)

    def download(self) -> dict[str, NDArray[Any]]:
        """`knots_0`, `knots_1` and so on, `coefficients`, `degree` and `periodic`."""
        return download_archive(self._link, path("splines", self.name, "/file"))
