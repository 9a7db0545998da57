"""python -m benchmarks [--scratch FOLDER] [NAME...]: measure, and write docs/benchmarks.md and its chart.

With names, only those are measured. The others' figures are those last stored in the scratch folder, and a
section that has none there stays as it is.
"""

import argparse
import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

from benchmarks import page

NAMES = (
    "converting",
    "formats",
    "clicks",
    "events",
    "choosing",
    "lookups",
    "history",
    "scaling",
    "first_run",
    "reading",
    "feeding",
    "tables",
    "accuracy",
    "drift",
    "latency",
    "stores",
    "memory",
    "quotas",
    "scale",
    "year",
)


def measure(name: str, scratch: Path) -> dict:
    before = set(scratch.iterdir())
    try:
        return import_module(f"benchmarks.{name}").run(scratch)
    finally:  # inputs and the peers' environments are kept for the next run
        for made in set(scratch.iterdir()) - before:
            if made.is_dir() and made.name not in ("tfx", "loaders"):
                shutil.rmtree(made)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--scratch", type=Path, default=Path(".local/bench"), help="needs 15 GB")
    arguments = parser.parse_args()
    folder = arguments.scratch.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    stored = {one: folder / f"{one}.json" for one in NAMES}
    for one in arguments.names or NAMES:
        print(f"Measuring {one}", flush=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            stored[one].write_text(json.dumps(process.submit(measure, one, folder).result(), indent=1))
    page.write({one: json.loads(path.read_text()) for one, path in stored.items() if path.exists()})
