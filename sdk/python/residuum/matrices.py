"""Sparse matrices on the device."""

from typing import Any, Self, Unpack

from . import steps
from ._call import Call, are_small, on_device
from .handles import Handle
from .models import Preconditioner
from .results import Result, Solution
from .steps import Operand, Out, SolveOptions


class Matrix(Handle):
    """A result is an array if its operand is one. It is a handle if that is, or with `out`."""

    def solve(
        self,
        b: Operand,
        x0: Operand | None = None,
        *,
        out: Out = None,
        progress: bool = False,
        **options: Unpack[SolveOptions],
    ) -> Solution:
        """Solves A x = b, for each column if `b` has several, or raises `NotConverged`.

        With `progress`, it runs as a job and shows a bar.
        """
        step = steps.solve(self, b, x0, out=out, **options)
        stays = on_device(step["b"])
        # The npy route answers in a header, which has no room for a history or for many columns.
        is_plain = x0 is None and out is None and not progress and not options.get("history")
        with Call(self._link) as call:
            if is_plain and not stays and step["b"].ndim == 1:
                return call.operate_on_npy(Solution, step, "matrix", "x")
            is_small = are_small(step["b"])
            return call.operate(
                Solution, step, "x", stays=stays, is_small=is_small, progress=progress
            )

    def matvec(self, x: Operand, *, out: Out = None) -> Result:
        step = steps.matvec(self, x, out=out)
        with Call(self._link) as call:
            stays, is_small = on_device(x), are_small(step["x"])
            return call.operate(Result, step, "values", stays=stays, is_small=is_small)

    def __matmul__(self, x: Operand) -> Any:
        return self.matvec(x).values

    def update_values(self, data: Operand) -> Self:
        """New values in the order of the uploaded matrix's `data`. The pattern stays."""
        with Call(self._link) as call:
            call.post(steps.update_values(self, data))
        return self

    def prepare(self, preconditioner: Preconditioner | None = None) -> Self:
        """Sets a preconditioner up now, for many solves."""
        with Call(self._link) as call:
            call.post(steps.prepare(self, preconditioner))
        return self
