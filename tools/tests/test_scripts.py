"""The scripts pick the right compiler for a machine, and leave a user's files alone."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
TOOLS = ["bash", "dirname", "tr", "sort", "awk", "paste", "sed"]
CHOOSE = f"""
source {SCRIPTS / "common.sh"}
use_packaged_nvcc() {{ NVCC=packaged; }}
installed_nvcc() {{ command -v nvcc; }}
build_for_this_machine
echo "${{NVCC##*/}}:${{RESIDUUM_CUDA_ARCHS-}}"
"""


def stand_in(path: Path, has_option: str, then: str, otherwise: str) -> None:
    path.write_text(
        f'#!/bin/sh\ncase "$1" in {has_option}*) echo "{then}";; *) echo "{otherwise}";; esac'
    )
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("cards", "driver", "nvcc", "choice", "advice"),
    [
        ("", "", "", ":", ""),
        ("", "", "13.0", ":", ""),
        ("9.0", "13.0", "", "packaged:90", ""),
        ("9.0\n8.0\n9.0\n7.5", "13.1", "", "packaged:80,90", ""),
        ("9.0", "13.0", "12.8", "nvcc:90", ""),
        ("8.0", "13.0", "11.5", "packaged:80", ""),
        ("12.0", "13.0", "12.4", "packaged:120", ""),
        ("9.0", "12.4", "12.4", "nvcc:90", ""),
        ("9.0", "12.4", "13.0", ":90", "update the driver"),
        ("7.5", "13.0", "13.0", ":", "compute capability 8.0"),
    ],
)
def test_the_compiler_suits_the_cards_and_the_driver(
    tmp_path: Path, cards: str, driver: str, nvcc: str, choice: str, advice: str
) -> None:
    for tool in TOOLS:
        (tmp_path / tool).symlink_to(str(shutil.which(tool)))
    if cards:
        stand_in(tmp_path / "nvidia-smi", "--query-gpu", cards, f"| CUDA Version: {driver} |")
    if nvcc:
        stand_in(tmp_path / "nvcc", "--version", f"tools, release {nvcc}, V1", "sm_80\nsm_90")
    done = subprocess.run(
        ["bash", "-c", CHOOSE], env={"PATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.stdout.strip() == choice
    assert advice in done.stderr


def test_packing_replaces_only_an_earlier_pack(tmp_path: Path) -> None:
    (tmp_path / "README.md").write_text("mine")
    done = subprocess.run([SCRIPTS / "pack-gpu", tmp_path], capture_output=True, text=True)
    assert done.returncode == 1
    assert "name another folder" in done.stderr
    assert (tmp_path / "README.md").read_text() == "mine"
