"""The types of the API. scripts/generate makes this file from the spec."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Boundary: TypeAlias = Literal["not-a-knot", "natural", "clamped", "periodic", "mirror"]


@dataclass(kw_only=True)
class Cache:
    """Something that was computed from an entry, and is kept until the entry changes."""

    bytes: int
    kind: str
    """Such as `amg` or `spline`."""

    details: dict[str, Any] | None = None


Direction: TypeAlias = Literal["host_to_device", "device_to_host"]


Dtype: TypeAlias = Literal["f64", "f32", "i32", "i64"]


EntryKind: TypeAlias = Literal["array", "view", "group", "matrix", "spline"]


ErrorCode: TypeAlias = Literal[
    "bad_request",
    "bad_file",
    "unauthorized",
    "forbidden",
    "no_route",
    "no_session",
    "no_job",
    "not_present",
    "method_not_allowed",
    "timeout",
    "partially_present",
    "attached",
    "cancelled",
    "precondition_failed",
    "too_large",
    "busy",
    "out_of_memory",
    "shape_mismatch",
    "invalid_value",
    "not_symmetric",
    "not_converged",
    "outside_domain",
    "unsupported",
    "internal",
    "device_lost",
    "draining",
]


FileFormat: TypeAlias = Literal["npy", "raw"]


InterpolationMethod: TypeAlias = Literal[
    "nearest", "linear", "cubic", "quintic", "pchip"
]


JobState: TypeAlias = Literal["running", "done", "failed", "cancelled"]


@dataclass(kw_only=True)
class Lookups:
    """Operands that were found in the present table, and what copying them in would have cost."""

    bytes: int
    hits: int


ShapeItem: TypeAlias = int


@dataclass(kw_only=True)
class Memory:
    """Bytes of memory."""

    limit: int
    peak: int
    """The most that was ever in use."""

    used: int


Name: TypeAlias = str


Operand: TypeAlias = Any


Order: TypeAlias = Literal["C", "F"]


Outside: TypeAlias = Literal["error", "nan", "clamp", "extrapolate"]


Preconditioner: TypeAlias = Literal[
    "auto", "none", "jacobi", "block-jacobi", "fsai", "amg"
]


@dataclass(kw_only=True)
class PrepareRequest:
    """Sets a matrix up for many solves."""

    matrix: Name
    preconditioner: Preconditioner | None = None
    """`auto`, the default, tries them and takes the one that solves with the least work."""


@dataclass(kw_only=True)
class PrepareStep:
    """Sets a matrix up for many solves."""

    matrix: Name
    op: Literal["prepare"]
    preconditioner: Preconditioner | None = None
    """`auto`, the default, tries them and takes the one that solves with the least work."""


@dataclass(kw_only=True)
class Progress:
    """Where a job has got to."""

    repeat: int
    """The repeat that is running, from 0."""

    step: int
    """The step that is running, from 0."""

    iteration: int | None = None
    """The iteration of the step's solve, if it is one."""

    residual: float | None = None
    """The solve's own estimate of its relative residual."""


@dataclass(kw_only=True)
class SessionRequest:
    idle_timeout_s: float | None = None
    """It ends after this long with no call or job. The server's limit is the default."""

    memory_limit: int | None = None
    """Bytes of device memory. The key's share is the default, and the most."""


@dataclass(kw_only=True)
class SmoothRequest:
    """
    The spline s that minimises the sum of `weights` times (s(`points`) − `values`)², plus
    `smoothing` times the integral of its squared second derivatives.
    """

    axes: list[Operand]
    """On each axis, where the spline's pieces meet. The ends must enclose the points."""

    out: Name
    """The spline's name."""

    points: Operand
    """Shape (m, d), or (m) for one axis."""

    values: Operand
    """Shape (m), and then any component axes."""

    degree: Any | None = None
    """One value for all axes, or a list with one for each. Each is `integer`."""

    rtol: float | None = None
    """
    The relative residual at which CG stops. By default 1e-12, or as near as rounding allows
    if that is within 1e-6.
    """

    smoothing: float | None = None
    """0 by default. More than that needs degree 2 or 3."""

    weights: Operand | None = None
    """Shape (m), and not negative. 1 by default."""


@dataclass(kw_only=True)
class SmoothStep:
    """
    The spline s that minimises the sum of `weights` times (s(`points`) − `values`)², plus
    `smoothing` times the integral of its squared second derivatives.
    """

    axes: list[Operand]
    """On each axis, where the spline's pieces meet. The ends must enclose the points."""

    op: Literal["smooth"]
    out: Name
    """The spline's name."""

    points: Operand
    """Shape (m, d), or (m) for one axis."""

    values: Operand
    """Shape (m), and then any component axes."""

    degree: Any | None = None
    """One value for all axes, or a list with one for each. Each is `integer`."""

    rtol: float | None = None
    """
    The relative residual at which CG stops. By default 1e-12, or as near as rounding allows
    if that is within 1e-6.
    """

    smoothing: float | None = None
    """0 by default. More than that needs degree 2 or 3."""

    weights: Operand | None = None
    """Shape (m), and not negative. 1 by default."""


SolveMethod: TypeAlias = Literal["auto", "cg", "minres", "bicgstab", "gmres"]


SolveStatus: TypeAlias = Literal[
    "converged",
    "max_iterations",
    "stagnated",
    "breakdown",
    "indefinite",
    "inconsistent",
]


@dataclass(kw_only=True)
class SplineRequest:
    """A spline as SciPy's `NdBSpline` takes it."""

    coefficients: Operand
    """On each axis as many as the knots, less the degree, less 1. Then any component axes."""

    degree: Any
    """One value for all axes, or a list with one for each. Each is `integer`."""

    knots: list[Operand]
    """The knots of each axis, which never fall, and may repeat."""

    periodic: Any | None = None
    """One value for all axes, or a list with one for each. Each is `boolean`."""


StoppingRule: TypeAlias = Literal["strict", "residual"]
"""
`residual` asks for ‖b − Ax‖ ≤ max(rtol ‖b‖, atol). `strict` also asks for that with each row
divided by its largest entry, and for a given `x0` to be improved on.
"""


@dataclass(kw_only=True)
class Term:
    """`scale * array / over`. Each is a scalar, or has the result's shape."""

    array: Operand
    over: Operand | None = None
    """1 by default."""

    scale: Operand | None = None
    """1 by default."""


@dataclass(kw_only=True)
class Times:
    """Wall-clock milliseconds. `transfer` includes waiting for a streamed body."""

    compute: float
    queue: float
    setup: float
    total: float
    transfer: float


@dataclass(kw_only=True)
class Traffic:
    bytes: int
    copies: int


TransferReason: TypeAlias = Literal["upload", "download", "inline", "setup", "control"]
"""
Why bytes crossed the bus: a `PUT` (`upload`), a `GET` (`download`), an operand or result in
the call itself (`inline`), building a layout, preconditioner or fit (`setup`), or a status
record (`control`).
"""


@dataclass(kw_only=True)
class UpdateValuesRequest:
    """New values for a matrix whose pattern stays."""

    data: Operand
    """
    One value for each of the uploaded `data` or `dense`, duplicates included. After a file,
    one for each entry of the full matrix, by row and then column.
    """

    matrix: Name


@dataclass(kw_only=True)
class UpdateValuesStep:
    """New values for a matrix whose pattern stays."""

    data: Operand
    """
    One value for each of the uploaded `data` or `dense`, duplicates included. After a file,
    one for each entry of the full matrix, by row and then column.
    """

    matrix: Name
    op: Literal["update-values"]


Values: TypeAlias = Any


@dataclass(kw_only=True)
class ViewRequest:
    """An alias of an array, or of a window of one."""

    of: Name
    """An array, or another view."""

    shape: list[int] | None = None
    """Reshapes a contiguous window. The view's origin is then 0."""

    window: str | None = None
    """Half-open ranges in the parent's indices, such as `:,-2:104,14`."""


WasteKind: TypeAlias = Literal["repeated_inline", "round_trip"]
"""
The same bytes sent inline more than once (`repeated_inline`), or downloaded and then sent back
unchanged (`round_trip`).
"""


@dataclass(kw_only=True)
class ArrayRequest:
    """Either `values`, or `shape` and `fill`."""

    dtype: Dtype | None = None
    fill: Values | None = None
    """One number for every element. Nothing crosses the bus."""

    origin: list[int] | None = None
    """The lowest index on each axis. By default the entry's, or 0."""

    shape: list[int] | None = None
    """A window or a view has its own by default."""

    values: Values | None = None


@dataclass(kw_only=True)
class CombineRequest:
    """The sum of the terms and the offset, element by element, computed in f64."""

    terms: list[Term]
    offset: Operand | None = None
    """0 by default."""

    out: Name | None = None
    """Keeps the result on the device under this name, which may be an operand's."""


@dataclass(kw_only=True)
class CombineStep:
    """The sum of the terms and the offset, element by element, computed in f64."""

    op: Literal["combine"]
    terms: list[Term]
    offset: Operand | None = None
    """0 by default."""

    out: Name | None = None
    """Keeps the result on the device under this name, which may be an operand's."""


@dataclass(kw_only=True)
class DotRequest:
    """The sum of x times y, element by element."""

    x: Operand
    y: Operand
    out: Name | None = None
    """Keeps the result on the device, as an array of shape `[]`."""


@dataclass(kw_only=True)
class DotStep:
    """The sum of x times y, element by element."""

    op: Literal["dot"]
    x: Operand
    y: Operand
    out: Name | None = None
    """Keeps the result on the device, as an array of shape `[]`."""


@dataclass(kw_only=True)
class Entry:
    """One row of the present table."""

    bytes: int
    """Device memory, without the caches'. A view has none, and a group shows its members'."""

    caches: list[Cache]
    dtype: Dtype
    holds: int
    """How many times it must be deleted before it goes."""

    in_use: int
    """How many other running calls use it."""

    kind: EntryKind
    name: Name
    origin: list[int]
    """The lowest index on each axis."""

    shape: list[int]
    version: int
    """Changes with the entry, and never recurs in the session. It is also the ETag."""

    details: dict[str, Any] | None = None
    """Facts of its kind, such as a matrix's layout or a spline's degree."""

    group: Name | None = None
    """The group of which it is a member."""

    members: list[Name] | None = None
    """A group's members."""

    of: Name | None = None
    """A view's parent."""


@dataclass(kw_only=True)
class EvaluateRequest:
    """A resident spline's values, or derivatives, at some points."""

    spline: Name
    coordinates: list[Operand] | None = None
    """An operand for each axis, all of one shape."""

    derivatives: list[list[int]] | None = None
    """Lists of one order for each axis, such as `[[0, 0], [1, 0]]`."""

    grid: list[Operand] | None = None
    """A flat list for each axis. The points are all their crossings."""

    out: Name | None = None
    """Keeps the result on the device under this name."""

    outside: Outside | None = None
    """`error` by default."""

    points: Operand | None = None
    """Shape (m, d), or (m) for one axis. Give this, `coordinates` or `grid`."""


@dataclass(kw_only=True)
class EvaluateStep:
    """A resident spline's values, or derivatives, at some points."""

    op: Literal["evaluate"]
    spline: Name
    coordinates: list[Operand] | None = None
    """An operand for each axis, all of one shape."""

    derivatives: list[list[int]] | None = None
    """Lists of one order for each axis, such as `[[0, 0], [1, 0]]`."""

    grid: list[Operand] | None = None
    """A flat list for each axis. The points are all their crossings."""

    out: Name | None = None
    """Keeps the result on the device under this name."""

    outside: Outside | None = None
    """`error` by default."""

    points: Operand | None = None
    """Shape (m, d), or (m) for one axis. Give this, `coordinates` or `grid`."""


@dataclass(kw_only=True)
class FitRequest:
    """The spline that takes `values` at the crossings of `axes`."""

    axes: list[Operand]
    """The nodes of each axis, which strictly ascend or strictly descend."""

    out: Name
    """The spline's name."""

    values: Operand
    """One axis for each of `axes`, then any component axes."""

    boundary: Any | None = None
    """One value for all axes, or a list with one for each. Each is `not-a-knot` or `natural` or `clamped` or `periodic` or `mirror`."""

    degree: Any | None = None
    """One value for all axes, or a list with one for each. Each is `integer`."""

    period: Any | None = None
    """One value for all axes, or a list with one for each. Each is `number`."""


@dataclass(kw_only=True)
class FitStep:
    """The spline that takes `values` at the crossings of `axes`."""

    axes: list[Operand]
    """The nodes of each axis, which strictly ascend or strictly descend."""

    op: Literal["fit"]
    out: Name
    """The spline's name."""

    values: Operand
    """One axis for each of `axes`, then any component axes."""

    boundary: Any | None = None
    """One value for all axes, or a list with one for each. Each is `not-a-knot` or `natural` or `clamped` or `periodic` or `mirror`."""

    degree: Any | None = None
    """One value for all axes, or a list with one for each. Each is `integer`."""

    period: Any | None = None
    """One value for all axes, or a list with one for each. Each is `number`."""


@dataclass(kw_only=True)
class IntegrateRequest:
    """The exact integral of each of a spline's components over a box."""

    spline: Name
    lower: list[float] | None = None
    """A number for each axis, by default where the domain starts."""

    out: Name | None = None
    """Keeps the result on the device under this name."""

    upper: list[float] | None = None
    """
    A number for each axis, by default where the domain ends. Each that is below its `lower`
    changes the sign. On a periodic axis the box may span any number of periods.
    """


@dataclass(kw_only=True)
class IntegrateStep:
    """The exact integral of each of a spline's components over a box."""

    op: Literal["integrate"]
    spline: Name
    lower: list[float] | None = None
    """A number for each axis, by default where the domain starts."""

    out: Name | None = None
    """Keeps the result on the device under this name."""

    upper: list[float] | None = None
    """
    A number for each axis, by default where the domain ends. Each that is below its `lower`
    changes the sign. On a periodic axis the box may span any number of periods.
    """


@dataclass(kw_only=True)
class InterpolateRequest:
    """A table's values between its nodes. The fit is cached under `values`, if that is a name."""

    axes: list[Operand]
    """The nodes of each axis, which strictly ascend or strictly descend."""

    values: Operand
    """One axis for each of `axes`, then any component axes."""

    boundary: Any | None = None
    """One value for all axes, or a list with one for each. Each is `not-a-knot` or `natural` or `clamped` or `periodic` or `mirror`."""

    coordinates: list[Operand] | None = None
    """An operand for each axis, all of one shape."""

    derivatives: list[list[int]] | None = None
    """Lists of one order for each axis, such as `[[0, 0], [1, 0]]`."""

    grid: list[Operand] | None = None
    """A flat list for each axis. The points are all their crossings."""

    method: InterpolationMethod | None = None
    """`cubic` by default."""

    out: Name | None = None
    """Keeps the result on the device under this name."""

    outside: Outside | None = None
    """`error` by default."""

    period: Any | None = None
    """One value for all axes, or a list with one for each. Each is `number`."""

    points: Operand | None = None
    """Shape (m, d), or (m) for one axis. Give this, `coordinates` or `grid`."""


@dataclass(kw_only=True)
class InterpolateStep:
    """A table's values between its nodes. The fit is cached under `values`, if that is a name."""

    axes: list[Operand]
    """The nodes of each axis, which strictly ascend or strictly descend."""

    op: Literal["interpolate"]
    values: Operand
    """One axis for each of `axes`, then any component axes."""

    boundary: Any | None = None
    """One value for all axes, or a list with one for each. Each is `not-a-knot` or `natural` or `clamped` or `periodic` or `mirror`."""

    coordinates: list[Operand] | None = None
    """An operand for each axis, all of one shape."""

    derivatives: list[list[int]] | None = None
    """Lists of one order for each axis, such as `[[0, 0], [1, 0]]`."""

    grid: list[Operand] | None = None
    """A flat list for each axis. The points are all their crossings."""

    method: InterpolationMethod | None = None
    """`cubic` by default."""

    out: Name | None = None
    """Keeps the result on the device under this name."""

    outside: Outside | None = None
    """`error` by default."""

    period: Any | None = None
    """One value for all axes, or a list with one for each. Each is `number`."""

    points: Operand | None = None
    """Shape (m, d), or (m) for one axis. Give this, `coordinates` or `grid`."""


@dataclass(kw_only=True)
class MatrixRequest:
    """
    CSR (`shape`, `indptr`, `indices`, `data`), COO (`shape`, `row`, `col`, `data`) or `dense`.
    Entries may come in any order, and duplicates are summed.
    """

    col: Operand | None = None
    """The column of each entry."""

    data: Operand | None = None
    """The value of each entry."""

    dense: Operand | None = None
    """A list of rows. Its zeros are left out of the matrix."""

    index_base: int | None = None
    """1 if indices, those of `indptr` too, start at 1. 0 by default."""

    indices: Operand | None = None
    """The column of each entry, row by row."""

    indptr: Operand | None = None
    """Where each row starts in `indices` and `data`, and where the last one ends."""

    row: Operand | None = None
    """The row of each entry."""

    shape: list[ShapeItem] | None = None
    """The numbers of rows and columns."""

    symmetric: bool | None = None
    """Whether the entries are one triangle, which is to be mirrored."""


@dataclass(kw_only=True)
class MatvecRequest:
    """A matrix times a vector, or times several."""

    matrix: Name
    x: Operand
    """One number for each column of the matrix, or shape (columns, k) for k vectors."""

    out: Name | None = None
    """Keeps the result on the device under this name, which may be that of `x`."""


@dataclass(kw_only=True)
class MatvecStep:
    """A matrix times a vector, or times several."""

    matrix: Name
    op: Literal["matvec"]
    x: Operand
    """One number for each column of the matrix, or shape (columns, k) for k vectors."""

    out: Name | None = None
    """Keeps the result on the device under this name, which may be that of `x`."""


@dataclass(kw_only=True)
class SolveColumn:
    """The figures of one right-hand side."""

    iterations: int
    """The iterations that led to x."""

    relative_residual: float
    """‖b − Ax‖ / ‖b‖, recomputed from x."""

    scaled_residual: float
    """The same, with each row divided by its largest entry."""

    status: SolveStatus
    condition_estimate: float | None = None
    """CG's estimate, from below, of the preconditioned matrix's condition number."""

    history: list[float] | None = None
    """The method's own relative residual at the start and after each iteration."""


@dataclass(kw_only=True)
class SolveRequest:
    """A x = b, for one right-hand side or several."""

    b: Operand
    """One number for each row, or shape (rows, k) for k systems."""

    matrix: Name
    allow_unconverged: bool | None = None
    """Returns the last good iterate in place of the error `not_converged`."""

    atol: float | None = None
    """A residual that is small enough whatever b is. 0 by default."""

    history: bool | None = None
    """Returns the relative residual at each iteration."""

    max_iterations: int | None = None
    """100,000 by default."""

    method: SolveMethod | None = None
    """`auto` by default."""

    out: Name | None = None
    """Keeps x on the device under this name, which may be that of `b` or `x0`."""

    preconditioner: Preconditioner | None = None
    """`auto` by default: what `prepare` chose, or else Jacobi until multigrid pays."""

    rtol: float | None = None
    """The residual to reach, relative to b. 1e-8 by default."""

    stop: StoppingRule | None = None
    """`strict` by default."""

    x0: Operand | None = None
    """A first guess, of the shape of `b`."""


@dataclass(kw_only=True)
class SolveStep:
    """A x = b, for one right-hand side or several."""

    b: Operand
    """One number for each row, or shape (rows, k) for k systems."""

    matrix: Name
    op: Literal["solve"]
    allow_unconverged: bool | None = None
    """Returns the last good iterate in place of the error `not_converged`."""

    atol: float | None = None
    """A residual that is small enough whatever b is. 0 by default."""

    history: bool | None = None
    """Returns the relative residual at each iteration."""

    max_iterations: int | None = None
    """100,000 by default."""

    method: SolveMethod | None = None
    """`auto` by default."""

    out: Name | None = None
    """Keeps x on the device under this name, which may be that of `b` or `x0`."""

    preconditioner: Preconditioner | None = None
    """`auto` by default: what `prepare` chose, or else Jacobi until multigrid pays."""

    rtol: float | None = None
    """The residual to reach, relative to b. 1e-8 by default."""

    stop: StoppingRule | None = None
    """`strict` by default."""

    x0: Operand | None = None
    """A first guess, of the shape of `b`."""


Step: TypeAlias = (
    CombineStep
    | DotStep
    | EvaluateStep
    | FitStep
    | IntegrateStep
    | InterpolateStep
    | MatvecStep
    | PrepareStep
    | SmoothStep
    | SolveStep
    | UpdateValuesStep
)


@dataclass(kw_only=True)
class StepResult:
    """What the step's operation answers, without `stats`."""

    columns: list[SolveColumn] | None = None
    """Each column's figures, if `b` has two axes."""

    condition_estimate: float | None = None
    """CG's estimate, from below, of the preconditioned matrix's condition number."""

    entry: Entry | None = None
    history: list[float] | None = None
    """
    For one right-hand side, the method's own relative residual at the start and after each
    iteration.
    """

    iterations: int | None = None
    """The iterations that led to x."""

    method: SolveMethod | None = None
    """The method that ran last."""

    points_outside: int | None = None
    """How many points were outside the domain. One with a NaN coordinate is not counted."""

    preconditioner: Preconditioner | None = None
    """The preconditioner that ran last."""

    relative_residual: float | None = None
    """‖b − Ax‖ / ‖b‖, recomputed from x."""

    scaled_residual: float | None = None
    """The same, with each row divided by its largest entry."""

    status: SolveStatus | None = None
    values: Values | None = None
    """The result, unless it stayed on the device under `out`."""

    x: Values | None = None
    """The solution, unless it stayed on the device under `out`."""


@dataclass(kw_only=True)
class Totals:
    """The sum of a session's statistics."""

    calls: int
    device_to_host: Traffic
    host_to_device: Traffic
    kernel_launches: int
    present: Lookups
    time_ms: float
    """The sum of the calls' `time_ms.total`."""


@dataclass(kw_only=True)
class Transfer:
    """All the copies of one thing, in one direction, for one reason."""

    bytes: int
    copies: int
    direction: Direction
    reason: TransferReason
    what: str
    """An entry's name, an operand's field, or `status`."""


@dataclass(kw_only=True)
class Waste:
    """Transfers that could have been avoided."""

    advice: str
    bytes: int
    """How many bytes they moved."""

    kind: WasteKind
    times: int
    """How many uploads were needless."""

    what: str


@dataclass(kw_only=True)
class RunRequest:
    """Operations to do in order. Each step is one call, and those that have completed stay."""

    steps: list[Step]
    repeat: int | None = None
    """How many times to do all the steps. 1 by default."""


@dataclass(kw_only=True)
class Stats:
    """What a call moved between host and device, and what it did there."""

    device: str
    device_to_host: Traffic
    host_to_device: Traffic
    kernel_launches: int
    """CUDA kernels, those of replayed graphs included. 0 on the CPU device."""

    present: Lookups
    time_ms: Times
    transfers: list[Transfer]


@dataclass(kw_only=True)
class ValuesResponse:
    stats: Stats
    values: Values | None = None
    """The result, unless it stayed on the device under `out`."""


@dataclass(kw_only=True)
class ArrayResponse:
    entry: Entry
    stats: Stats
    values: Values


@dataclass(kw_only=True)
class EntryResponse:
    entry: Entry
    stats: Stats


@dataclass(kw_only=True)
class EvaluateResponse:
    points_outside: int
    """How many points were outside the domain. One with a NaN coordinate is not counted."""

    stats: Stats
    values: Values | None = None
    """
    The points' axes, one for `derivatives` if that was given, and the component axes. It is
    absent if it stayed on the device under `out`.
    """


@dataclass(kw_only=True)
class HealthResponse:
    stats: Stats
    status: str
    """Always `ok`."""


@dataclass(kw_only=True)
class InfoResponse:
    device: str
    """`cpu` or `cuda:N`."""

    draining: bool
    host_memory: Memory
    key_memory: Memory
    """The caller's key's share of the device's."""

    memory: Memory
    """The device's."""

    replica: str
    running_calls: int
    sessions: int
    stats: Stats
    version: str
    waiting_calls: int
    model: str | None = None
    """The GPU's model."""


@dataclass(kw_only=True)
class NewJobResponse:
    id: str
    stats: Stats


@dataclass(kw_only=True)
class NewSessionResponse:
    device: str
    """`cpu` or `cuda:N`."""

    id: str
    """Keep it secret: on a server with no key, it is all that guards the session."""

    stats: Stats


@dataclass(kw_only=True)
class PrepareResponse:
    """What `auto` will now use."""

    entry: Entry
    method: SolveMethod
    preconditioner: Preconditioner
    stats: Stats


@dataclass(kw_only=True)
class Problem:
    """An error. Some codes add fields, such as `missing`, `line`, `step`, `reason` and `result`."""

    code: ErrorCode
    detail: str
    """The cause and the cure."""

    stats: Stats
    status: int
    title: str
    type: str
    """Always `about:blank`: `code` tells problems apart."""


@dataclass(kw_only=True)
class RecentCall:
    call: str
    """The method and the route within the session, such as `POST solve`."""

    number: int
    """Counts the session's calls from 1."""

    stats: Stats
    succeeded: bool


@dataclass(kw_only=True)
class RunResponse:
    completed: int
    """How many steps were done, over all repeats."""

    results: list[StepResult]
    """What each step of the last repeat answered."""

    stats: Stats


@dataclass(kw_only=True)
class SessionResponse:
    entries: list[Entry]
    """The present table, by name."""

    jobs: list[str]
    """The ids of its jobs, oldest first."""

    memory: Memory
    """The session's quota of device memory."""

    stats: Stats
    totals: Totals


@dataclass(kw_only=True)
class SmoothResponse:
    entry: Entry
    iterations: int
    """Those of CG, for the component that took the most."""

    relative_residual: float
    """That of the normal equations, for the worst component."""

    stats: Stats


@dataclass(kw_only=True)
class SolveResponse:
    """With several right-hand sides, each figure is the worst of the columns'."""

    iterations: int
    """The iterations that led to x."""

    method: SolveMethod
    """The method that ran last."""

    preconditioner: Preconditioner
    """The preconditioner that ran last."""

    relative_residual: float
    """‖b − Ax‖ / ‖b‖, recomputed from x."""

    scaled_residual: float
    """The same, with each row divided by its largest entry."""

    stats: Stats
    status: SolveStatus
    columns: list[SolveColumn] | None = None
    """Each column's figures, if `b` has two axes."""

    condition_estimate: float | None = None
    """CG's estimate, from below, of the preconditioned matrix's condition number."""

    history: list[float] | None = None
    """
    For one right-hand side, the method's own relative residual at the start and after each
    iteration.
    """

    x: Values | None = None
    """The solution, unless it stayed on the device under `out`."""


@dataclass(kw_only=True)
class TransfersResponse:
    """A session's transfers by entry and reason, and the waste among them, each largest first."""

    recent: list[RecentCall]
    """The last calls that used the device, oldest first."""

    stats: Stats
    totals: Totals
    transfers: list[Transfer]
    waste: list[Waste]


@dataclass(kw_only=True)
class JobResponse:
    id: str
    progress: Progress
    state: JobState
    stats: Stats
    error: Problem | None = None
    """Why it failed, or where it was cancelled, with the job's statistics."""

    result: RunResponse | None = None
    """What `run` would have answered, with the job's statistics."""
