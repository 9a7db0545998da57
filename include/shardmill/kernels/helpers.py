"""Processes that compile kernels on the other cores, since Numba compiles on one thread of a process.

A helper is a new interpreter. A fork is unsafe where there are threads, and `multiprocessing` would run
a script's top level again and is refused in a daemon process. Helpers hand over their work through the
cache, and nothing depends on them: whatever they leave undone, their parent compiles.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from shardmill.machine import usable_cores

_MOST_PROCESSES = 4
"""Three kernels take most of the time, so more processes would add only their 200 MB each."""


@contextmanager
def helpers_for(names: Sequence[str]) -> Iterator[None]:
    """Keep a helper on each spare core, compiling the named kernels in order, until the block is left."""
    count = min(usable_cores(), _MOST_PROCESSES, len(names)) - 1
    # -P keeps the current folder, where a user may have a csv.py, off the helper's import path.
    command = [sys.executable, "-P", "-m", "shardmill.kernels", *names]
    # Airflow and scripts add folders to the path. Nothing here calls BLAS, so it needs no threads.
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    quiet = subprocess.DEVNULL
    with ExitStack() as stack:
        with suppress(OSError):
            for _ in range(count if sys.executable else 0):
                helper = subprocess.Popen(command, env=env, stdin=quiet, stdout=quiet, stderr=quiet)
                stack.enter_context(helper)
                stack.callback(helper.kill)
        yield
