"""Fitting and evaluating splines, beside CuPy on a GPU, and interpn and SciPy on the CPU.

Each table is an outer product of random vectors, so its spline is a product of SciPy's splines of
one axis, and any answer is cheap to check. Rows marked `resident` give the server's own time.
"""

import functools
import importlib
import importlib.util
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline

from harness import Server, Session, from_npy, npy

from .measure import Bench, check_close, cupy_time, median_time

Array = NDArray[Any]
F64, F32 = np.dtype("f8"), np.dtype("f4")
HESSIAN = [
    [i, j, order - i - j]
    for order in range(3)
    for i in range(order + 1)
    for j in range(order + 1 - i)
]
# For each type and edge of a cube, the speed-ups that evaluating and fitting aim for.
TARGETS: dict[tuple[np.dtype[Any], int], tuple[float, float]] = {
    (F64, 64): (2.48, 2.9),
    (F64, 256): (4.14, 2.28),
    (F64, 512): (3.95, 2.25),
    (F32, 64): (2.03, 2.5),
    (F32, 256): (3.02, 2.78),
    (F32, 512): (3.88, 3.18),
}


def server_time(session: Session, operation: str, **request: Any) -> float:
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 0.05 and len(times) < 30):
        times.append(session.post(operation, **request)["stats"]["time_ms"]["total"] / 1e3)
    return statistics.median(times[1:])


class Table:
    """Values under `v`, their spline under `s`, and random points under `p`."""

    def __init__(
        self,
        bench: Bench,
        session: Session,
        shape: Sequence[int],
        dtype: np.dtype[Any] = F64,
        degree: int = 3,
        components: int = 1,
        uneven: bool = False,
    ) -> None:
        self.bench, self.session, self.dtype, self.degree = bench, session, dtype, degree
        self.rng = np.random.default_rng(0)
        self.name = f"{'f32' if dtype == F32 else 'f64'} {'×'.join(map(str, shape))}"
        self.shape = [min(n, 12 + n % 5) for n in shape] if bench.quick else list(shape)
        self.axes = [np.arange(n, dtype=float) for n in self.shape]
        for axis in self.axes if uneven else []:
            axis[1:-1] += self.rng.uniform(-0.3, 0.3, len(axis) - 2)
        self.factors = [self.rng.uniform(0.5, 1, n) for n in self.shape]
        self.scales = [np.arange(1.0, components + 1)] if components > 1 else []
        vectors = [vector.astype(dtype) for vector in self.factors + self.scales]
        self.values = functools.reduce(np.multiply.outer, vectors)
        session.upload("v", self.values)
        for a, axis in enumerate(self.axes):
            session.upload(f"x{a}", axis)
        self.fit_time = self.fit(degree)
        self.count = 1000 if bench.quick else 10**7 if bench.on_gpu else 5 * 10**5
        self.use_points(unit_points(self.count, len(shape)) * (np.array(self.shape) - 1.0))

    def fit(self, degree: int) -> float:
        self.degree, axes = degree, [f"x{a}" for a in range(len(self.axes))]
        return server_time(self.session, "fit", values="v", axes=axes, degree=degree, out="s")

    def use_points(self, points: Array) -> None:
        self.points = points.astype(self.dtype, copy=False)
        self.session.upload("p", self.points)

    def check(self, found: Array, points: Array, orders: list[list[int]] | None = None) -> None:
        pairs = zip(self.axes, self.factors, strict=True)
        splines = [make_interp_spline(x, y, self.degree) for x, y in pairs]

        def expected(order: list[int]) -> Array:
            along = zip(splines, points.T, order, strict=True)
            product = np.prod([spline(x, nu) for spline, x, nu in along], axis=0)
            return functools.reduce(np.multiply.outer, self.scales, product)

        wanted = np.stack([expected(order) for order in orders or [[0] * len(splines)]], 1)
        check_close(found.reshape(wanted.shape), wanted, 1e-11 if self.dtype == F64 else 1e-5)

    def evaluate(self, points: str = "p", **options: Any) -> float:
        """Checks the answers at the end of the batch, and returns the time."""
        request = {"spline": "s", "points": points, "out": "y", **options}
        seconds, shape = server_time(self.session, "evaluate", **request), self.result_shape()
        last = min(2000, len(self.points))
        found = self.session.download("y", window=f"{shape[0] - last}:" + ",:" * (len(shape) - 1))
        self.check(found, self.points[-last:], options.get("derivatives"))
        self.session.delete("entries/y")
        return seconds

    def result_shape(self) -> list[int]:
        shape: list[int] = self.session.entry("y")["shape"]
        return shape

    @property
    def library(self) -> tuple[str, Any, str, Callable[[Callable[[], Any]], float]]:
        """The peer's name, its arrays, its SciPy, and its clock."""
        if self.bench.on_gpu:
            return "CuPy", importlib.import_module("cupy"), "cupyx.scipy", short(cupy_time)
        return "SciPy", np, "scipy", short(median_time)

    def peer_evaluator(self) -> Callable[[Any], Any]:
        _, xp, scipy, _ = self.library
        evaluate = importlib.import_module(f"{scipy}.ndimage").map_coordinates
        options = {"order": self.degree, "prefilter": False, "mode": "mirror"}
        return functools.partial(evaluate, xp.asarray(self.values), **options)

    def map_coordinates(self, scaled: float = 1) -> dict[str, Any]:
        name, xp, _, clock = self.library
        evaluate, points = self.peer_evaluator(), xp.asarray(self.points).T.copy()
        seconds = clock(lambda: evaluate(points))
        return {"peer": f"{name} map_coordinates", "peer_seconds": seconds * scaled}

    def map_coordinates_from_host(self) -> dict[str, Any]:
        """The table is resident. The points start on the host, and the values end there."""
        name, xp, _, clock = self.library
        evaluate, to_host = self.peer_evaluator(), xp.asnumpy if self.bench.on_gpu else np.asarray
        seconds = clock(lambda: to_host(evaluate(xp.asarray(self.points).T)))
        return {"peer": f"{name} map_coordinates, with its copies", "peer_seconds": seconds}

    def spline_filter(self) -> dict[str, Any]:
        name, xp, scipy, clock = self.library
        ndimage, values = importlib.import_module(f"{scipy}.ndimage"), xp.asarray(self.values)
        seconds = clock(lambda: ndimage.spline_filter(values, self.degree, output=self.dtype))
        return {"peer": f"{name} spline_filter", "peer_seconds": seconds}

    def nd_b_spline(self) -> dict[str, Any]:
        name, xp, scipy, clock = self.library
        knots = tuple(xp.asarray(make_interp_spline(x, x, self.degree).t) for x in self.axes)
        peer = importlib.import_module(f"{scipy}.interpolate").NdBSpline
        spline, points = peer(knots, xp.asarray(self.values), self.degree), xp.asarray(self.points)
        return {"peer": f"{name} NdBSpline", "peer_seconds": clock(lambda: spline(points))}

    def add(self, case: str, seconds: float, **figures: Any) -> None:
        self.bench.add("evaluate", f"{self.name} {case}", "resident", seconds, **figures)

    def add_evaluation(self, case: str, **figures: Any) -> float:
        seconds = self.evaluate()
        moved = self.values.nbytes + self.points.nbytes + len(self.points) * self.dtype.itemsize
        self.add(case, seconds, floor_bytes=moved, **figures)
        return seconds

    def add_fit(self, target: float | None = None) -> None:
        moved, peer = 2 * self.values.nbytes, self.spline_filter()
        self.bench.add("fit", self.name, "resident", self.fit_time, moved, target=target, **peer)


def short(clock: Callable[..., float]) -> Callable[[Callable[[], Any]], float]:
    return functools.partial(clock, budget=0.03)


@functools.lru_cache(1)
def unit_points(count: int, rank: int) -> Array:
    return np.random.default_rng(1).random((count, rank))


def cubes(bench: Bench, session: Session) -> None:
    for (dtype, edge), (evaluation, fit) in TARGETS.items():
        if not bench.on_gpu and (edge > 256 or dtype == F32):
            continue
        table = Table(bench, session, [edge] * 3, dtype)
        table.add_fit(fit if bench.on_gpu else None)
        target = evaluation if bench.on_gpu else None
        value = table.add_evaluation("cubic", target=target, **table.map_coordinates())
        if edge < 512:
            seconds = table.evaluate(derivatives=HESSIAN)
            table.add("with gradient and Hessian", seconds, note=f"{seconds / value:.2f} values")
        if edge < 512 and dtype == F64:
            seconds = Table(bench, session, [edge] * 3, components=3).evaluate()
            table.add("three components", seconds, note=f"{seconds / value:.2f} values")
            table = Table(bench, session, [edge] * 3, uneven=True)
            table.add_evaluation(
                "uneven", target=8 if bench.on_gpu else None, **table.nd_b_spline()
            )
        table.fit(1)
        table.add_evaluation("linear", target=1, **table.map_coordinates())


def layouts(bench: Bench, session: Session) -> None:
    table = Table(bench, session, [256] * 3)
    random, middle = table.points, np.array(table.shape) // 2
    xp = table.library[1]
    cells = (xp.asarray(random).astype(int) * xp.asarray([1 << 20, 1 << 10, 1])).sum(1)
    order = xp.argsort(cells)
    cases: dict[str, Callable[[], Array]] = {
        "sorted": lambda: random[order.get() if bench.on_gpu else order],
        "in one cell": lambda: middle + random / table.shape,
        "along a line": lambda: random[:, :1] * [1, 0.7, 0.2],
        "half in one cell": lambda: np.where(random[:, :1] < middle, random, middle),
    }
    for case, points in cases.items():
        table.use_points(points())
        table.add_evaluation(f"points {case}", target=1, **table.map_coordinates())


def shapes(bench: Bench, session: Session) -> None:
    large = 4099 if bench.on_gpu else 1499
    for shape in [[10**6], [301, 257], [large, large - 98], [37, 41, 29, 31]]:
        table = Table(bench, session, shape)
        # CuPy's `spline_filter` cannot launch on one long axis.
        if len(shape) > 1 or not bench.on_gpu:
            table.add_fit()
        table.add_evaluation("cubic", target=1, **table.map_coordinates())
    table = Table(bench, session, [97, 101, 103])
    for degree in [2, 5]:
        table.fit(degree)
        table.add_evaluation(f"degree {degree}", target=1, **table.map_coordinates())


def batches(bench: Bench, session: Session) -> None:
    table = Table(bench, session, [256] * 3)
    points, count = table.points, table.count
    if bench.on_gpu or bench.quick:
        session.put("arrays/many", shape=[10 * count, 3], fill=0)
        for part in range(10):
            session.put("views/part", of="many", window=f"{part * count}:{(part + 1) * count},:")
            session.post("combine", terms=[{"array": "p"}], out="part")
        table.add(f"{10 * count:.0e} points", table.evaluate("many"), **table.map_coordinates(10))
    body, replies = npy(points), []
    path = "splines/s/evaluate"
    seconds = median_time(lambda: replies.append(session.request("POST", path, body).ok().body))
    table.check(from_npy(replies[-1])[-1000:], points[-1000:])
    rate = f"{(len(body) + len(replies[-1])) / seconds / 1e9:.2f} GB/s"
    peer = table.map_coordinates_from_host()
    bench.add("evaluate", f"{table.name} {count:.0e} points", "npy", seconds, note=rate, **peer)
    for fewer in [count // 10, count // 100, 1]:
        table.use_points(points[:fewer])
        table.add(f"{fewer:.0e} points", table.evaluate(), **table.map_coordinates())
    empty = median_time(lambda: session.get("entries/s"))
    seconds = median_time(lambda: session.post("evaluate", spline="s", points="p", out="y"))
    note = f"{(seconds - empty) * 1e6:.0f} µs over an empty request"
    bench.add("evaluate", f"{table.name} one point", "JSON", seconds, note=note)


def grids(bench: Bench, session: Session) -> None:
    table = Table(bench, session, [64] * 3)
    line = np.linspace(0, table.shape[0] - 1, round(table.count ** (1 / 3)))
    session.upload("g", line)
    seconds = server_time(session, "evaluate", spline="s", grid=["g"] * 3, out="y")
    points = np.stack(np.meshgrid(line, line, line, indexing="ij"), -1)
    table.check(session.download("y", window="5,:,:"), points[5].reshape(-1, 3))
    table.use_points(points.reshape(-1, 3))
    note = f"{table.evaluate() / seconds:.1f} times as fast as its points"
    table.add(f"on a grid of {len(line)}³", seconds, note=note, **table.map_coordinates())


def one_thread(bench: Bench, _: Session) -> None:
    if bench.server.device != "cpu" or not importlib.util.find_spec("interpn"):
        return
    with Server(device="cpu", env={"RAYON_NUM_THREADS": "1"}) as server, server.session() as alone:
        for edge in [64, 256]:
            table = Table(bench, alone, [edge] * 3)
            peer = {"peer": "interpn", "peer_seconds": interpn_time(table)}
            table.add("cubic on one thread", table.evaluate(), target=1.5, **peer)


def interpn_time(table: Table) -> float:
    """The faster of its two cubics."""
    interpn, columns = importlib.import_module("interpn"), list(table.points.T.copy())
    grid, out = (table.shape, np.zeros(3), np.ones(3), table.values.ravel()), np.empty(table.count)
    peers = [interpn.MulticubicRegular.new(*grid), interpn.MultiBsplineRegular.new(*grid)]
    return min(median_time(functools.partial(peer.eval, columns, out)) for peer in peers)


def run(bench: Bench) -> None:
    for part in [cubes, layouts, batches, grids, shapes, one_thread]:
        if bench.wants(part.__name__):
            with bench.server.session() as session:
                part(bench, session)
