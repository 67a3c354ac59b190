"""Handles: the Python side of entries of the present table."""

import io
import operator
import weakref
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPResponse
from typing import Any, Literal, NoReturn, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _npy
from ._json import load
from ._link import Link, path
from .errors import NoSession, NotPresent
from .models import Entry, Stats

_DTYPES = {"f64": "float64", "f32": "float32", "i32": "int32", "i64": "int64"}


def dtype_name(dtype: DTypeLike | None) -> str | None:
    """The server's name for a NumPy dtype."""
    if dtype is None or (isinstance(dtype, str) and dtype in _DTYPES):
        return dtype
    for name, known in _DTYPES.items():
        if np.dtype(dtype).name == known:
            return name
    raise TypeError(f"the server keeps {', '.join(_DTYPES.values())}, and not {np.dtype(dtype)}")


class Handle:
    """An entry that you named stays until it is released. Any other goes with its handle."""

    def __init__(self, link: Link, name: str) -> None:
        self._link, self.name = link, name
        self.stats: Stats | None = None
        """Those of the call that made the entry."""
        self._finaliser: weakref.finalize[..., Any] | None = None
        self._views: weakref.WeakSet[Handle] = weakref.WeakSet()

    def _own(self, parent: "Handle | None" = None) -> Self:
        self._finaliser = weakref.finalize(self, self._link.garbage.append, (self.name, parent))
        if parent is not None:
            parent._views.add(self)
        return self

    def _disown(self) -> None:
        # What the finaliser kept alive must stay too.
        if self._finaliser and (parts := self._finaliser.detach()):
            ((_, parent),) = parts[2]
            if parent is not None:
                parent._disown()

    def _discard(self) -> None:
        """Queues the entry for release, after its unnamed views."""
        for view in list(self._views):
            view._discard()
        if self._finaliser:
            self._finaliser()

    @property
    def entry(self) -> Entry:
        """Its row of the present table, as it is now."""
        return load(Entry, self._link.json("GET", path("entries", self.name))["entry"])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.entry.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_DTYPES[self.entry.dtype])

    def retain(self) -> Self:
        """Adds a hold, so that the entry needs one more `release`."""
        self._link.json("POST", path("entries", self.name, "/retain"))
        return self

    def release(self, *, finalize: bool = False) -> int:
        """Takes one hold away, or all, and returns how many are left. At 0 the entry goes."""
        if self._views and (finalize or self.entry.holds == 1):
            for view in list(self._views):
                view._discard()
        route, query = path("entries", self.name), {"finalize": finalize or None}
        holds: int = self._link.json("DELETE", route, query=query)["entry"]["holds"]
        if not holds and self._finaliser:
            self._finaliser.detach()
        return holds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(NotPresent, NoSession):
            self.release()

    def __repr__(self) -> str:
        return f"<residuum.{type(self).__name__} {self.name!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a handle cannot be copied or pickled: use attach(session.id)[handle.name]")


def _window_part(part: Any) -> str:
    if isinstance(part, slice) and part.step in (None, 1):
        bounds = (part.start, part.stop)
        return ":".join("" if bound is None else str(operator.index(bound)) for bound in bounds)
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return str(int(part))
    raise IndexError(f"a window has integers, slices with no step and one ..., and not {part!r}")


def _as_tuple(key: Any) -> Any:
    """In brackets, `None` is NumPy's new axis and not the lack of a window."""
    return (key,) if key is None else key


class Array(Handle):
    """An array or a view. Its indices start at `origin`, and a negative one is just an index."""

    # NumPy would otherwise download it, unseen, for `ndarray + handle`.
    __array_ufunc__ = None
    __iter__ = None

    @property
    def origin(self) -> tuple[int, ...]:
        return tuple(self.entry.origin)

    def _window(self, key: Any) -> str | None:
        if key is None or isinstance(key, str):
            return key
        parts = list(key) if isinstance(key, tuple) else [key]
        if not any(part is ... for part in parts):
            parts.append(...)
        if len(parts) == 1:
            return None
        at = next(index for index, part in enumerate(parts) if part is ...)
        parts[at : at + 1] = [slice(None)] * (len(self.shape) - len(parts) + 1)
        return ",".join(map(_window_part, parts))

    def view(
        self, window: Any = None, *, shape: tuple[int, ...] | None = None, name: str | None = None
    ) -> "Array":
        """An alias that always shows this array's values, with the same indices.

        `window` is text such as `":,-2:104"`, or `np.s_[:, -2:104]`. `shape` reshapes it.
        """
        view = Array(self._link, name or self._link.new_name("view"))
        body = {"of": self.name, "window": self._window(window), "shape": integers(shape)}
        self._link.json("PUT", path("views", view.name), body)
        view.stats = self._link.last_stats
        if name:
            self._disown()
            return view
        return view._own(self)

    def __getitem__(self, window: Any) -> "Array":
        return self.view(_as_tuple(window))

    def __setitem__(self, window: Any, values: "ArrayLike | Array") -> None:
        """Writes in place. A number fills the window, and a handle is copied on the device."""
        # With no window at all, the server would replace the array, whatever the values' shape.
        text = self._window(_as_tuple(window)) or ",".join(":" * len(self.shape)) or None
        if isinstance(values, Array):
            with self.view(text) as target:
                body = {"terms": [{"array": name_in(self._link, values)}], "out": target.name}
                self._link.json("POST", "/combine", body)
                stats = self._link.last_stats
            self._link.last_stats = stats
            return
        array = _npy.numbers(values)
        if text is None:
            self.upload(array.reshape(()), dtype=self.dtype)
        elif array.ndim == 0:
            fill = {"fill": _npy.inline(array)}
            self._link.json("PUT", path("arrays", self.name), fill, {"window": text})
        else:
            self.upload(array, text)

    def upload(
        self,
        values: ArrayLike,
        window: Any = None,
        *,
        origin: tuple[int, ...] | None = None,
        dtype: DTypeLike | None = None,
    ) -> Self:
        """Replaces the array with these values, or overwrites a window of it."""
        query = {"window": self._window(window), "origin": integers(origin)}
        query["dtype"] = dtype_name(dtype)
        body = _npy.write(_npy.numbers(values))
        self._link.json("PUT", path("arrays", self.name, "/file"), body, query)
        return self

    @overload
    def download(
        self,
        window: Any = None,
        *,
        order: Literal["C", "F"] = "C",
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]: ...

    @overload
    def download(
        self,
        window: Any = None,
        *,
        order: Literal["C", "F"] = "C",
        out: NDArray[Any] | None = None,
        unless_version: int,
    ) -> NDArray[Any] | None: ...

    def download(
        self,
        window: Any = None,
        *,
        order: Literal["C", "F"] = "C",
        out: NDArray[Any] | None = None,
        unless_version: int | None = None,
    ) -> NDArray[Any] | None:
        """The values, in a new array or in `out`. `None` if the entry is at `unless_version`."""
        query = {"window": self._window(window), "order": None if order == "C" else order}
        if out is not None:
            if not (out.flags.forc and out.flags.writeable):
                raise ValueError("`out` must be contiguous and writeable")
            query |= {"order": "F" if out.flags.fnc else None, "dtype": dtype_name(out.dtype)}
        headers = {} if unless_version is None else {"If-None-Match": f'"{unless_version}"'}

        def read(answer: HTTPResponse) -> NDArray[Any] | None:
            if answer.status == 304:
                answer.read()
                return None
            return _npy.read(answer, out)

        route = path("arrays", self.name, "/file")
        return self._link.request(read, "GET", route, None, query, headers)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("the values are on the server, so they can only be copied")
        return np.asarray(self.download(), dtype)

    def __float__(self) -> float:
        return float(self.download().item())


class Group(Handle):
    """Arrays that come and go together. `group["u"]` is the entry `group.u`."""

    def __getitem__(self, member: str) -> Array:
        return _Member(self, member)

    def __iter__(self) -> Iterator[str]:
        return (name.removeprefix(f"{self.name}.") for name in self.entry.members or ())

    def download(self) -> dict[str, NDArray[Any]]:
        """All its members, as they are at one instant."""
        return download_archive(self._link, path("groups", self.name, "/file"))


class _Member(Array):
    """It keeps its group alive, and its views count as the group's."""

    def __init__(self, group: Group, member: str) -> None:
        super().__init__(group._link, f"{group.name}.{member}")
        self._group, self._views = group, group._views

    def _disown(self) -> None:
        self._group._disown()


def download_archive(link: Link, route: str) -> dict[str, NDArray[Any]]:
    with np.load(io.BytesIO(link.request(HTTPResponse.read, "GET", route))) as archive:
        return dict(archive)


def integers(values: Any) -> list[int] | None:
    """A shape or an origin, from one integer or several."""
    if values is None:
        return None
    return [operator.index(value) for value in (values if np.iterable(values) else [values])]


def name_in(link: Link, handle: Handle) -> str:
    if handle._link.id != link.id:
        raise ValueError(f"{handle!r} belongs to another session")
    return handle.name
