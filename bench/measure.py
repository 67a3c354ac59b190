"""What each benchmark is given: a server, a clock and a table to fill."""

import functools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness import Server


@dataclass
class Row:
    """Times are in seconds. `target` is the speed-up over the peer that is aimed for."""

    feature: str
    case: str
    interface: str
    device: str
    seconds: float
    peer: str | None = None
    peer_seconds: float | None = None
    floor_seconds: float | None = None
    target: float | None = None
    note: str = ""

    @property
    def speedup(self) -> float | None:
        return self.peer_seconds / self.seconds if self.peer_seconds else None

    @property
    def over_floor(self) -> float | None:
        return self.seconds / self.floor_seconds if self.floor_seconds else None

    def __str__(self) -> str:
        def ratio(value: float | None) -> str:
            return f"{value:.2f}x" if value else "-"

        peer = f"{self.peer} {duration(self.peer_seconds)}" if self.peer_seconds else "-"
        cells = [self.feature, self.case, self.interface, self.device, duration(self.seconds), peer]
        cells += [ratio(self.speedup), ratio(self.target), ratio(self.over_floor), self.note]
        return f"| {' | '.join(cells)} |"


HEADING = """\
| Feature | Case | Interface | Device | Time | Peer | Speed-up | Target | Over floor | Note |
| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |"""


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def median_time(work: Callable[[], Any], budget: float = 0.2, warm: bool = True) -> float:
    """Repeats `work` for about `budget` seconds. It must not return before its work is done."""
    if warm:
        work()
    times: list[float] = []
    while sum(times) < budget and len(times) < 2000:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def cupy_time(work: Callable[[], Any], budget: float = 0.2) -> float:
    import cupy

    return median_time(lambda: (work(), cupy.cuda.Device().synchronize()), budget)


@dataclass
class Bench:
    server: Server
    # Tiny inputs, to check the benchmark itself.
    quick: bool
    # Whether the peers can use a GPU too.
    on_gpu: bool
    shared: Path | None
    only: list[str]
    rows: list[Row] = field(default_factory=list)
    # A folder of other systems to solve.
    problems: Path | None = None

    def wants(self, case: str) -> bool:
        return not self.only or any(word in case for word in self.only)

    @functools.cached_property
    def bandwidth(self) -> float:
        """Bytes read and written a second, in a large copy on the device."""
        count = 1 << (20 if self.quick else 27)
        if self.on_gpu:
            import cupy

            source, target = cupy.ones(count), cupy.ones(count)
            return 16 * count / cupy_time(lambda: cupy.copyto(target, source), 0.05)
        with self.server.session() as session:
            session.put("arrays/x", shape=[count], fill=1)
            copy = median_time(lambda: session.post("combine", terms=[{"array": "x"}], out="y"))
            return 16 * count / copy

    def add(
        self,
        feature: str,
        case: str,
        interface: str,
        seconds: float,
        floor_bytes: float | None = None,
        **figures: Any,
    ) -> None:
        """`floor_bytes` is the least that must pass through the device's memory."""
        if floor_bytes:
            figures["floor_seconds"] = floor_bytes / self.bandwidth
        self.rows.append(Row(feature, case, interface, self.server.device, seconds, **figures))
        print(self.rows[-1], flush=True)


def check_close(actual: Any, expected: Any, tolerance: float) -> None:
    """Fails the benchmark unless an answer is right, relative to the largest expected value."""
    error = np.max(np.abs(np.asarray(actual) - expected), initial=0)
    if not error <= tolerance * np.max(np.abs(expected), initial=0):
        raise AssertionError(f"an answer is off by {error:g}")
