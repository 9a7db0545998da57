"""Commands with an empty kernel cache, against the release that compiled every kernel at import.

Run it on an idle machine with two cores or more, in a clone that has the release's commit. The input is
the taxi file where `SHARDMILL_TEST_DATA` holds it, and otherwise a generated file of about its size.
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import inputs
from benchmarks.targets import at_most

RELEASE, TARGET = "9e76018", 0.5
ROOT = Path(__file__).parents[1]
READ = """
import shardmill, sys
gaps_as_zeros = {} if shardmill.__version__ == "0.1.0" else {"impute": "zero"}
list(shardmill.load(sys.argv[1]).batches(**gaps_as_zeros))
"""


def _source(scratch: Path) -> Path:
    taxi = Path(os.environ.get("SHARDMILL_TEST_DATA", scratch), "taxi/data.csv").resolve()
    return taxi if taxi.exists() else inputs.make("criteo", scratch, megabytes=2)


def _unpacked_release(folder: Path) -> Path:
    """Unpack the release's package, and give the folder to import it from."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "include/shardmill"], cwd=ROOT)
    folder.mkdir(parents=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "include"


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _timed(arguments: list, code: Path, cache: Path) -> dict[str, float]:
    """Time Python with these arguments. `cache` stands in for every folder that may hold kernels."""
    env = os.environ | dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "TMPDIR"), str(cache))
    cache.mkdir(exist_ok=True)
    clock, cpu = time.perf_counter(), _cpu_seconds()
    command = [sys.executable, "-P", *arguments]
    subprocess.run(command, env=env | {"PYTHONPATH": str(code)}, capture_output=True, check=True)
    return {"wall": round(time.perf_counter() - clock, 1), "cpu": round(_cpu_seconds() - cpu, 1)}


def _commands(source: Path, dataset: Path) -> dict[str, list]:
    """List the commands in an order in which the first makes the dataset that later ones read."""
    return {
        "convert": ["-m", "shardmill", "convert", source, "--to", dataset],
        "inspect": ["-m", "shardmill", "inspect", source],
        "cat": ["-m", "shardmill", "cat", dataset],
        "batches": ["-c", READ, dataset],
    }


def run(scratch: Path) -> dict:
    source, folder = _source(scratch), scratch / "first-run"
    shutil.rmtree(folder, ignore_errors=True)
    release, now = _unpacked_release(folder / "release"), ROOT / "include"
    # Each run has a dataset of its own, and each command an empty cache, which `again` finds filled.
    runs = {"release": (release, "release"), "now": (now, "now"), "again": (now, "now")}
    for code in (release, now):  # as installing does
        subprocess.run([sys.executable, "-m", "compileall", "-q", code / "shardmill"], check=True)
    figures = {name: {} for name in _commands(source, folder)}
    for name, times in figures.items():
        for label, (code, cache) in runs.items():
            arguments = _commands(source, folder / f"{label}-dataset")[name]
            times[label] = _timed(arguments, code, folder / f"{cache}-{name}")
    shutil.rmtree(folder)
    return {
        "release": RELEASE,
        "input": f"{source.parent.name}/{source.name}" if source.name == "data.csv" else "criteo",
        "megabytes": round(source.stat().st_size / 1e6, 1),
        "commands": figures,
        "targets": [
            at_most(f"first {name} against the release", one["now"]["wall"] / one["release"]["wall"], TARGET)
            for name, one in figures.items()
        ],
    }
