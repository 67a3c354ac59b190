"""`scipy.sparse.linalg.cg`."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..matrices import Matrix
from ._shared import real, session, unsupported


def cg(
    A: Any,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: None = None,
) -> tuple[NDArray[Any], int]:
    """Returns x, and 0 if it converged or else the number of iterations.

    `A` may also be a `residuum.Matrix`, which saves uploading it each time. `M` may be a
    preconditioner's name, such as `"auto"` or `"amg"`, or the inverse of A's diagonal.
    """
    if callback is not None:
        raise unsupported(
            "a callback", "iterates stay on the device, but see Matrix.solve(history=)"
        )
    if isinstance(x0, str):
        raise unsupported(f"x0={x0!r}", "pass an array")
    if hasattr(A, "matvec") and not isinstance(A, Matrix):
        raise unsupported("a LinearOperator", "pass a sparse or dense matrix")
    if not isinstance(A, Matrix) and not hasattr(A, "tocsr"):
        A = np.atleast_2d(A)
    dtype = np.result_type(A.dtype, np.asarray(b).dtype)
    size = A.shape[0]
    b, x0 = _vector(b, size, "b"), None if x0 is None else _vector(x0, size, "x0")
    preconditioner = _preconditioner(M, A)
    with ExitStack() as temporary:
        if not isinstance(A, Matrix):
            real(np.empty(0, dtype))
            A = session().matrix(A) if isinstance(A, np.ndarray) else session().upload(A)
            temporary.enter_context(A)
        result = A.solve(
            b,
            # As in SciPy, b = 0 gives x = 0 whatever the guess.
            x0 if b.any() else None,
            method="cg",
            preconditioner=preconditioner,
            rtol=rtol,
            atol=atol,
            stop="residual",
            max_iterations=10 * size if maxiter is None else maxiter,
            allow_unconverged=True,
        )
    x = result.x.astype(np.float32) if dtype == np.float32 else result.x
    if result.status == "max_iterations" and maxiter:
        return x, maxiter
    return x, 0 if result.status == "converged" else max(result.iterations, 1)


def _vector(values: ArrayLike, size: int, name: str) -> NDArray[np.float64]:
    array = real(values)
    if array.shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} has shape {array.shape}, and A has {size} rows")
    return array.reshape(size)


def _preconditioner(M: Any, A: Any) -> str:
    if M is None or isinstance(M, str):
        return M or "none"
    if hasattr(M, "nonzero") and hasattr(A, "diagonal") and M.shape == A.shape:
        is_diagonal = np.array_equal(*M.nonzero())
        if is_diagonal and np.allclose(np.multiply(M.diagonal(), A.diagonal()), 1, 1e-6, 0):
            return "jacobi"
    raise unsupported("this M", 'pass "auto", "jacobi", "block-jacobi", "fsai" or "amg"')
