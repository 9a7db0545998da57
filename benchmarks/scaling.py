"""How cost grows with size, workers, columns, files and bad rows; and how quickly commands start."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks import inputs, peers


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
        return command("convert", source, "--to", scratch / "out", *options)

    return min(once() for _ in range(runs))


def side_by_side(source: Path, scratch: Path) -> float:
    """Wall seconds for two conversions that share nothing but the machine."""
    with ThreadPoolExecutor(2) as pool:
        return max(pool.map(lambda name: converting(source, scratch / name, "--workers", 1).wall, "ab"))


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
    return cpu_seconds(scratch / f"files-{count}", scratch)


def worker_start(scratch: Path, tiny: Path) -> float:
    converting(tiny, scratch)
    shutil.rmtree(next((scratch / "out/builds").glob("*/reports")))
    shutil.rmtree(scratch / "out/receipts")
    return command("worker", next((scratch / "out/builds").glob("*/convert.json")), "--index", 0).wall


def run(scratch: Path) -> dict:
    tiny, small, large = (inputs.make("criteo", scratch, megabytes) for megabytes in (1, 200, 2000))
    one_small, one_large = (converting(source, scratch, "--workers", 1) for source in (small, large))
    two_large = converting(large, scratch, "--workers", 2)
    cpu_seconds(tiny, scratch)
    few, many = (seconds_for_files(count, scratch) for count in (500, 5000))
    at_most = {
        "2 GB against 200 MB, in wall time": (one_large.wall / one_small.wall, 11),
        "a worker's peak GiB on 200 MB": (one_small.peak_gib, 1),
        "a worker's peak GiB on 2 GB": (one_large.peak_gib, 1),
        "a bad row in every block against none": (slowdown_by_bad_rows(scratch), 3),
        "200 MB against 50 MB of 5,000 columns": (growth_with_rows_of_5000_columns(scratch), 4.4),
        f"5,000 small files ({many:.0f} CPU s) against 500": (many / few, 11),
        "seconds for --help": (min(command("--help").wall for _ in range(3)), 0.5),
        "seconds for a worker with one small unit": (worker_start(scratch, tiny), 3),
        "seconds to convert 2 MB": (converting(inputs.make("criteo", scratch, 2), scratch, runs=3).wall, 3),
    }
    ratio = one_large.wall / two_large.wall
    targets = [
        {
            "what": "two workers against one, on 2 GB",
            "ratio": round(ratio, 2),
            "at_least": 1.8,
            "met": ratio >= 1.8,
        }
    ]
    targets += [
        {"what": what, "value": round(value, 2), "at_most": most, "met": value <= most}
        for what, (value, most) in at_most.items()
    ]
    return {"targets": targets, "side_by_side": round(2 * one_large.wall / side_by_side(large, scratch), 2)}
