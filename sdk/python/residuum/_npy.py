"""Arrays to and from npy, with no copy between the socket and the array's own memory."""

import functools
import io
import itertools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._transport import SMALL_BODY, Body

_PIECE = 1 << 17


def numbers(values: ArrayLike) -> NDArray[Any]:
    """As `np.asarray`, but it refuses whatever would arrive as something else."""
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise ValueError("the server has no masks: pass `values.filled(number)`")
    array = np.asarray(values)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"expected numbers, but got {type(values).__name__} of {array.dtype}")
    return array


def inline(array: NDArray[Any]) -> Any:
    """A finite array, or any one number, as JSON."""
    if array.dtype.kind == "c":
        raise TypeError("the server takes real numbers only")
    if array.dtype.kind == "b":
        array = array.astype(int)
    return array.tolist() if array.ndim or np.isfinite(array) else json.dumps(float(array))


@functools.lru_cache
def _header(dtype: str, shape: tuple[int, ...], is_fortran: bool) -> bytes:
    file = io.BytesIO()
    facts = {"descr": dtype, "fortran_order": is_fortran, "shape": shape}
    np.lib.format.write_array_header_1_0(file, facts)
    return file.getvalue()


@functools.lru_cache
def _facts(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(io.BytesIO(header))
    if dtype.kind not in "if":
        raise ValueError(f"a Residuum server sends no {dtype}")
    return shape, is_fortran, dtype


def _memory(array: NDArray[Any]) -> memoryview:
    """The bytes of a contiguous array, in the order in which they lie."""
    return array.ravel("A").view(np.uint8).data


def write(array: NDArray[Any]) -> Body:
    header = _header(array.dtype.str, array.shape, array.flags.fnc)
    pieces: Iterable[bytes | memoryview]
    if array.nbytes <= SMALL_BODY - len(header):
        return Body(header + array.tobytes("A"), len(header) + array.nbytes)
    if array.flags.forc:
        pieces = [_memory(array)]
    else:
        runs: Any = np.nditer(array, ["external_loop", "buffered"], order="C", buffersize=_PIECE)
        pieces = (run.tobytes() for run in runs)
    return Body(itertools.chain([header], pieces), len(header) + array.nbytes)


def read(source: io.BufferedIOBase, into: NDArray[Any] | None = None) -> NDArray[Any]:
    start = source.read(10)
    if not start.startswith(b"\x93NUMPY\x01"):
        raise ConnectionError("the answer is not npy")
    header = start[8:] + source.read(int.from_bytes(start[8:], "little"))
    shape, is_fortran, dtype = _facts(header)
    if into is None:
        into = np.empty(shape, dtype, "F" if is_fortran else "C")
    elif (into.shape, into.dtype) != (shape, dtype):
        raise ValueError(f"`out` is {into.dtype} {into.shape}, and the values are {dtype} {shape}")
    rest = _memory(into)
    while rest:
        if not (count := source.readinto(rest)):
            raise ConnectionError("the answer broke off")
        rest = rest[count:]
    return into
