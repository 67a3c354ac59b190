"""Sessions: a present table on a server, and the calls on it."""

import functools
import io
import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Protocol, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _npy, steps
from ._call import Call, Made, are_small, on_device
from ._json import load
from ._link import Link, path
from ._transport import Body, Transport
from .errors import NoSession, NotPresent, PreconditionFailed, Unreachable
from .handles import Array, Group, Handle, dtype_name, integers
from .jobs import Job, with_arrays
from .matrices import Matrix
from .models import (
    Entry,
    InfoResponse,
    RunResponse,
    SessionResponse,
    Stats,
    TransfersResponse,
)
from .results import Evaluation, Result
from .splines import Spline, at_points
from .steps import EndOptions, InterpolateOptions, Operand, Out, Step, Term

_KINDS = {"array": Array, "view": Array, "group": Group, "matrix": Matrix, "spline": Spline}
_FILE_PIECE = 1 << 20

File = str | os.PathLike[str]


class Sparse(Protocol):
    """A SciPy sparse array or matrix."""

    def tocsr(self) -> Any: ...


def connect(
    url: str | None = None,
    *,
    key: str | None = None,
    idle_timeout: float | None = None,
    memory_limit: int | None = None,
    timeout: float | None = None,
) -> "Session":
    """Opens a session, which `with` or `close` ends.

    `url` defaults to $RESIDUUM_URL or http://127.0.0.1:8080, and `key` to $RESIDUUM_API_KEY.
    `timeout` is how many seconds a call may go without a byte from the server.
    """
    transport = Transport(url, key, timeout)
    body = {"idle_timeout_s": idle_timeout, "memory_limit": memory_limit}
    return Session(Link(transport, transport.json("POST", "/v1/sessions", body)["id"]), True)


def attach(
    session_id: str, url: str | None = None, *, key: str | None = None, timeout: float | None = None
) -> "Session":
    """Joins a session that is open. Leaving its `with` block does not end it."""
    session = Session(Link(Transport(url, key, timeout), session_id), False)
    session.table()
    return session


class Session:
    """Threads may share one. `name` keeps an entry in the table after its handle has gone."""

    def __init__(self, link: Link, is_own: bool) -> None:
        self._link, self._is_own = link, is_own
        self.id, self.url = link.id, link.transport.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            self.close() if self._is_own else self._link.collect()
        except Unreachable:
            if failure is None:
                raise

    def __repr__(self) -> str:
        return f"<residuum.Session on {self.url}>"

    def close(self) -> None:
        """Ends the session: cancels its calls and jobs, and frees its entries."""
        if not self.closed:
            with suppress(NoSession):
                self._link.transport.json("DELETE", self._link.base)
            self._link.has_ended = True
        self._link.transport.close()

    @property
    def closed(self) -> bool:
        """Whether it is known to have ended."""
        return self._link.has_ended

    @property
    def page(self) -> str:
        """The address at which a browser shows this session."""
        return f"{self.url}/#{self.id}"

    @property
    def last_stats(self) -> Stats | None:
        """What this thread's last call moved and did."""
        return self._link.last_stats

    def info(self) -> InfoResponse:
        """The server's device, memory and load."""
        return load(InfoResponse, self._link.transport.json("GET", "/v1/info"))

    def status(self) -> SessionResponse:
        """The session's entries, memory, jobs and total statistics."""
        return load(SessionResponse, self._link.json("GET", ""))

    def table(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in self.status().entries}

    def transfers(self) -> TransfersResponse:
        """What has crossed the bus, and which of it need not have."""
        return load(TransfersResponse, self._link.json("GET", "/transfers"))

    def __getitem__(self, name: str) -> Any:
        """A handle of the entry's kind."""
        return _KINDS[Handle(self._link, name).entry.kind](self._link, name)

    def __contains__(self, name: str) -> bool:
        try:
            self[name]
        except NotPresent:
            return False
        return True

    def _put(
        self,
        kind: type[Made],
        name: str | None,
        body: Any,
        if_absent: bool = False,
        **query: Any,
    ) -> Made:
        folder = "matrices" if kind is Matrix else f"{kind.__name__.lower()}s"
        tail = "/file" if isinstance(body, Body) else ""
        headers = {"If-None-Match": "*"} if if_absent else {}

        def create(handle: Made) -> None:
            # Asking first saves sending the body, and the header settles a race.
            if not (if_absent and handle.name in self):
                with suppress(PreconditionFailed):
                    call.send("PUT", path(folder, handle.name, tail), body, query, headers)

        with Call(self._link) as call:
            return call.make(kind, name, create)

    @overload
    def upload(
        self, values: Sparse, name: str | None = None, *, if_absent: bool = False
    ) -> Matrix: ...

    @overload
    def upload(
        self, values: Mapping[str, ArrayLike], name: str | None = None, *, if_absent: bool = False
    ) -> Group: ...

    @overload
    def upload(
        self,
        values: ArrayLike,
        name: str | None = None,
        *,
        if_absent: bool = False,
        origin: int | Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
    ) -> Array: ...

    def upload(
        self, values: Any, name: str | None = None, *, if_absent: bool = False, **options: Any
    ) -> Handle:
        """Copies an array, a SciPy sparse matrix or a dict of arrays (a group) to the device.

        With `if_absent`, an entry that has the name already is left as it is.
        """
        if hasattr(values, "tocsr"):
            return self.matrix(**_sparse_parts(values), name=name, if_absent=if_absent, **options)
        if isinstance(values, Mapping):
            return self._put(Group, name, _archive(values), if_absent, **options)
        query = _array_query(**options)
        return self._put(Array, name, _npy.write(_npy.numbers(values)), if_absent, **query)

    def full(
        self,
        shape: int | Sequence[int],
        fill: float,
        name: str | None = None,
        *,
        origin: int | Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
    ) -> Array:
        """An array that is made on the device, so that nothing crosses the bus."""
        body = {"shape": integers(shape), "fill": _npy.numbers(fill)}
        return self._put(Array, name, body | _array_query(origin, dtype))

    def matrix(
        self,
        dense: Operand | None = None,
        *,
        shape: Sequence[int] | None = None,
        indptr: Operand | None = None,
        indices: Operand | None = None,
        row: Operand | None = None,
        col: Operand | None = None,
        data: Operand | None = None,
        index_base: Literal[0, 1] | None = None,
        symmetric: bool | None = None,
        name: str | None = None,
        if_absent: bool = False,
    ) -> Matrix:
        """A matrix from its CSR or COO arrays, or a dense one. `symmetric` mirrors a triangle."""
        parts = {"indptr": indptr, "indices": indices, "row": row, "col": col}
        body = steps.operands(**parts, data=data, dense=dense)
        body |= {"shape": integers(shape), "index_base": index_base, "symmetric": symmetric}
        return self._put(Matrix, name, body, if_absent)

    def spline(
        self,
        knots: Sequence[Operand],
        coefficients: Operand,
        degree: int | Sequence[int],
        name: str | None = None,
        *,
        periodic: bool | Sequence[bool] | None = None,
    ) -> Spline:
        """A spline from its parts, as SciPy's `NdBSpline` takes them."""
        body = steps.operands(coefficients=coefficients)
        body |= {"knots": [steps.operand(axis) for axis in knots], "degree": degree}
        return self._put(Spline, name, body | {"periodic": periodic})

    def _put_file(self, kind: type[Made], file: File, name: str | None, **query: Any) -> Made:
        with open(file, "rb") as source:
            pieces = iter(functools.partial(source.read, _FILE_PIECE), b"")
            return self._put(kind, name, Body(pieces, None), **query)

    def load_matrix(self, file: File, name: str | None = None) -> Matrix:
        """Streams a Matrix Market file, gzipped or not, or SciPy's sparse npz."""
        return self._put_file(Matrix, file, name)

    def load_array(
        self,
        file: File,
        name: str | None = None,
        *,
        origin: int | Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        shape: int | Sequence[int] | None = None,
        format: Literal["npy", "raw"] | None = None,
        order: Literal["C", "F"] | None = None,
    ) -> Array:
        """Streams npy, Matrix Market or CSV. Raw bytes need `shape`, and `order` above one axis."""
        query = _array_query(origin, dtype) | {"shape": integers(shape)}
        return self._put_file(Array, file, name, **query, format=format, order=order)

    def dot(self, x: Operand, y: Operand, *, out: Out = None) -> Result:
        """The sum of x times y: a float, or with `out` a handle."""
        with Call(self._link) as call:
            step = steps.dot(x, y, out=out)
            answer = call.operate(Result, step, "values", stays=False, is_small=True)
        answer.values = float(answer.values) if out is None else answer.values
        return answer

    def combine(
        self, *terms: Operand | Term, offset: Operand | None = None, out: Out = None
    ) -> Result:
        """The sum of the terms and the offset: a handle if any operand is, or with `out`."""
        step = steps.combine(*terms, offset=offset, out=out)
        parts = [step["offset"], *(part for term in step["terms"] for part in term.values())]
        with Call(self._link) as call:
            stays, is_small = on_device(*parts), are_small(*parts)
            return call.operate(Result, step, "values", stays=stays, is_small=is_small)

    def fit(
        self,
        values: Operand,
        axes: Sequence[Operand],
        degree: int | Sequence[int] | None = None,
        *,
        name: str | None = None,
        **options: Unpack[EndOptions],
    ) -> Spline:
        """The spline through values on a grid. It is cubic unless `degree` says otherwise."""

        def create(spline: Spline) -> None:
            call.post(steps.fit(values, axes, degree, out=spline, **options))

        with Call(self._link) as call:
            return call.make(Spline, name, create)

    def interpolate(
        self,
        values: Operand,
        axes: Sequence[Operand],
        points: Operand | None = None,
        *,
        out: Out = None,
        **options: Unpack[InterpolateOptions],
    ) -> Evaluation:
        """Fits and evaluates. Where `values` is a handle, the fit is kept until that changes."""
        with Call(self._link) as call:
            return at_points(call, steps.interpolate(values, axes, points, out=out, **options))

    def run(self, steps: Iterable[Step], repeat: int = 1) -> RunResponse:
        """Does steps from `residuum.steps` in order, `repeat` times, in one round trip."""
        with Call(self._link) as call:
            answer = call.send("POST", "/run", {"steps": list(steps), "repeat": repeat})
        run = load(RunResponse, with_arrays(answer))
        run.stats = self.last_stats or run.stats
        return run

    def start(self, steps: Iterable[Step], repeat: int = 1) -> Job:
        """As `run`, but it returns at once."""
        with Call(self._link) as call:
            return call.start(list(steps), repeat)


def _array_query(origin: Any = None, dtype: DTypeLike | None = None) -> dict[str, Any]:
    return {"origin": integers(origin), "dtype": dtype_name(dtype)}


def _sparse_parts(matrix: Any) -> dict[str, Any]:
    """CSR, CSC and COO keep the order of their `data`, for `update_values`."""
    if matrix.format in ("csc", "coo"):
        coo = matrix.tocoo(copy=False)
        return {"shape": coo.shape, "row": coo.row, "col": coo.col, "data": coo.data}
    csr = matrix.tocsr()
    entries = {"indices": csr.indices[: csr.nnz], "data": csr.data[: csr.nnz]}
    return {"shape": csr.shape, "indptr": csr.indptr, **entries}


def _archive(arrays: Mapping[str, ArrayLike]) -> Body:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _npy.numbers(values))
    return Body([file.getbuffer()], file.getbuffer().nbytes)
