"""A stage is one entry in the table, from which everything else follows."""

import io
from contextlib import redirect_stderr
from itertools import pairwise

import pytest
from airflow.sdk import DAG, Asset, task

import shardmill
from shardmill.airflow.tasks import build_and_publish
from shardmill.build import driver
from shardmill.build.publish import publish
from shardmill.build.stages import STAGES, Step, Workers
from shardmill.build.workers.worker import work
from shardmill.cli.progress import run_with_bar
from shardmill.errors import FormatError
from shardmill.format.parts import Share
from shardmill.format.receipts import ShareReport
from shardmill.rounds.exchange import Exchange
from shardmill.schema.specs import parse_spec
from shardmill.web.status import current_builds
from tests.support.builds import numbers, planned
from tests.support.datasets import upload

PLAIN = "convert reconcile rescan settle reconvert"
UNIQUE = "plan_deduplicate deduplicate record_duplicates"
FIT = "plan_fit fit assign_ids"
VOCABULARY = {"columns": {"v": {"vocabulary": {}}}}


class Squares(ShareReport):
    total: int

    def files(self):
        return ()


class Squarer:
    def __init__(self, build, share):
        self.total = 0

    def reduce(self, bucket):
        self.total += bucket**2

    def report(self):
        return Squares(total=self.total)


SQUARE = Exchange("square", Share, Squarer, Squares)


def plan_square(build):
    SQUARE.deal(build, Share(buckets=4, bytes=400))


@pytest.fixture
def added_stages():
    before = STAGES.copy()
    STAGES[-1:-1] = [
        Step("plan_square", f"{__name__}:plan_square", "Plans the squares."),
        Workers("square", f"{__name__}:SQUARE.work", "Squaring numbers"),
    ]
    yield
    STAGES[:] = before


@pytest.fixture
def build(tmp_path):
    return planned(upload(tmp_path, numbers(0, 5)), tmp_path / "dataset")


def tasks_for(**settings):
    """Give the tasks between `plan` and `publish`, and check that each waits for the one before it."""
    with DAG("stages", schedule=None) as dag:
        build_and_publish(
            task(task_id="plan")(lambda: "")(), parse_spec(settings), Asset("dataset"), replan=lambda: None
        )
    tasks = list(dag.topological_sort())
    for before, after in pairwise(tasks):
        assert before.task_id in after.upstream_task_ids
    return " ".join(one.task_id for one in tasks[1:-2])


@pytest.mark.usefixtures("added_stages")
def test_an_added_stage_reaches_the_driver_the_worker_progress_the_page_and_gc(build, monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with redirect_stderr(terminal):
        driver.prove(build, run_with_bar)
    assert [report.total for report in SQUARE.proven_reports(build)] == [0 + 1 + 4 + 9]
    assert "Squaring numbers" in terminal.getvalue()
    (shown,) = current_builds(build.folder)
    assert (shown.pace.step, shown.pace.steps) == (3, 3)
    publish(build)
    shardmill.gc(build.folder.uri, keep=1, grace=0)
    assert not build.folder.list("builds/")


@pytest.mark.usefixtures("added_stages")
def test_an_added_stage_reaches_the_dag():
    assert tasks_for() == f"{PLAIN} plan_square square validate"


@pytest.mark.parametrize(
    ("settings", "more"),
    [
        ({}, ""),
        ({"where": "n > 1"}, "check_rows"),
        ({"derive": {"m": "n + 1"}}, "check_rows"),
        ({"columns": {"n": {"expr": "n + 1"}}}, "check_rows"),
        ({"columns": {"*": {"if_missing": "drop"}}}, "check_rows"),
        ({"unique": ["n"]}, f"check_rows {UNIQUE} plan_encode encode"),
        (VOCABULARY, f"check_rows {FIT} plan_encode encode"),
        ({"unique": ["n"], **VOCABULARY}, f"check_rows {UNIQUE} recount {FIT} plan_encode encode"),
    ],
)
def test_a_dag_has_just_the_stages_that_its_builds_need(tmp_path, settings, more):
    plan = planned(upload(tmp_path, numbers(0, 5)), tmp_path / "dataset", **settings).plan
    needed = [stage.name for stage in STAGES if stage.when.of_plan(plan)]
    assert needed == tasks_for(**settings).split() == f"{PLAIN} {more} validate".split()


def test_a_round_that_the_table_lacks_is_refused_by_the_worker_and_cleaned_up_by_gc(build):
    driver.prove(build, run_with_bar)
    build.folder.put(build.path("repair.json"), build.round("convert").but(name="repair"))
    for name in ("screened", "marked", "match/parts/00000", "merge/progress/00001"):
        build.folder.store.put(build.folder / build.path(f"{name}.json"), b"{}")
    with pytest.raises(FormatError, match="Run workers of the planner's release"):
        work(build.round_uri("repair"), 0)
    publish(build)
    shardmill.gc(build.folder.uri, keep=1, grace=0)
    assert not build.folder.list("builds/")
