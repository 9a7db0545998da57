"""Megabytes of CSV per CPU second, for shardmill and its peers. System time counts, and start-up does not."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks import inputs, peers

REPEATS = 3
TFX_BSL = ["tfx-bsl==1.21.0", "tensorflow==2.21.*"]


def tfx_python(scratch: Path) -> Path:
    """tfx-bsl needs older releases of TensorFlow and pyarrow, and so an environment of its own."""
    uv, python = Path(sys.executable).with_name("uv"), scratch / "tfx/bin/python"
    if not python.exists():
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, scratch / "tfx"], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", python, *TFX_BSL], check=True)
    return python


def rates(name: str, scratch: Path) -> dict[str, float]:
    """The best of a few runs per input. The tutorial's loop is so slow that it gets one run on a tenth."""
    slow = peers.CONTENDERS[name] is peers.tutorial_loop
    sources = {table: inputs.make(table, scratch, 20 if slow else 200) for table in inputs.TABLES}
    order = list(sources) * (1 if slow else REPEATS)
    python = tfx_python(scratch) if peers.CONTENDERS[name] is peers.tfx_bsl else sys.executable
    command = [
        python,
        "-P",
        peers.__file__,
        name,
        inputs.make("criteo", scratch, 1),
        *map(sources.get, order),
        scratch / "out",
    ]
    quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | quiet).stdout
    runs = list(zip(order, map(float, printed.split()), strict=True))
    return {
        table: source.stat().st_size / 1e6 / min(seconds for one, seconds in runs if one == table)
        for table, source in sources.items()
    }


def run(scratch: Path) -> dict:
    return {name: rates(name, scratch) for name in peers.CONTENDERS}
