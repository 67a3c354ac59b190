"""One operation as its user sees it: host arrays go up, it runs, and its result comes down."""

import dataclasses
import json
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPResponse
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _npy
from ._json import Json, Model, load
from ._link import Link, path
from .errors import Unreachable
from .handles import Array, Handle, name_in
from .jobs import Job
from .models import Stats
from .steps import Step

Made = TypeVar("Made", bound=Handle)

# Past this many elements, JSON costs more than the two extra calls of a temporary entry.
_MOST_INLINE = 512


def _added(first: Any, second: Any) -> Any:
    if isinstance(first, str):
        return first
    if not dataclasses.is_dataclass(first):
        return first + second
    names = (field.name for field in dataclasses.fields(first))
    sums = {name: _added(getattr(first, name), getattr(second, name)) for name in names}
    return dataclasses.replace(first, **sums)  # type: ignore[type-var]


class Call:
    """Its temporary entries go when it ends, and its statistics are the sum of its requests'."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._stats: Stats | None = None
        self._temporary: list[Array] = []
        self._staged: dict[int, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for handle in self._temporary:
            handle._discard()
        # What is left stays queued for the next call.
        with suppress(Unreachable):
            self.link.collect()

    def _count(self, stats: Stats | None = None) -> None:
        stats = stats or self.link.last_stats
        self._stats = self.link.last_stats = _added(self._stats, stats) if self._stats else stats

    def _scratch(self, role: str) -> Array:
        self._temporary.append(Array(self.link, self.link.new_name(role))._own())
        return self._temporary[-1]

    def encode(self, value: Any, role: str = "") -> Any:
        """As JSON, with names for handles and for the arrays that it uploads."""
        if isinstance(value, dict):
            return {key: self.encode(item, key) for key, item in value.items() if item is not None}
        if type(value) in (list, tuple):
            return [self.encode(item, role) for item in value]
        if isinstance(value, Handle):
            return name_in(self.link, value)
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            return value
        # JSON would lose the shape of an empty array, and the type of an f32 one.
        fits = 0 < value.size <= _MOST_INLINE and value.dtype != np.float32
        if value.ndim == 0 or (fits and np.isfinite(value).all()):
            return _npy.inline(value)
        if id(value) not in self._staged:
            self._staged[id(value)] = self._scratch(role).upload(value).name
            self._count()
        return self._staged[id(value)]

    def send(self, method: str, route: str, body: Any, *options: Any) -> Json:
        answer = self.link.json(method, route, self.encode(body), *options)
        self._count()
        return answer

    def make(self, kind: type[Made], name: str | None, create: Callable[[Made], object]) -> Made:
        """A handle on the entry that `create` makes. It owns the entry unless that has a name."""
        handle = kind(self.link, name or self.link.new_name(kind.__name__.lower()))
        create(handle)
        handle.stats = self.link.last_stats
        return handle if name else handle._own()

    def start(self, steps: list[Step], repeat: int) -> Job:
        job = self.send("POST", "/jobs", {"steps": steps, "repeat": repeat})["id"]
        self.link.borrowed[job], self._temporary = (steps, self._temporary), []
        return Job(self.link, job, len(steps), repeat)

    def post(self, step: Step) -> Json:
        return self._perform(self.encode(step), progress=False)

    def _perform(self, step: Step, progress: bool) -> Json:
        if not progress:
            answer = self.link.json("POST", f"/{step.pop('op')}", step)
            self._count()
            return answer
        job = Job(self.link, self.link.json("POST", "/jobs", {"steps": [step]})["id"])
        try:
            result = job._outcome(progress=True)
        except KeyboardInterrupt:
            job.cancel()
            raise
        self._count(load(Stats, result["stats"]))
        return {**result["results"][0], "stats": result["stats"]}

    def operate(
        self,
        model: type[Model],
        step: Step,
        field: str,
        *,
        stays: bool,
        is_small: bool,
        progress: bool = False,
    ) -> Model:
        """The answer, whose `field` is a handle if there is an `out` or it `stays`."""
        out, body = step.get("out"), self.encode(step)
        result: Any
        if out is not None:
            answer = self._perform(body, progress)
            result = out if isinstance(out, Handle) else Array(self.link, out)
        elif is_small and not stays:
            answer = self._perform(body, progress)
            result = np.array(answer.pop(field), float)
        else:
            result = Array(self.link, self.link.new_name(field))
            answer = self._perform({**body, "out": result.name}, progress)
            result._own().stats = self._stats
            if not stays:
                self._temporary.append(result)
                result = result.download()
                self._count()
        return self._answer(model, answer, field, result)

    def operate_on_npy(self, model: type[Model], step: Step, subject: str, field: str) -> Model:
        """The same in one round trip, for a matrix's `b` or a spline's `points` on the host."""
        kind, given = ("matrices", "b") if subject == "matrix" else ("splines", "points")
        route = path(kind, name_in(self.link, step[subject]), f"/{step['op']}")
        query = {key: value for key, value in step.items() if key not in ("op", subject, given)}

        def read(answer: HTTPResponse) -> tuple[Json, NDArray[Any]]:
            return json.loads(answer.headers["Residuum-Result"]), _npy.read(answer)

        answer, result = self.link.request(read, "POST", route, _npy.write(step[given]), query)
        self._count()
        return self._answer(model, answer, field, result)

    def _answer(self, model: type[Model], answer: Json, field: str, result: Any) -> Model:
        loaded: Any = load(model, {**answer, "stats": None})
        loaded.stats = self._stats
        setattr(loaded, field, result)
        return loaded


def on_device(*operands: Any) -> bool:
    return any(isinstance(operand, Handle | str) for operand in operands)


def are_small(*operands: Any) -> bool:
    arrays = (operand for operand in operands if isinstance(operand, np.ndarray))
    return all(0 < a.size <= _MOST_INLINE and a.dtype != np.float32 for a in arrays)
