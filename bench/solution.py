"""The time to a right answer: after `prepare`, from a fresh matrix, and after new values."""

import contextlib
import functools
import importlib.util
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
from numpy.typing import NDArray

from harness import Problem, Server, Session

from . import problems
from .measure import Bench, cupy_time, median_time

RTOL = 1e-8
COLUMNS = 16
PARTS = ["indptr", "indices", "data"]
CHOICES = ["jacobi", "block-jacobi", "fsai", "amg"]
# Rounding keeps it from the strict rule.
UNSOLVABLE = {"ex15"}
# Milliseconds on an H200: CuPy's, then half the fastest multigrid peer's without and with set-up.
TARGETS = {
    "poisson3d-small": (57, 1.5, 4),
    "poisson3d": (1336, 41, 180),
    "poisson2d": (2562, 10.5, 55),
    "anisotropic2d": (5001, 10.5, 65),
    "reservoir3d": (547, 13.5, 61),
    "mesh3d": (149, 24, 43),
    "elasticity3d": (462, 34, 193),
}


@dataclass
class System:
    """A matrix whose arrays are resident, so that a fresh copy of it costs no upload."""

    session: Session
    name: str
    a: Any
    b: NDArray[Any]

    @property
    def csr_bytes(self) -> int:
        return int(12 * self.a.nnz + 4 * len(self.b))

    def upload(self) -> None:
        for part in PARTS:
            self.session.upload(part, getattr(self.a, part))
        self.session.upload("b", self.b)

    def renew(self) -> None:
        self.session.request("DELETE", "entries/A")
        self.session.put("matrices/A", shape=self.a.shape, **{part: part for part in PARTS})

    def prepare(self, **options: Any) -> dict[str, Any]:
        return self.session.post("prepare", matrix="A", **options)

    def solve(self, b: str = "b", **options: Any) -> dict[str, Any]:
        return self.session.post("solve", matrix="A", b=b, out="x", **options)

    def time_fresh(self, work: Callable[[], Any]) -> float:
        times = []
        for _ in range(3):
            self.renew()
            times.append(once(work))
        self.check(self.a, self.b)
        return statistics.median(times)

    def check(self, a: Any, b: NDArray[Any]) -> None:
        check_residual(a, self.session.download("x"), b)


def once(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def check_residual(a: Any, x: NDArray[Any], b: NDArray[Any], slack: float = 1.01) -> None:
    residual = np.max(np.linalg.norm(b - a @ x, axis=0) / np.linalg.norm(b, axis=0))
    if not residual <= slack * RTOL:
        raise AssertionError(f"an answer has the relative residual {residual:g}")


def time_cupy(system: System) -> float:
    import cupy
    from cupyx.scipy.sparse import csr_matrix, linalg

    a, b = csr_matrix(system.a), cupy.asarray(system.b)
    inverse = 1 / a.diagonal()
    jacobi = linalg.LinearOperator(a.shape, lambda r: inverse * r, dtype=b.dtype)
    cupy_time(lambda: linalg.cg(a, b, M=jacobi, maxiter=2), 1e-9)
    start = time.perf_counter()
    x = linalg.cg(a, b, rtol=RTOL, M=jacobi, maxiter=100_000)[0]
    cupy.cuda.Device().synchronize()
    seconds = time.perf_counter() - start
    # It stops on its recursive residual.
    check_residual(system.a, x.get(), system.b, slack=10)
    return seconds


def time_pyamg(system: System) -> tuple[float, float]:
    """The better of its two methods, without and with set-up."""
    import pyamg

    a, times = sp.csr_matrix(system.a), []
    for method in (pyamg.ruge_stuben_solver, pyamg.smoothed_aggregation_solver):
        start = time.perf_counter()
        levels = method(a)
        ready = time.perf_counter()
        x = levels.solve(system.b, tol=RTOL, accel="cg", maxiter=1000)
        end = time.perf_counter()
        with contextlib.suppress(AssertionError):
            check_residual(a, x, system.b, slack=10)
            times.append((end - ready, end - start))
    return min(alone for alone, _ in times), min(whole for _, whole in times)


def peers(bench: Bench, system: System) -> list[dict[str, Any]]:
    """For a solve after `prepare`, and for one with its set-up."""
    if bench.on_gpu:
        seconds = time_cupy(system)
        cupy, *ours = TARGETS.get(system.name, (1, 1, 1))
        return [{"peer": "CuPy", "peer_seconds": seconds, "target": cupy / ms} for ms in ours]
    if not importlib.util.find_spec("pyamg"):
        return [{}, {}]
    return [{"peer": "PyAMG", "peer_seconds": s, "target": 2} for s in time_pyamg(system)]


def describe(result: dict[str, Any]) -> str:
    return f"{result['method']}, {result['preconditioner']}, {result['iterations']} iterations"


def time_solves(bench: Bench, system: System) -> float:
    """Leaves the matrix prepared, and gives the time of a solve."""
    prepared, fresh = peers(bench, system)
    results = []
    seconds = system.time_fresh(lambda: results.append(system.solve()))
    bench.add("first solve", system.name, "JSON", seconds, note=describe(results[0]), **fresh)
    seconds = system.time_fresh(lambda: (system.prepare(), system.solve()))
    bench.add("prepare and solve", system.name, "JSON", seconds, **fresh)
    seconds, note = median_time(system.solve, 0.05), describe(system.solve())
    system.check(system.a, system.b)
    size = sum(cache["bytes"] for cache in system.session.entry("A").get("caches", []))
    note += f", caches {size / system.csr_bytes:.2f} times the CSR"
    bench.add("solve after prepare", system.name, "JSON", seconds, note=note, **prepared)
    return seconds


def time_columns(bench: Bench, system: System, single: float) -> None:
    b = np.random.default_rng(1).standard_normal((len(system.b), COLUMNS))
    system.session.upload("B", b)
    seconds = median_time(lambda: system.solve("B"), 0.05)
    system.check(system.a, b)
    figures: dict[str, Any] = {"peer": "one by one", "peer_seconds": COLUMNS * single}
    target = COLUMNS / 5 if bench.on_gpu and system.name == "elasticity3d" else 1
    bench.add(f"{COLUMNS} right-hand sides", system.name, "JSON", seconds, target=target, **figures)


def time_choices(bench: Bench, system: System, auto: float) -> None:
    """Each explicit choice gets at least as long as `auto` took."""
    times = {}
    for choice in CHOICES:
        with contextlib.suppress(Problem):
            system.prepare(preconditioner=choice)
            probe = median_time(
                lambda: system.solve(max_iterations=20, allow_unconverged=True), 1e-9
            )
            limit = 20 + int(40 * auto / probe) + 10**9 // (10**5 + 50 * len(system.b))
            times[choice] = median_time(functools.partial(system.solve, max_iterations=limit), 0.02)
    if times:
        best = min(times, key=times.__getitem__)
        figures: dict[str, Any] = {"peer": best, "peer_seconds": times[best], "target": 1 / 1.5}
        bench.add("auto, after prepare", system.name, "JSON", auto, **figures)


def time_refreshes(bench: Bench, system: System) -> None:
    """Each changes the material smoothly, as a Newton step does. `update-values` refreshes."""
    a, session = system.a, system.session
    system.renew()
    first = once(lambda: system.prepare(preconditioner="amg"))
    wave, lengths = np.sin(np.arange(a.shape[0]) * (6 / a.shape[0])), np.diff(a.indptr)
    growth = a.data * (np.repeat(wave, lengths) + wave[a.indices]) / 2
    # Rows keep their sums, as those of a diffusion do.
    excess = np.add.reduceat(growth, a.indptr[:-1]) - wave * a.sum(axis=1)
    growth[a.indices == np.repeat(np.arange(a.shape[0], dtype=np.int32), lengths)] -= excess
    for change in (0.1, 0.6):
        changed = sp.csr_array((a.data + change * growth, a.indices, a.indptr), a.shape)
        session.upload("new", changed.data)
        seconds = once(lambda: session.post("update-values", matrix="A", data="new"))
        figures: dict[str, Any] = {"peer": "first set-up", "peer_seconds": first, "target": 3}
        note = describe(system.solve())
        system.check(changed, system.b)
        bench.add(f"refresh after {change:.0%}", system.name, "JSON", seconds, note=note, **figures)


def measure_memory(bench: Bench, given: System) -> None:
    """A server of its own, since a peak never falls. It counts the matrix, b and x too."""
    with Server("--log", "warn", device=bench.server.device) as server, server.session() as session:
        system = replace(given, session=session)
        system.upload()
        system.renew()
        for part in PARTS:
            session.delete(f"entries/{part}")
        seconds = once(lambda: (system.prepare(), system.solve()))
        system.check(system.a, system.b)
        peak = server.get("v1/info")["memory"]["peak"]
    note = f"peak memory {peak / 1e9:.2f} GB, {peak / system.csr_bytes:.2f} times the CSR"
    bench.add("prepare and solve, on a new server", system.name, "JSON", seconds, note=note)


def makers(bench: Bench) -> dict[str, Callable[[], Any]]:
    def made(name: str) -> Any:
        shrink = 4000 if bench.quick else 1 if bench.on_gpu or "small" in name else 20
        return problems.make(name, shrink)

    if bench.problems:
        files = sorted(bench.problems.glob("*.npz"))
        table = {path.stem: functools.partial(sp.load_npz, path) for path in files}
    else:
        table = {name: functools.partial(made, name) for name in problems.PROBLEMS}
    return {name: make for name, make in table.items() if bench.wants(name)}


def time_real_matrices(bench: Bench) -> None:
    folder = bench.shared / "data/matrices" if bench.shared and not bench.quick else None
    for path in sorted(folder.glob("*.mtx.gz")) if folder else []:
        name = path.name.split(".")[0]
        if name in UNSOLVABLE or not bench.wants(name):
            continue
        if (a := sp.csr_array(scipy.io.mmread(path))).dtype.kind == "c":
            continue
        with bench.server.session() as session:
            system = System(session, name, a, a @ np.random.default_rng(0).random(a.shape[0]))
            system.upload()
            system.renew()
            system.prepare()
            auto = median_time(system.solve, 0.02)
            system.check(a, system.b)
            time_choices(bench, system, auto)


def run(bench: Bench) -> None:
    with ThreadPoolExecutor() as pool:
        pending = {name: pool.submit(make) for name, make in makers(bench).items()}
    for name in list(pending):
        a = sp.csr_array(pending.pop(name).result())
        a.sort_indices()
        with bench.server.session() as session:
            system = System(session, name, a, np.random.default_rng(0).standard_normal(a.shape[0]))
            system.upload()
            auto = time_solves(bench, system)
            if a.shape[0] <= 1_100_000:
                time_columns(bench, system, auto)
            time_choices(bench, system, auto)
            if name in ("poisson3d-small", "poisson2d", "reservoir3d"):
                time_refreshes(bench, system)
        if name == "poisson3d":
            measure_memory(bench, system)
    time_real_matrices(bench)
