"""The emulator gives CUDA's documented results, and catches the mistakes that it claims to."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
POISON = 0xFFFFFFFF


@pytest.fixture(scope="module")
def module(tmp_path_factory: pytest.TempPathFactory) -> Path:
    image = tmp_path_factory.mktemp("emulator") / "self_test.so"
    build: list[str | Path] = [HERE.parent / "nvcc", HERE / "self_test.cu", "-o", image]
    subprocess.run([ROOT / "scripts/emulate", *build], check=True)
    return image


def launch(module: Path, kernel: str, blocks: int = 0, reverse: int = 0) -> tuple[list[int], str]:
    """The kernel's words, or none if the device was lost, and the emulator's messages."""
    driver = ROOT / "target/emulator/libcuda.so"
    command = [sys.executable, str(HERE / "launch_one.py"), str(driver), str(module), kernel]
    settings = {"RESIDUUM_EMULATOR_REVERSE": str(reverse), "RESIDUUM_EMULATOR_TIMEOUT": "1"}
    done = subprocess.run(
        [*command, str(blocks)],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=True,
    )
    result = json.loads(done.stdout)
    return ([] if result["status"] else result["words"]), done.stderr


def odd_ballot(t: int) -> int:
    return sum(1 << lane for lane in range(1, 32, 2) if (t // 32 * 32 + lane) % 3)


RESULTS: dict[str, Callable[[int], int]] = {
    "shuffle_index": lambda t: t // 8 * 8 + 3,
    "shuffle_up": lambda t: t - 3 if t % 16 >= 3 else t,
    "shuffle_down": lambda t: t + 3 if t % 16 < 13 else t,
    "shuffle_xor": lambda t: t ^ 5,
    "split_ballot": lambda t: odd_ballot(t) if t % 2 else 0x55555555,
    "match": lambda t: 15 << t % 32 // 4 * 4,
    "reduce": lambda t: sum(range(32)) + t // 32 * 1024,
    "count": lambda _: 22,
    "sum": lambda _: sum(range(64)),
    "exited_lanes": lambda t: 0xFFFFF + 40 if t % 32 < 20 else POISON,
    "fresh_shared": lambda _: POISON,
}


@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("kernel", RESULTS)
def test_collectives(module: Path, kernel: str, reverse: int) -> None:
    assert launch(module, kernel, reverse=reverse) == ([RESULTS[kernel](t) for t in range(64)], "")


@pytest.mark.parametrize("reverse", [0, 1])
def test_cooperative_blocks_wait_for_each_other(module: Path, reverse: int) -> None:
    words, _ = launch(module, "together", blocks=4, reverse=reverse)
    assert words[:5] == [10, 9, 7, 4, POISON]


def test_reversing_exposes_a_race(module: Path) -> None:
    assert launch(module, "race") != launch(module, "race", reverse=1)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("overrun", "thread 63: access to byte 256 of an allocation of 256 at self_test.cu:"),
        ("shared_overrun", "beyond dynamic shared memory"),
        ("misaligned", "a misaligned access"),
        ("deadlock", "all threads wait"),
        ("trap", "__trap()"),
        ("together", "needs a cooperative launch"),
        ("endless", "still loops"),
    ],
)
def test_a_fault_is_named_and_sticks(module: Path, kernel: str, message: str) -> None:
    words, messages = launch(module, kernel)
    assert not words
    assert f"emulator: {kernel}, block 0" in messages
    assert message in messages


@pytest.mark.parametrize(
    ("kernel", "blocks", "message"),
    [("bounded", 0, "64 threads a block"), ("together", 65, "only 64 blocks are resident")],
)
def test_a_launch_past_a_limit_is_refused(
    module: Path, kernel: str, blocks: int, message: str
) -> None:
    words, messages = launch(module, kernel, blocks)
    assert words == [POISON] * 64
    assert message in messages
