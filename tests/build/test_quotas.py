"""Builds keep within a new bucket's rates by default, and outlast being throttled."""

import json
import re

import pytest

from shardmill.rounds import parts
from tests.support.builds import assert_whole, numbers
from tests.support.commands import command
from tests.support.datasets import convert

pytestmark = pytest.mark.cloud

PODS, TASKS = {"kind": "kubernetes", "image": "worker"}, {"kind": "cloud_run", "project": "p", "region": "r"}


@pytest.fixture
def plan(bucket, tmp_path):
    """Plan 5 TB."""
    rows = "".join(f"{n},{n / 7},{n % 5},{'word ' * 20}\n" for n in range(10_000)).encode()
    bucket.synthesize("gs://uploads/a.csv", b"a,b,c,d\n", rows, 5 * 10**12 // len(rows))

    def plan(runner, **settings):
        spec = {"source": "gs://uploads/a.csv", "destination": "gs://datasets/a", "runner": runner} | settings
        (tmp_path / "spec.yaml").write_text(json.dumps(spec))
        return command("plan", "--spec", tmp_path / "spec.yaml")

    return plan


@pytest.mark.parametrize(("runner", "workers"), [(PODS, "1,000, 64 at once"), (TASKS, "64")])
def test_the_defaults_meet_no_quota(plan, runner, workers):
    told = plan(runner)
    assert f"Workers   {workers}\n" in told
    assert "Warning" not in told
    assert 5e12 / int(re.search(r"Ranges +([\d,]+)", told)[1].replace(",", "")) > 3.5e6


def test_plan_says_how_much_room_the_parsed_rows_take(plan):
    assert "Temporary" not in plan(PODS)
    told = plan(PODS, unique=["a"])
    assert 4 < float(re.search(r"Temporary about ([\d.]+) TB", told)[1]) < 6
    assert "Warning" not in told


def test_plan_names_each_quota_and_a_setting_that_keeps_within_it(plan):
    told = plan(PODS | {"parallelism": 1000})
    assert all(
        f" {what}, but" in told for what in ("reads a second", "writes a second", "Gbit/s of downloads")
    )
    advised = min(map(int, re.findall(r"set runner.parallelism to (\d+)", told)))
    assert "Warning" not in plan(PODS | {"parallelism": advised})
    assert "tasks at once, but" in plan(TASKS | {"workers": 300})


@pytest.mark.parametrize(("cores", "gibibytes", "workers"), [(3, 64, 3), (32, 4, 4), (32, 0.5, 1)])
def test_local_workers_fit_the_cores_and_the_memory(plan, monkeypatch, cores, gibibytes, workers):
    monkeypatch.setattr(parts, "usable_cores", lambda: cores)
    monkeypatch.setattr(parts, "usable_memory", lambda: int(gibibytes * 2**30))
    assert f"Workers   {workers}\n" in plan({"kind": "local"})


def test_a_throttled_build_is_only_slower(bucket, tmp_path):
    bucket.put("gs://uploads/a.csv", numbers(0, 2000).encode())
    bucket.configure(reads_a_second=40, writes_a_second=8, one_write_a_second=True)
    for operation, pattern in (
        ("read", r"a\.csv"),
        ("write", "shards/"),
    ):  # a slow machine stays within the rates
        bucket.fail(429, operation, pattern, times=2)
    convert(tmp_path, "gs://uploads/a.csv", destination="gs://datasets/d", output={"shard_size": 20_000})
    assert {request.operation for request in bucket.requests() if request.status == 429} >= {"read", "write"}
    bucket.configure(reads_a_second=None)
    assert_whole("gs://datasets/d", list(range(2000)))
