"""The operations as steps, for `Session.run` and `Session.start`.

An operand is a handle, an entry's name, a number or an array. A step keeps its result on the
device if it is given `out`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict, Unpack

from numpy.typing import ArrayLike

from . import _npy
from .handles import Array, Handle
from .models import (
    Boundary,
    InterpolationMethod,
    Outside,
    Preconditioner,
    SolveMethod,
    StoppingRule,
)

if TYPE_CHECKING:
    from .matrices import Matrix
    from .splines import Spline

Step: TypeAlias = dict[str, Any]
Operand: TypeAlias = Array | str | ArrayLike
Out: TypeAlias = Array | str | None


class SolveOptions(TypedDict, total=False):
    method: SolveMethod
    preconditioner: Preconditioner
    rtol: float
    atol: float
    stop: StoppingRule
    max_iterations: int
    allow_unconverged: bool
    history: bool


class EndOptions(TypedDict, total=False):
    """Each is one value, or one for each axis."""

    boundary: Boundary | Sequence[Boundary]
    period: float | Sequence[float | None]


class PointOptions(TypedDict, total=False):
    """`coordinates` (an operand for each axis) or `grid` (axes to cross) may replace `points`."""

    coordinates: Sequence[Operand]
    grid: Sequence[Operand]
    derivatives: Sequence[Sequence[int]]
    outside: Outside


class InterpolateOptions(EndOptions, PointOptions, total=False):
    method: InterpolationMethod


class Term(NamedTuple):
    """`scale * array / over`, for `combine`."""

    array: Operand
    scale: Operand | None = None
    over: Operand | None = None


def operand(value: Any) -> Any:
    return value if value is None or isinstance(value, Handle | str) else _npy.numbers(value)


def operands(**fields: Any) -> dict[str, Any]:
    return {field: operand(value) for field, value in fields.items()}


def _step(op: str, fields: dict[str, Any], **options: Any) -> Step:
    for field in ("axes", "coordinates", "grid"):
        if options.get(field) is not None:
            options[field] = [operand(axis) for axis in options[field]]
    return {"op": op, **operands(**fields), **options}


def dot(x: Operand, y: Operand, *, out: Out = None) -> Step:
    return _step("dot", {"x": x, "y": y}, out=out)


def combine(*terms: Operand | Term, offset: Operand | None = None, out: Out = None) -> Step:
    """The sum of the terms and the offset. A bare operand is a term with scale 1."""
    whole = (term if isinstance(term, Term) else Term(term) for term in terms)
    fields = [operands(**term._asdict()) for term in whole]
    return _step("combine", {"offset": offset}, terms=fields, out=out)


def matvec(matrix: Matrix | str, x: Operand, *, out: Out = None) -> Step:
    return _step("matvec", {"x": x}, matrix=matrix, out=out)


def update_values(matrix: Matrix | str, data: Operand) -> Step:
    return _step("update-values", {"data": data}, matrix=matrix)


def prepare(matrix: Matrix | str, preconditioner: Preconditioner | None = None) -> Step:
    return _step("prepare", {}, matrix=matrix, preconditioner=preconditioner)


def solve(
    matrix: Matrix | str,
    b: Operand,
    x0: Operand | None = None,
    *,
    out: Out = None,
    **options: Unpack[SolveOptions],
) -> Step:
    return _step("solve", {"b": b, "x0": x0}, matrix=matrix, out=out, **options)


def fit(
    values: Operand,
    axes: Sequence[Operand],
    degree: int | Sequence[int] | None = None,
    *,
    out: Spline | str,
    **options: Unpack[EndOptions],
) -> Step:
    return _step("fit", {"values": values}, axes=axes, degree=degree, out=out, **options)


def evaluate(
    spline: Spline | str,
    points: Operand | None = None,
    *,
    out: Out = None,
    **options: Unpack[PointOptions],
) -> Step:
    return _step("evaluate", {"points": points}, spline=spline, out=out, **options)


def interpolate(
    values: Operand,
    axes: Sequence[Operand],
    points: Operand | None = None,
    *,
    out: Out = None,
    **options: Unpack[InterpolateOptions],
) -> Step:
    return _step("interpolate", {"values": values, "points": points}, axes=axes, out=out, **options)


def integrate(
    spline: Spline | str,
    lower: Sequence[float] | None = None,
    upper: Sequence[float] | None = None,
    *,
    out: Out = None,
) -> Step:
    return _step("integrate", {}, spline=spline, lower=lower, upper=upper, out=out)
