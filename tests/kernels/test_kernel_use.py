"""Which processes hold kernels: none that touch no rows, and a forked worker only by inheritance."""

import os
import subprocess
import sys

from shardmill.build.workers.local import run_locally
from tests.support.builds import numbers, planned
from tests.support.datasets import shardmill, upload

WITHOUT_ROWS = """
import sys
from shardmill.catalog.builds import Build
from shardmill.cli import app
from shardmill.kernels import defined_kernels
from shardmill.build.publish import publish
from shardmill.build.reconcile import reconcile
from shardmill.build.settle import settle
from shardmill.build.validate import validate

round_uri, source, dataset = sys.argv[1:]
for step in (reconcile, settle, validate, publish):
    step(Build.at(round_uri))
for command in (
    ["convert", source, "--to", dataset],  # senses that nothing is new
    ["verify", dataset],
    ["versions", dataset],
    ["show", dataset],
    ["tag", dataset, "good"],
    ["rollback", dataset, "1"],
    ["gc", dataset, "--keep", "1"],
):
    assert not app(command, standalone_mode=False)
print("Ready:", [one.name for one in defined_kernels() if one.is_ready])
"""


def test_steps_that_touch_no_rows_load_no_kernel(tmp_path):
    dataset = tmp_path / "d"
    for first in (0, 500):  # the second version is compared with the first, and can be rolled back
        source = upload(tmp_path, numbers(first, first + 500), f"{first}.csv")
        build = planned(source, dataset, output={"shard_size": 999})
        run_locally(build, "convert")
        script = WITHOUT_ROWS if first else WITHOUT_ROWS.replace('["rollback", dataset, "1"],', "")
        command = [sys.executable, "-c", script, build.round_uri("convert"), source, dataset]
        assert subprocess.check_output(command, text=True).splitlines()[-1] == "Ready: []"


def test_forked_workers_load_no_kernel_again(tmp_path):
    (tmp_path / "spec.yaml").write_text("output: {shard_size: 9000}\nrunner: {workers: 2}")
    arguments = (upload(tmp_path, numbers(0, 5000)), "--to", tmp_path / "d", "--spec", tmp_path / "spec.yaml")
    run_locally(planned(arguments[0], tmp_path / "warm"), "convert")
    env = os.environ | {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
    loads = [
        line for line in shardmill("convert", *arguments, env=env).stdout.splitlines() if "loaded" in line
    ]
    assert loads
    assert len(loads) == len(set(loads))
