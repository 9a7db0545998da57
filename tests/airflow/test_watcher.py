"""When `on_upload` starts a run. test_dags.py has the watcher under a real triggerer."""

import pytest

from shardmill.airflow.sensor import UploadSensor
from shardmill.airflow.watcher import next_event
from shardmill.airflow.work import Work, work_of
from shardmill.catalog import reported
from shardmill.catalog.waiting import to_decide
from shardmill.errors import DataError, GateError
from shardmill.maintenance.discard import discard
from shardmill.maintenance.problems import problems
from tests.support.watched import COLUMN_GATE, Watched


def tell(data):
    for problem in problems(data.spec):
        reported.record(data.folder, problem.cause, reported.ALL)


@pytest.mark.parametrize(
    "settings",
    [{"gates": COLUMN_GATE}, {"gates": [{"min_rows": 3}]}, {"gates": COLUMN_GATE, "mode": "replace"}],
)
def test_a_blocked_upload_is_no_work_once_a_person_knows_but_the_next_one_is(tmp_path, settings):
    data = Watched(tmp_path, **settings)
    assert work_of(data.spec).keys == []
    data.block("high", [500])
    assert "A gate blocked" in work_of(data.spec).reason
    tell(data)
    assert work_of(data.spec).keys == []
    data.write("next", [1])
    assert "new or changed" in work_of(data.spec).reason


def test_a_refused_file_is_no_work_until_it_or_the_spec_changes(tmp_path):
    data = Watched(tmp_path)
    with pytest.raises(DataError):
        data.take("bad", ["1,2"])
    tell(data)
    assert work_of(data.spec).keys == []
    data.change(bad_rows={"max": 1})
    assert work_of(data.spec).keys


def test_a_change_to_the_spec_is_work_only_if_it_makes_a_version_or_needs_a_person(tmp_path):
    data = Watched(tmp_path)
    data.take("a", [1])
    data.change(bad_rows={"max": 1})
    assert work_of(data.spec).keys == []
    data.change(columns={"n": {"default": 0}})
    assert work_of(data.spec).reason == "The spec has changed."
    data.change(output={"layout": "rows"})
    assert "until you rebuild" in work_of(data.spec).reason
    tell(data)
    assert work_of(data.spec).keys == []
    data.write("b", [2])
    assert not work_of(data.spec).retry_may_help


def test_a_blocked_change_to_the_spec_is_no_work_while_it_waits_or_once_it_is_discarded(tmp_path):
    data = Watched(tmp_path)
    data.take("a", [1])
    data.change(columns={"n": {"default": 0}}, gates=[{"min_rows": 3}])
    with pytest.raises(GateError):
        data.run()
    tell(data)
    assert work_of(data.spec).keys == []
    discard(to_decide(data.folder)[0].build, by="olga")
    assert work_of(data.spec).keys == []


def test_a_build_that_is_blocked_again_after_its_approval_failed_is_asked_about_again(tmp_path):
    data = Watched(tmp_path, gates=COLUMN_GATE)
    data.block("high", [500])
    tell(data)
    to_decide(data.folder)[0].build.renew("publish", "failed")
    assert UploadSensor(task_id="sense", spec=data.spec).look({}, deadline=0)["new"] == 1
    with pytest.raises(GateError):
        data.run()
    assert "A gate blocked" in work_of(data.spec).reason


def times_of_events(work, *, runs_follow, until):
    last, runs, times = None, 0, []
    for now in range(0, until, 30):
        if fired := next_event(work, last, runs, now):
            last, runs = fired, runs + runs_follow
            times.append(now)
    return times


def test_an_event_that_made_no_run_is_sent_again():
    assert times_of_events(Work(["a"], ""), runs_follow=False, until=150) == [0, 60, 120]


def test_work_that_runs_leave_undone_is_tried_ever_more_rarely_or_not_at_all():
    assert times_of_events(Work(["a"], ""), runs_follow=True, until=4000) == [0, 300, 900, 2100]
    assert times_of_events(Work(["a"], "", retry_may_help=False), runs_follow=True, until=4000) == [0]


def test_new_work_waits_for_the_last_events_run_and_no_longer():
    last = next_event(Work(["a", "problem"], ""), None, runs=0, now=0)
    assert next_event(Work(["b"], ""), last, runs=0, now=1) is None
    assert next_event(Work(["b"], ""), last, runs=1, now=2)
    assert next_event(Work(["a"], ""), last, runs=1, now=2) is None
