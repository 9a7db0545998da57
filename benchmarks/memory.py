"""python -m benchmarks.memory [SHAPE...]: peak memory on awkward inputs, and how CPU time grows with size.

It prints the figures. `python -m benchmarks memory` also writes them into docs/benchmarks.md.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.inputs import in_rows
from benchmarks.shapes import SHAPES

MOST_MIB = 1024
MOST_GROWTH = 15
"""Ten times the input may take this many times the CPU: linear, with room for a noisy machine."""
LEAST_SECONDS = 0.1
"""Shorter times are mostly noise, and count as this."""


def cost(*task: str | Path) -> dict:
    command = [sys.executable, "-P", Path(__file__).with_name("memory_task.py"), *task]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=one_thread).stdout
    return json.loads(printed.splitlines()[-1])


def costs(name: str, share: float, scratch: Path) -> dict[str, dict]:
    """Plan, convert and read one shape at one size. One worker does it all, which takes the most memory."""
    with TemporaryDirectory(dir=scratch) as home:
        uploads, spec, dataset = (Path(home, part) for part in ("uploads", "spec.yaml", "dataset"))
        uploads.mkdir()
        spec.write_text(json.dumps(in_rows(SHAPES[name].write(uploads, share))))
        arguments = (uploads, "--spec", spec, "--to", dataset, "--workers", "1")
        return {
            "plan": cost("plan", *arguments),
            "convert": cost("convert", *arguments),
            "read": cost("read", dataset),
        }


def measure(name: str, scratch: Path, share: float = 1) -> dict[str, dict]:
    """Compare a tenth of a shape with all of it, task by task."""
    tenth, full = costs(name, share / 10, scratch), costs(name, share, scratch)
    return {task: _compared(tenth[task], full[task]) for task in full}


def _compared(tenth: dict, full: dict) -> dict:
    growth = max(full["cpu_seconds"], LEAST_SECONDS) / max(tenth["cpu_seconds"], LEAST_SECONDS)
    met = max(tenth["peak_mib"], full["peak_mib"]) < MOST_MIB and growth <= MOST_GROWTH
    return {"tenth": tenth, "full": full, "growth": round(growth, 1), "met": met}


def run(scratch: Path, names: tuple[str, ...] = tuple(SHAPES), share: float = 1) -> dict:
    shapes = {}
    for name in names:
        shapes[SHAPES[name].title] = figures = measure(name, scratch, share)
        print(name, json.dumps(figures), flush=True)
    limits = {"most_mib": MOST_MIB, "most_growth": MOST_GROWTH, "least_seconds": LEAST_SECONDS}
    return {"shapes": shapes, **limits}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--scratch", type=Path, default=Path(".local/bench"), help="needs 3 GB")
    given = parser.parse_args()
    if unknown := set(given.names) - set(SHAPES):
        parser.error(f"there is no shape {min(unknown)}")
    given.scratch.mkdir(parents=True, exist_ok=True)
    run(given.scratch.resolve(), tuple(given.names or SHAPES))
