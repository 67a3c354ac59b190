"""Linear systems with known properties, and a solve whose answer is checked outside the server."""

import numpy as np
import scipy.sparse as sp

METHODS = ["cg", "minres", "bicgstab", "gmres"]
PRECONDITIONERS = ["none", "jacobi", "block-jacobi", "fsai", "amg"]


def tridiagonal(n):
    return sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n), format="csr")


def poisson(side):
    return sp.kronsum(tridiagonal(side), tridiagonal(side), format="csr")


def laplacian(side, rng):
    """A grid's graph Laplacian with random weights, which is singular."""
    edges = sp.triu(poisson(side), 1).tocsr()
    edges.data = rng.uniform(0.5, 2, edges.nnz)
    edges = edges + edges.T
    return (sp.diags_array(edges.sum(axis=1)) - edges).tocsr()


def diffusion(side, rng, shift=0.01):
    return (laplacian(side, rng) + shift * sp.eye_array(side * side)).tocsr()


def convection(side):
    upwind = sp.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(side, side))
    return (poisson(side) + sp.kronsum(upwind, 0.3 * upwind)).tocsr()


def saddle_point(side, rng):
    n, m = side * side, side
    constraints = sp.random_array((m, n), density=3 / n, rng=rng) + sp.eye_array(m, n)
    return sp.block_array([[poisson(side), constraints.T], [constraints, None]], format="csr")


def residuals(a, b, x):
    """Each column's relative residual, as it is and with rows divided by their largest entries."""
    a = sp.csr_array(a)
    b, x = (np.reshape(v, (a.shape[0], -1)) for v in (b, x))
    sizes = abs(a).max(axis=1).toarray().reshape(-1, 1)
    sizes[sizes == 0] = sizes.max() or 1

    def relative(above, below):
        unit = np.maximum(abs(below).max(axis=0), 1e-300)
        above, below = (np.linalg.norm(v / unit, axis=0) for v in (above, below))
        return above / np.maximum(below, 1e-300)

    r = b - a @ x
    return relative(r, b), relative(r / sizes, b / sizes)


def solve(session, a, b, upload=True, **options):
    """Solves as `A`, and checks that the figures and the status are true of the x returned."""
    if upload:
        session.upload_matrix("A", a)
    result = session.post("solve", matrix="A", b=b, **options)
    result["x"] = np.array(result["x"])
    plain, scaled = (figure.max() for figure in residuals(a, b, result["x"]))
    rounding = 1e-15 * np.max(abs(sp.csr_array(a)) @ abs(result["x"])) / (np.max(np.abs(b)) or 1)
    assert abs(result["relative_residual"] - plain) <= 0.01 * plain + 10 * rounding
    if result["status"] == "converged" and not options.get("atol"):
        allowed = 1.01 * options.get("rtol", 1e-8) + rounding
        assert plain <= allowed
        assert scaled <= allowed or options.get("stop") == "residual"
    return result
