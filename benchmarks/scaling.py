"""How cost grows with size, workers, columns, files and bad rows; and how quickly commands start."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import inputs, peers
from benchmarks.targets import at_least, at_most

RUNS = 3
MEMORY_FILE_SYSTEM = "/dev/shm"  # it needs room for 6 GB


class Usage(NamedTuple):
    wall: float
    cpu: float
    peak_gib: float


def command(*arguments) -> Usage:
    """Peak memory is that of the largest process."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "shardmill", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, arguments
    return Usage(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)


def converting(source: Path, scratch: Path, *options, runs: int = 1) -> Usage:
    def once() -> Usage:
        shutil.rmtree(scratch / "out", ignore_errors=True)
        os.sync()
        peers.preload(source)
        return command("convert", source, "--to", scratch / "out", "--layout", "rows", *options)

    return min(once() for _ in range(runs))


def cpu_seconds(source: Path, scratch: Path, **settings) -> float:
    """In this process, so that start-up does not hide a difference."""
    return peers.cpu_seconds(lambda *paths: peers.shardmill(*paths, **settings), source, scratch / "out")


def written(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def slowdown_by_bad_rows(scratch: Path) -> float:
    """A bad row every 100 kB, which is several in every block."""
    clean = inputs.make("criteo", scratch)
    lines = clean.read_text().splitlines(keepends=True)
    lines[400::400] = ["bad\n"] * len(lines[400::400])
    dirty = written(scratch / "dirty.csv", "".join(lines))
    return cpu_seconds(dirty, scratch, bad_rows={"max_fraction": 1}) / cpu_seconds(clean, scratch)


def growth_with_rows_of_5000_columns(scratch: Path) -> float:
    header, row = ",".join(f"c{n}" for n in range(5000)), ",".join(f"{n % 10}.5" for n in range(5000))
    small, large = (
        written(scratch / f"columns-{n}.csv", f"{header}\n" + f"{row}\n" * n) for n in (2500, 10_000)
    )
    return cpu_seconds(large, scratch) / cpu_seconds(small, scratch)


def seconds_for_files(count: int, scratch: Path) -> float:
    for n in range(count):
        written(
            scratch / f"files-{count}/{n}.csv",
            "id,x,kind\n" + "".join(f"{n},{i}.5,k{i}\n" for i in range(20)),
        )
    return min(cpu_seconds(scratch / f"files-{count}", scratch) for _ in range(2))


def worker_start(scratch: Path, tiny: Path) -> float:
    converting(tiny, scratch)
    shutil.rmtree(next((scratch / "out/builds").glob("*/reports")))
    shutil.rmtree(scratch / "out/receipts")
    return command("worker", next((scratch / "out/builds").glob("*/convert.json")), "--index", 0).wall


def speed_up(source: Path, scratch: Path) -> float:
    """Two workers against one. They take turns, so that a slow spell of the machine hits both."""
    turns = [[converting(source, scratch, "--workers", n).wall for n in (1, 2)] for _ in range(RUNS)]
    one, two = map(min, zip(*turns, strict=True))
    return one / two


def run(scratch: Path) -> dict:
    tiny, small, large = (inputs.make("criteo", scratch, megabytes) for megabytes in (1, 200, 2000))
    one_small, one_large = (converting(source, scratch, "--workers", 1, runs=2) for source in (small, large))
    with tempfile.TemporaryDirectory(dir=MEMORY_FILE_SYSTEM) as in_memory:
        targets = [at_least("two workers against one, on 2 GB", speed_up(large, Path(in_memory)), 1.8)]
    cpu_seconds(tiny, scratch)
    few, many = (seconds_for_files(count, scratch) for count in (500, 5000))
    taxi_sized = converting(inputs.make("criteo", scratch, 2), scratch, runs=RUNS)
    targets += [
        at_most("2 GB against 200 MB, in wall time", one_large.wall / one_small.wall, 11),
        at_most("a worker's peak GiB on 200 MB", one_small.peak_gib, 1),
        at_most("a worker's peak GiB on 2 GB", one_large.peak_gib, 1),
        at_most("a bad row in every block against none", slowdown_by_bad_rows(scratch), 3),
        at_most("200 MB against 50 MB of 5,000 columns", growth_with_rows_of_5000_columns(scratch), 4.4),
        at_most(f"5,000 small files ({many:.0f} CPU s) against 500", many / few, 11),
        at_most("seconds for --help", min(command("--help").wall for _ in range(RUNS)), 0.5),
        at_most("seconds for a worker with one small unit", worker_start(scratch, tiny), 3),
        at_most("seconds to convert 2 MB", taxi_sized.wall, 3),
    ]
    return {"targets": targets, "on_disk": round(speed_up(large, scratch), 2)}
