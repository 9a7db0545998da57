"""Every kernel, compiled with bounds checks and for a processor with no special instructions."""

import os
import subprocess
import sys

import pytest

from tests.support.datasets import in_order
from tests.support.machine import ROOT

pytestmark = pytest.mark.xdist_group("checked kernels")


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    environment = os.environ | settings | {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("kernels"))}

    def run(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)

    return run


def test_random_bytes_stay_in_bounds_and_give_one_result_however_they_are_cut(checked):
    done = checked("-m", "tests.fuzz", 120)
    assert done.returncode == 0, done.stderr


def test_the_portable_checksum_writes_the_same_bytes(checked, tmp_path):
    native = in_order(tmp_path, "n,v\n" + "".join(f"{n},{'x' * n}\n" for n in range(300)))
    (tmp_path / "spec.yaml").write_text("output: {shuffle: false}")
    arguments = (
        "convert",
        tmp_path / "uploads",
        "--to",
        tmp_path / "portable",
        "--spec",
        tmp_path / "spec.yaml",
    )
    assert checked("-m", "shardmill", *arguments).returncode == 0
    (portable,) = (tmp_path / "portable/shards").iterdir()
    assert portable.read_bytes() == native.folder.store.read(native.folder / native.manifest.shards[0].path)


def test_the_checks_catch_a_raw_access_out_of_bounds(checked):
    code = "from shardmill.rows.rows import gather, np; gather(np.zeros(4, np.uint8), np.array([5]))"
    assert "IndexError" in checked("-c", code).stderr
