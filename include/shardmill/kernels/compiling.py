"""Compiling every kernel ahead of its first use, as an image's build does."""

import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import shardmill
from shardmill.errors import ShardmillError
from shardmill.kernels import defined_kernels, prepare
from shardmill.kernels.numba_internals import NOT_PORTABLE, PORTABLE

_KERNEL_DECORATOR = re.compile(rb"^@\w*kernel\b", re.MULTILINE)


def compile_everything() -> None:
    """Put all of shardmill's kernels in the cache, on all cores.

    Modules are chosen by their text, since importing every one would need Airflow and TensorFlow.
    """
    os.environ[NOT_PORTABLE] = "1"  # or portable code in the cache would leave nothing to compile
    root = Path(shardmill.__file__).parent
    for path in sorted(root.rglob("*.py")):
        if _KERNEL_DECORATOR.search(path.read_bytes()):
            parts = path.relative_to(root.parent).with_suffix("").parts
            import_module(".".join(parts).removesuffix(".__init__"))
    prepare(defined_kernels())


def compile_portably() -> None:
    """Do as `compile_everything` does, for other machines. Numba has one target in a process."""
    if PORTABLE:
        env = os.environ | {"NUMBA_CPU_NAME": PORTABLE[0], "NUMBA_CPU_FEATURES": PORTABLE[1]}
        command = [sys.executable, "-P", "-m", "shardmill", "compile", "--this-cpu"]
        if subprocess.run(command, env=env).returncode:
            raise ShardmillError("The code for other processors could not be compiled.")
