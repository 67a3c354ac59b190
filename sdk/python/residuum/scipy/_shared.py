"""The session that the SciPy stand-ins use, and their handling of arguments."""

import atexit
import os
import threading
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _npy
from ..errors import ResiduumError
from ..session import Session, connect

_lock = threading.Lock()
_given: Session | None = None
# By process, since a fork must not end its parent's.
_opened: dict[int, Session] = {}


def use(session: Session | None) -> None:
    """From now on, work in this session. `None` goes back to the default."""
    global _given
    _given = session


def session() -> Session:
    if _given:
        return _given
    with _lock:
        if os.getpid() not in _opened or _opened[os.getpid()].closed:
            _opened[os.getpid()] = connect()
        return _opened[os.getpid()]


@atexit.register
def _close() -> None:
    with suppress(KeyError, ResiduumError):
        _opened[os.getpid()].close()


def unsupported(what: str, instead: str = "use SciPy itself") -> NotImplementedError:
    return NotImplementedError(f"residuum.scipy does not support {what}: {instead}")


def real(values: ArrayLike) -> NDArray[np.float64]:
    array = _npy.numbers(values)
    if array.dtype.kind == "c":
        raise unsupported("complex numbers", "treat the real and imaginary parts apart")
    return array.astype(np.float64, copy=False)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A write to it would not reach the server, so it fails."""
    view = array.view()
    view.flags.writeable = False
    return view


def orders(nu: ArrayLike | None, rank: int) -> list[list[int]]:
    wanted = np.zeros(rank, int) if nu is None else np.asarray(nu).astype(int, casting="same_kind")
    if wanted.shape != (rank,) or (wanted < 0).any():
        raise ValueError(f"nu needs an order of 0 or more for each of the {rank} axes")
    return [wanted.tolist()]


def rows(points: NDArray[np.float64], rank: int) -> NDArray[np.float64]:
    if points.shape[-1:] != (rank,):
        raise ValueError(f"the points have shape {points.shape}, and the last axis must be {rank}")
    return points.reshape(-1, rank)
