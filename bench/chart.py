"""Draws the speed-ups in the files that `python -m bench --json` wrote: a dot for each case."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from .measure import Row

OTHER_PROGRAMS = ("CuPy", "cuSPARSE", "SciPy", "NumPy", "PyAMG", "interpn")


def speedups(files: list[Path]) -> dict[str, list[float]]:
    lines = defaultdict(list)
    for file in files:
        for row in (Row(**fields) for fields in json.loads(file.read_text())["rows"]):
            if row.speedup and row.peer and row.peer.startswith(OTHER_PROGRAMS):
                lines[f"{row.feature}, over {row.peer}"].append(row.speedup)
    return lines


def draw(lines: dict[str, list[float]], title: str) -> Figure:
    figure = Figure(figsize=(8.5, 1.1 + 0.32 * len(lines)), layout="constrained")
    axes = figure.subplots()
    for label, values in lines.items():
        colours = ["#0f766e" if value >= 1 else "#b45309" for value in values]
        axes.scatter(values, [label] * len(values), c=colours, alpha=0.7, linewidths=0, zorder=2)
    axes.axvline(1, color="black", linewidth=1, zorder=1)
    axes.set(xscale="log", xlabel="The peer's time over Residuum's", title=title)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.grid(color="#e5e7eb")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.chart", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--title", default="")
    parser.add_argument("-o", "--output", type=Path, required=True, help="such as chart.png")
    options = parser.parse_args()
    draw(speedups(options.files), options.title).savefig(options.output, dpi=120)
