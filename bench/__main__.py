"""Times every feature beside its fastest peer, checks each answer, and lists the worst first."""

import argparse
import dataclasses
import importlib
import importlib.metadata
import json
import math
import os
import sys
import time
import traceback
from pathlib import Path

from harness import Server

from .measure import HEADING, Bench, Row

# Each is a module here with a function `run(bench)`.
SUITES = ["wire", "table", "files", "matrices", "cg", "solution", "splines", "clients"]
PEERS = ["cupy", "scipy", "numpy", "pyamg", "interpn"]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"by default all: {', '.join(SUITES)}")
    parser.add_argument("--device", action="append", help="cpu or cuda; may be repeated")
    parser.add_argument("--only", action="append", default=[], help="cases with this in their name")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check the benchmark")
    parser.add_argument("--shared", type=Path, help="the folder of real matrices and fields")
    parser.add_argument("--problems", type=Path, help="a folder of npz matrices to solve")
    parser.add_argument("--json", type=Path, help="write the rows here too")
    return parser.parse_args()


def peer_versions() -> dict[str, str]:
    found = importlib.metadata.packages_distributions()
    return {name: importlib.metadata.version(found[name][0]) for name in PEERS if name in found}


def shortfall(row: Row) -> float:
    return (row.speedup or math.inf) / (row.target or 1)


def main() -> int:
    options, versions = parse(), peer_versions()
    devices = options.device or (["cuda", "cpu"] if "cupy" in versions else ["cpu"])
    rows: list[Row] = []
    machine, failed = {"cores": str(os.cpu_count()), **versions}, []
    for device in devices:
        with Server("--log", "warn", device=device) as server:
            machine[device] = server.get("v1/info").get("model", "cpu")
            on_gpu = device != "cpu" and "cupy" in versions
            bench = Bench(
                server, options.quick, on_gpu, options.shared, options.only, rows, options.problems
            )
            for suite in options.suites or SUITES:
                start = time.monotonic()
                try:
                    importlib.import_module(f"bench.{suite}").run(bench)
                except Exception:
                    traceback.print_exc()
                    failed.append(f"{suite} on {device}")
                print(f"{suite} on {device} took {time.monotonic() - start:.0f} s", flush=True)
                if on_gpu:
                    importlib.import_module("cupy").get_default_memory_pool().free_all_blocks()
                if options.json:
                    report = {"machine": machine, "rows": [dataclasses.asdict(r) for r in rows]}
                    options.json.write_text(json.dumps(report, indent=1) + "\n")
            print(server.log, end="", file=sys.stderr)
    print(f"\n{machine}\n\n{HEADING}", *sorted(rows, key=shortfall), sep="\n")
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
