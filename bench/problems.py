"""Symmetric positive definite systems of the kinds that users bring, each made in seconds.

Run as `python -m bench.problems FOLDER [NAME ...]`, it writes them for `--problems FOLDER`.
"""

import argparse
import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.spatial import Delaunay, KDTree

Sparse = Any
Field = NDArray[np.float64]


def diffusion(conductivity: Field, stretch: tuple[float, ...] = (1, 1, 1)) -> Sparse:
    """Cell-centred finite volumes, held at zero outside the box."""
    shape, bands = conductivity.shape, {0: np.zeros(conductivity.size)}
    for axis, edge in enumerate(shape):
        resistance = np.pad(
            1 / conductivity, [(int(a == axis),) * 2 for a in range(len(shape))], mode="edge"
        )
        cut = functools.partial(np.take, axis=axis)
        faces = (
            2
            * stretch[axis]
            / (cut(resistance, range(edge + 1)) + cut(resistance, range(1, edge + 2)))
        )
        ahead = cut(faces, range(1, edge + 1))
        bands[0] += (cut(faces, range(edge)) + ahead).ravel()
        ahead.swapaxes(0, axis)[-1] = 0
        step = int(np.prod(shape[axis + 1 :]))
        bands[step] = bands[-step] = -ahead.ravel()[:-step]
    return sp.diags_array(list(bands.values()), offsets=list(bands), format="csr")


def poisson(edge: int, axes: int = 3) -> Sparse:
    return diffusion(np.ones((edge,) * axes))


def anisotropic(edge: int) -> Sparse:
    return diffusion(np.ones((edge, edge)), (1, 1e-3))


def reservoir(edge: int) -> Sparse:
    """Thin layers of rock whose permeability is log-normal."""
    noise = gaussian_filter(np.random.default_rng(5).normal(size=(edge,) * 3), sigma=(1, 3, 3))
    return diffusion(np.exp(noise * (2 / noise.std())))


def inclusions(edge: int) -> Sparse:
    """Scattered blocks that conduct a million times better than their surroundings."""
    blocks = np.random.default_rng(6).random((edge // 6 + 1,) * 3) < 0.15
    cells = blocks[np.ix_(*[np.arange(edge) // 6] * 3)]
    return diffusion(np.where(cells, 1e6, 1.0))


def heat_step(edge: int) -> Sparse:
    """An implicit time step, short enough for Jacobi to compete."""
    return poisson(edge) + 0.5 * sp.eye_array(edge**3)


def line(edge: int, beside: float, middle: float, before: float | None = None) -> Sparse:
    values = np.array([beside if before is None else before, middle, beside], float)
    return sp.diags_array(values, offsets=[-1, 0, 1], shape=(edge, edge), format="csr")


def rotated(edge: int) -> Sparse:
    """Bilinear elements, with diffusion 100 times as strong at 30 degrees to the grid."""
    mass, stiffness, slope = line(edge, 1 / 6, 2 / 3), line(edge, -1, 2), line(edge, 0.5, 0, -0.5)
    c, s, weak = np.cos(np.pi / 6), np.sin(np.pi / 6), 0.01
    a = (c * c + weak * s * s) * sp.kron(stiffness, mass, "csr")
    a += (s * s + weak * c * c) * sp.kron(mass, stiffness, "csr")
    return a - 2 * (1 - weak) * c * s * sp.kron(slope, slope, "csr")


def bricks(edge: int) -> Sparse:
    """The 27-point Laplacian of trilinear elements, on cells of unequal sides."""
    mass, stiffness = line(edge, 1 / 6, 2 / 3), line(edge, -1, 2)
    plane = sp.kron(stiffness, mass, "csr") + 1.5 * sp.kron(mass, stiffness, "csr")
    return sp.kron(plane, mass, "csr") + 2 * sp.kron(sp.kron(mass, mass), stiffness, "csr")


def laplacian(pairs: NDArray[Any], weights: Field, nodes: int) -> Sparse:
    links = sp.csr_array((weights, tuple(pairs.T.astype(np.int32))), (nodes, nodes))
    links = links + links.T
    return (sp.diags_array(links.sum(axis=1)) - links).tocsr()


def network(edge: int) -> Sparse:
    """Resistors from random points in a square to their four nearest, with a few grounded."""
    rng, nodes = np.random.default_rng(7), edge * edge
    points = rng.random((nodes, 2))
    points = points[np.lexsort((points[:, 0], (points[:, 1] * edge).astype(int)))]
    nearest = KDTree(points).query(points, 5)[1][:, 1:]
    pairs = np.column_stack([np.repeat(np.arange(nodes), 4), nearest.ravel()])
    leaks = np.where(rng.random(nodes) < 1e-4, 1, 1e-7)
    return laplacian(pairs, rng.lognormal(0, 1, len(pairs)), nodes) + sp.diags_array(leaks)


def tetrahedra(edge: int, period: int = 10) -> Sparse:
    """Linear elements with slivers, on a shaken body-centred lattice, numbered at random.

    The shaking repeats, so one period is meshed and its rows serve for all.
    """
    rng, margin = np.random.default_rng(8), 3
    shake = rng.uniform(-0.15, 0.15, (period, period, period, 2, 3))
    sites = np.indices((period + 2 * margin,) * 3 + (2,)).reshape(4, -1).T
    sites[:, :3] -= margin
    points = sites[:, :3] + sites[:, 3:] / 2 + shake[(*(sites[:, :3] % period).T, sites[:, 3])]
    own = np.asarray(np.all(sites[:, :3] // period == 0, axis=1))
    cells = Delaunay(points).simplices
    cells = cells[own[cells].any(axis=1)]
    affine = np.insert(points[cells], 3, 1, axis=2)
    slopes = np.linalg.inv(affine)[:, :3]
    local = slopes.swapaxes(1, 2) @ slopes * abs(np.linalg.det(affine))[:, None, None] / 6
    i, j = np.broadcast_arrays(cells[:, :, None], cells[:, None, :])
    tile = sp.csr_array((local[own[i]], (i[own[i]], j[own[i]]))).tocoo()

    size = 2 * edge**3
    numbers = np.full((edge + period + 2 * margin,) * 3 + (2,), -1, np.int32)
    numbers[(slice(margin, margin + edge),) * 3] = rng.permutation(size).reshape(
        edge, edge, edge, 2
    )
    places = np.ravel_multi_index(tuple((sites + ([margin] * 3 + [0])).T), numbers.shape)
    corners = np.array([(*at, 0) for at in itertools.product(range(0, edge, period), repeat=3)])
    shifts = np.ravel_multi_index(tuple(corners.T), numbers.shape)[:, None]
    rows, cols = (numbers.ravel()[shifts + places[ends]] for ends in tile.coords)
    inside = (rows >= 0) & (cols >= 0)
    values = np.broadcast_to(tile.data, rows.shape)[inside]
    a = sp.csr_array((values, (rows[inside], cols[inside])), (size, size))
    return (a + a.T) / 2


def brick_stiffness(poisson_ratio: float = 0.3) -> Field:
    """Between two corners and two directions of a unit cube: (8, 8, 3, 3)."""
    # Integrals along one axis, by whether each of the two shape functions is differentiated.
    integrals = np.array(
        [
            [[[1 / 3, 1 / 6], [1 / 6, 1 / 3]], [[-0.5, 0.5], [-0.5, 0.5]]],
            [[[-0.5, -0.5], [0.5, 0.5]], [[1, -1], [-1, 1]]],
        ]
    )
    slopes = np.empty((8, 8, 3, 3))
    for p, q in np.ndindex(3, 3):
        factors = [integrals[int(axis == p), int(axis == q)] for axis in range(3)]
        slopes[:, :, p, q] = functools.reduce(np.kron, factors)
    shear = 1 / (2 + 2 * poisson_ratio)
    bulk = 2 * shear * poisson_ratio / (1 - 2 * poisson_ratio)
    trace = np.trace(slopes, axis1=2, axis2=3)[..., None, None] * np.eye(3)
    return np.asarray(bulk * slopes + shear * (slopes.swapaxes(2, 3) + trace))


def elasticity(edge: int) -> Sparse:
    """Trilinear bricks of random stiffness, fixed at one face."""
    moduli = np.pad(np.random.default_rng(9).uniform(0.5, 2, (edge,) * 3), 1)
    grid, corners = (edge, edge + 1, edge + 1), list(np.ndindex(2, 2, 2))
    stiffness, stencil = brick_stiffness(), np.zeros((8, 3, 3, 3, 3, 3))
    for (a, own), (b, other) in itertools.product(enumerate(corners), repeat=2):
        stencil[(a, *(1 + np.subtract(other, own)))] = stiffness[a, b]
    around = [moduli[2 - i :, 1 - j :, 1 - k :][tuple(map(slice, grid))] for i, j, k in corners]
    blocks = np.stack(around, axis=-1).reshape(-1, 8) @ stencil.reshape(8, -1)
    nodes = np.arange(np.prod(grid), dtype=np.int32).reshape(grid)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(nodes, 1, constant_values=-1), (3,) * 3
    )
    columns = windows.reshape(-1, 27)
    present = columns >= 0
    starts = np.insert(np.cumsum(present.sum(axis=1)), 0, 0).astype(np.int32)
    a = sp.bsr_array((blocks.reshape(-1, 27, 3, 3)[present], columns[present], starts))
    return ((a + a.T) / 2).tocsr()


# Each with the edge of its grid.
PROBLEMS: dict[str, tuple[Callable[[int], Sparse], int]] = {
    "poisson3d-small": (poisson, 48),
    "poisson3d": (poisson, 256),
    "poisson2d": (functools.partial(poisson, axes=2), 2048),
    "anisotropic2d": (anisotropic, 2048),
    "reservoir3d": (reservoir, 160),
    "mesh3d": (tetrahedra, 80),
    "elasticity3d": (elasticity, 64),
    "inclusions3d": (inclusions, 101),
    "heat-step3d": (heat_step, 127),
    "rotated2d": (rotated, 999),
    "bricks3d": (bricks, 90),
    "network2d": (network, 700),
}


def make(name: str, shrink: float = 1) -> Sparse:
    """With `shrink` times fewer rows than its full size."""
    generate, edge = PROBLEMS[name]
    return generate(max(round(edge / shrink ** (1 / 2 if "2d" in name else 1 / 3)), 5))


def write(folder: Path, name: str) -> None:
    sp.save_npz(folder / f"{name}.npz", sp.csr_array(make(name)), compressed=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.problems", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(PROBLEMS))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(functools.partial(write, options.folder), options.names))
