"""What needs a person, what is set aside meanwhile, and what a decision does."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

import shardmill
from shardmill.build import driver
from shardmill.build.publish import publish
from shardmill.build.sense import Request, sense
from shardmill.catalog import reported
from shardmill.catalog.builds import BuildOverError
from shardmill.catalog.history import rollback
from shardmill.catalog.versions import latest
from shardmill.catalog.waiting import to_decide
from shardmill.errors import DataError, GateError, SpecError, UsageError
from shardmill.maintenance.compact import compact
from shardmill.maintenance.discard import discard
from shardmill.maintenance.gc import collect
from shardmill.maintenance.problems import problems, unreported
from shardmill.maintenance.verify import verify
from shardmill.schema.specs import parse_spec
from tests.support.watched import COLUMN_GATE, Watched


@pytest.fixture
def data(tmp_path, place):
    return Watched(tmp_path, place, gates=COLUMN_GATE)


def kinds(spec):
    return [problem.kind for problem in problems(spec)]


@pytest.mark.parametrize(
    "settings",
    [{}, {"output": {"layout": "csv"}}, {"unique": ["n"]}, {"columns": {"word": {"vocabulary": {}}}}],
)
def test_later_uploads_pass_a_blocked_one_which_can_still_be_approved(tmp_path, settings):
    data = Watched(tmp_path, gates=COLUMN_GATE, **settings)
    data.block("high", [500])
    data.take("good", [1])
    data.take("better", [2])
    compact(data.folder)
    collect(data.folder, keep=1, grace=0)
    assert (data.numbers(), kinds(data.spec), bool(sense(data.spec))) == ([1, 2], ["blocked"], False)

    [waiting] = to_decide(data.folder)
    assert driver.approve(waiting.build).manifest.approved
    assert (data.numbers(), kinds(data.spec)) == ([1, 2, 500], [])


@pytest.mark.parametrize("limit", [0.5, 0.4])
def test_a_rebuild_does_not_slip_a_blocked_upload_in_among_all_the_rows(tmp_path, limit):
    data = Watched(tmp_path, gates=[{"column": "n", "max_drift": 0.5}])
    data.take("usual", [1, 2, 3] * 50)
    data.block("odd", [500])
    data.change(output={"layout": "blocks"}, gates=[{"column": "n", "max_drift": limit}])
    driver.run(data.spec, Request(rebuild=True))
    assert 500 not in data.numbers()
    with pytest.raises(GateError):
        data.run()


@pytest.mark.parametrize("release", ["mend", "loosen"])
def test_files_that_were_blocked_together_are_taken_once_the_cause_is_gone(data, release):
    data.write("fine", [1])
    data.block("high", [500])
    data.write("high", [50]) if release == "mend" else data.change(gates=[{"column": "n", "max": 999}])
    data.run()
    assert (len(data.numbers()), kinds(data.spec)) == (2, [])


@pytest.mark.parametrize(
    "settings", [{"gates": [{"min_rows": 3}]}, {"gates": COLUMN_GATE, "mode": "replace"}]
)
def test_row_gates_and_replace_judge_all_that_is_pending_and_ask_once(tmp_path, settings):
    data = Watched(tmp_path, **settings)
    data.block("a", [500])
    data.block("b", [1])
    [waiting] = to_decide(data.folder)
    assert [Path(file.uri).stem for file in waiting.files] == ["a", "b"]


@pytest.mark.parametrize("earlier", [[], [7]])
def test_a_discarded_upload_stays_out_until_it_is_retaken_or_overwritten(data, earlier):
    if earlier:
        data.take("earlier", earlier)
    data.block("high", [500])
    [waiting] = to_decide(data.folder)

    manifest = discard(waiting.build, by="olga")

    assert (manifest.rows, manifest.made_by, manifest.decided_by) == (len(earlier), "discard", "olga")
    assert (kinds(data.spec), bool(sense(data.spec))) == ([], False)
    data.take("good", [1])
    assert latest(data.folder).decided_by is None
    rollback(data.folder, manifest.version + 1)
    collect(data.folder, keep=1, grace=0)
    verify(data.folder, deep=True)
    assert not sense(data.spec)
    with pytest.raises(GateError):
        driver.run(data.spec, Request(retake=True))
    data.take("high", [5])
    assert data.numbers() == [1, 5, *earlier]


def test_a_retaken_upload_still_waits_when_a_later_one_is_published(data):
    data.block("high", [500])
    discard(to_decide(data.folder)[0].build, by="olga")
    with pytest.raises(GateError):
        driver.run(data.spec, Request(retake=True))
    data.take("good", [1])
    [waiting] = to_decide(data.folder)
    driver.approve(waiting.build)
    assert (data.numbers(), kinds(data.spec)) == ([1, 500], [])


@pytest.mark.parametrize("settings", [{}, {"unique": ["n"], "columns": {"word": {"vocabulary": {}}}}])
def test_discarding_a_first_upload_wakes_no_reader_and_spoils_no_other_approval(tmp_path, settings):
    data = Watched(tmp_path, gates=COLUMN_GATE, **settings)
    data.block("high", [500])
    data.block("higher", [600])
    higher, high = to_decide(data.folder)
    discard(higher.build, by="olga")
    with pytest.raises(TimeoutError):
        shardmill.wait_for_version(data.folder.uri, timeout=0)
    driver.approve(high.build)
    assert (data.numbers(), bool(sense(data.spec))) == ([500], False)
    verify(data.folder, deep=True)


def test_discarding_a_replacement_keeps_the_rows_that_it_would_have_dropped(tmp_path):
    data = Watched(tmp_path, gates=COLUMN_GATE, mode="replace")
    data.write("stays", [1])
    data.take("goes", [2])
    (data.uploads / "goes.csv").unlink()
    data.block("high", [500])
    discard(to_decide(data.folder)[0].build, by="olga")
    data.run()
    assert data.numbers() == [1, 2]


def test_a_build_that_was_approved_meanwhile_is_not_discarded(data):
    data.block("high", [500])
    [waiting] = to_decide(data.folder)
    driver.approve(waiting.build)
    with pytest.raises(UsageError, match="published meanwhile"):
        discard(waiting.build, by="olga")


def test_a_cause_is_reported_once_and_again_if_it_comes_back(data):
    def report():
        new = unreported(data.spec, problems(data.spec))
        for problem in new:
            reported.record(data.folder, problem.cause, reported.ALL)
        return [problem.kind for problem in new]

    data.uploads.rmdir()
    assert (report(), report()) == (["missing source"], [])
    data.uploads.mkdir()
    assert report() == []
    data.uploads.rmdir()
    assert report() == ["missing source"]
    data.folder.store.put(data.folder / reported.REPORTED, b"{")
    assert (report(), report()) == (["missing source"], [])

    data.uploads.mkdir()
    for text in ("n,word\n1,a,b\n", "n,word\n1,a,b,c\n"):
        (data.uploads / "bad.csv").write_text(text)
        with pytest.raises(DataError):
            data.run()
        assert (report(), report()) == (["refused"], [])


def test_only_a_change_that_the_published_rows_cannot_follow_needs_a_rebuild(data):
    data.take("a", [1])
    data.change(bad_rows={"max": 3})
    assert kinds(data.spec) == []
    data.change(output={"layout": "csv"})
    assert kinds(data.spec) == ["rebuild"]
    driver.run(data.spec, Request(rebuild=True))
    assert kinds(data.spec) == []


def test_an_upload_is_overdue_from_the_last_arrival_or_else_from_the_first_look(tmp_path):
    data = Watched(tmp_path, sense={"quiet_period": 0, "expect_every": "6h"})
    assert unreported(data.spec, problems(data.spec)) == []
    data.folder.put(reported.REPORTED, reported.reported(data.folder).but(since=time.time() - 7 * 3600))
    assert kinds(data.spec) == ["overdue"]
    os.utime(data.write("a", [1]), (0, 0))  # as a copy that keeps its date
    data.run()
    assert kinds(data.spec) == []
    data.folder.put(
        "versions/000001.json", latest(data.folder).but(created_at=datetime(2020, 1, 1, tzinfo=UTC))
    )
    data.folder.delete("idle.json")  # which has the true date
    assert "since 2020-01-01" in problems(data.spec)[0].message
    driver.run(data.spec, Request(rebuild=True))
    assert kinds(data.spec) == ["overdue"]
    data.write("b", [2])
    assert kinds(data.spec) == []


@pytest.mark.parametrize(
    ("text", "seconds"), [(90, 90), ("90m", 5400), ("1.5 days", 129_600), ("1w", 604_800)]
)
def test_lengths_of_time(text, seconds):
    assert parse_spec({"sense": {"expect_every": text}}).sense.expect_every == seconds


@pytest.mark.parametrize("text", ["daily", "1 month", 0, "-1h"])
def test_what_is_no_length_of_time(text):
    with pytest.raises(SpecError, match="expect_every"):
        parse_spec({"sense": {"expect_every": text}})


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        ("there/*.csv", False),
        ("there/export.csv", False),
        ("there", False),
        ("typo", True),
        ("typo/**", True),
    ],
)
def test_a_file_that_is_yet_to_come_is_no_missing_folder(tmp_path, source, missing):
    (tmp_path / "there").mkdir()
    spec = parse_spec({"source": str(tmp_path / source), "destination": str(tmp_path / "dataset")})
    assert kinds(spec) == ["missing source"] * missing


def test_a_bucket_that_cannot_be_listed_is_a_missing_source_but_an_empty_one_is_not(tmp_path, bucket):
    spec = parse_spec({"source": "gs://uploads/trips/*.csv", "destination": str(tmp_path)})
    assert kinds(spec) == []
    bucket.fail(404, "list")
    assert kinds(spec) == ["missing source"]


@pytest.mark.parametrize("decision", ["approve", "discard"])
def test_an_upload_that_an_earlier_release_blocked_stays_set_aside_until_it_is_decided(tmp_path, decision):
    data = Watched(tmp_path, gates=COLUMN_GATE)
    data.block("high", [500])
    plan_file = Path(to_decide(data.folder)[0].build.uri, "plan.json")
    stored = json.loads(plan_file.read_text())
    del stored["basis"], stored["resolved"], stored["checksum"]
    plan_file.write_text(json.dumps(stored | {"protocol": 3}))
    data.take("good", [1])
    assert (data.numbers(), kinds(data.spec)) == ([1], ["blocked"])

    [waiting] = to_decide(data.folder)
    with pytest.raises(BuildOverError, match="Another release"):
        publish(waiting.build, approve=True)
    if decision == "discard":
        discard(waiting.build, by="olga")
    else:
        with pytest.raises(DataError, match="another release planned it"):
            driver.approve(waiting.build)
        with pytest.raises(GateError):
            driver.run(data.spec, Request())
        driver.approve(to_decide(data.folder)[0].build)
    assert (data.numbers(), kinds(data.spec)) == ([1] if decision == "discard" else [1, 500], [])
    assert not sense(data.spec)
