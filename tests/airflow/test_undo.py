"""What a person is shown before a rollback, a removal or a retake, and that just this is then done."""

from html import unescape
from types import SimpleNamespace

import pytest
from airflow.sdk.execution_time.context import set_current_context
from markdown_it import MarkdownIt

import shardmill
from shardmill.airflow.undo import _published
from shardmill.airflow.undo_changes import change_asked_for
from shardmill.api.summary import change_lines
from shardmill.build import driver
from shardmill.build.sense import Request
from shardmill.catalog.history import Confirmation
from shardmill.catalog.versions import latest
from shardmill.errors import DataError, UsageError
from shardmill.format.manifest import AirflowRun
from shardmill.remedies import Remedy
from tests.support.watched import Watched

RUN = AirflowRun(dag_id="shardmill_trips.undo", run_id="manual")
HISTORY = {"order_by": ["n"], "history": {"earlier": {"by": ["word"], "agg": "count", "over": "1d"}}}


def asked(data, **form):
    return change_asked_for(data.spec, {"rollback": None, "remove": None, "retake": None, **form})


def shown(change):
    return "\n".join(change.effects)


def confirm(change):
    return change.publish(Confirmation(change.version, "olga", RUN))


def said(data):
    return [" ".join(line.split()) for line in change_lines(data.folder, latest(data.folder))]


@pytest.fixture
def data(tmp_path):
    data = Watched(tmp_path)
    for name, numbers in {"a": [1, 2], "b": [3, 4, 5], "c": [6]}.items():
        data.take(name, numbers)
    return data


def test_a_rollback_shows_the_rows_that_go_and_come_back(data):
    data.take("a", [7])
    assert said(data) == ["Changed 1 row from a.csv, in place of 2"]

    change = asked(data, rollback=" 2 ")

    text = shown(change)
    assert "Version 5 would have the **5 rows** of version 2. Version 4 has 5." in text
    going, coming = text.split("Rows that come back: 2")
    assert ("a.csv (1 row)" in going, "c.csv (1 row)" in going, "a.csv (2 rows)" in coming) == (True,) * 3
    assert latest(data.folder).version == 4
    made = confirm(change)
    assert (data.numbers(), made.airflow_run, made.notes[-1]) == ([1, 2, 3, 4, 5], RUN, "Confirmed by olga.")


def test_a_rollback_past_a_rebuild_shows_the_old_types_and_that_uploads_would_stop(data):
    data.change(columns={"n": {"type": "float64"}}, where="n < 5")
    driver.run(data.spec, Request(rebuild=True)).check()
    assert said(data)[0] == "Rebuilt 4 rows from a.csv, b.csv, c.csv, in place of 6"

    text = shown(asked(data, rollback="3"))

    for expected in ('"n": type float64 to int64', "b.csv (2 rows to 3)", "No upload is taken afterwards"):
        assert expected in text


def test_a_rollback_names_a_file_that_was_joined_with_another_table_as_changed_and_not_as_going(tmp_path):
    (table := tmp_path / "table.csv").write_text("n,size\n1,1\n")
    data = Watched(tmp_path, lookups={"of": {"source": str(table), "key": ["n"]}})
    data.take("a", [1])
    table.write_text("n,size\n1,50\n")
    driver.run(data.spec, Request(rebuild=True)).check()
    text = shown(asked(data, rollback="1"))
    assert ("a.csv (1 row to 1)" in text, "Rows that" in text, "stay out until they change" in text) == (
        True,
        False,
        True,
    )


def test_only_a_rollback_that_undoes_something_changes_rows(data):
    assert not confirm(asked(data, rollback="2")).changes_no_row
    confirm(asked(data, retake=["c.csv"]))
    assert confirm(asked(data, rollback="4")).changes_no_row


def test_a_rollback_is_not_done_if_its_tag_has_moved_since_it_was_shown(data):
    shardmill.tag(data.folder.uri, "good", 2)
    change = asked(data, rollback="good")
    answer = {"version": change.version, "by": "olga", "choice": change.choice}
    noted = []
    ti = SimpleNamespace(dag_id=RUN.dag_id, xcom_push=lambda _, lines: noted.extend(lines))
    context = {"params": {"rollback": "good", "remove": None, "retake": None}, "ti": ti, "run_id": RUN.run_id}
    with set_current_context(context):
        shardmill.tag(data.folder.uri, "good", 1)
        with pytest.raises(UsageError, match="tag has moved"):
            _published(context, data.spec, answer)
        shardmill.tag(data.folder.uri, "good", 2)
        assert _published(context, data.spec, answer).rows == 5
    assert noted[0].startswith("Rollback, confirmed by olga. Published version 4")


def test_a_rollback_passes_a_lost_newest_manifest(data):
    for path in ("versions/000003.json", "latest.json"):
        data.folder.store.put(data.folder / path, b"{")
    assert confirm(asked(data, rollback="2")).version == 4
    assert data.numbers() == [1, 2, 3, 4, 5]


def test_only_the_files_that_are_named_go_and_come_back(data):
    made = confirm(asked(data, remove=["b.csv ", "", f"{data.uploads}/c.csv"]))
    assert (made.made_by, data.numbers(), said(data)) == (
        "remove",
        [1, 2],
        ["Removed 4 rows from b.csv, c.csv"],
    )

    change = asked(data, retake=["b.csv"])

    assert ("b.csv (had 3 rows)" in shown(change), "c.csv" in shown(change)) == (True, False)
    assert confirm(change).notes[0] == f"Took back {data.uploads}/b.csv, for the next run."
    data.run()
    assert data.numbers() == [1, 2, 3, 4, 5]


def test_a_retake_in_replace_mode_shows_the_rows_that_it_displaces(tmp_path):
    data = Watched(tmp_path, mode="replace")
    data.take("old", [1, 2])
    (data.uploads / "old.csv").unlink()
    data.take("new", [3])
    confirm(asked(data, rollback="1"))

    change = asked(data, retake=["new.csv"])

    assert "old.csv (2 rows)" in shown(change).partition("Rows that go: 2")[2]
    confirm(change)
    data.run()
    assert data.numbers() == [3]


@pytest.mark.parametrize("settings", [{"unique": ["n"]}, HISTORY])
def test_a_removal_names_the_files_that_are_converted_again(tmp_path, settings):
    data = Watched(tmp_path, **settings)
    for name, numbers in {"before": [1], "bad": [5, 6], "after": [6, 7]}.items():
        (data.uploads / f"{name}.csv").write_text("n,word\n" + "".join(f"{n},same\n" for n in numbers))
        data.run()

    change = asked(data, remove=["bad.csv"])

    again = shown(change).partition("converted again")[2]
    assert ("after.csv" in again, "before.csv" in again) == (True, False)
    with pytest.raises(UsageError, match="Nothing was done"):
        change.publish(Confirmation(change.version - 1, "olga", RUN))
    made = confirm(change)
    assert (data.numbers(), made.airflow_run, "Confirmed by olga." in made.notes) == ([1, 6, 7], RUN, True)
    assert "after.csv" in shown(asked(data, rollback="3")).partition("how they were converted then")[2]


def test_a_removal_that_cannot_be_done_is_not_offered(tmp_path):
    data = Watched(tmp_path, unique=["n"])
    data.take("a", [1])
    data.take("b", [1, 2])
    (data.uploads / "b.csv").unlink()
    with pytest.raises(DataError, match="gone or have changed"):
        asked(data, remove=["a.csv"])


@pytest.mark.parametrize("form", [{"rollback": "1"}, {"remove": ["a.csv"]}, {"retake": ["c.csv"]}])
def test_nothing_is_done_once_another_version_has_come(data, form):
    confirm(asked(data, remove=["c.csv"]))
    change = asked(data, **form)
    data.take("later", [9])
    with pytest.raises(UsageError, match="shown a change to version 4, and the newest is now 5"):
        confirm(change)
    assert latest(data.folder).version == 5


def test_a_form_that_names_nothing_certain_is_refused_in_words(data):
    (data.uploads / "other").mkdir()
    data.take("other/a", [8])
    confirm(asked(data, remove=["c.csv"]))
    data.write("c", [60])
    refused = {
        "Fill in just one": {"rollback": "1", "remove": ["a.csv"]},
        "just one of Roll back to": {"remove": [" "]},
        "is the newest": {"rollback": "5"},
        "has no tag": {"rollback": "good"},
        "could be .*a.csv, .*other/a.csv": {"remove": ["a.csv"]},
        'Did you mean "b.csv"': {"remove": ["b.cvs"]},
        "No removed, rolled back or discarded file": {"retake": ["b.csv"]},
        "overwritten is a new upload": {"retake": ["c.csv"]},
    }
    for message, form in refused.items():
        with pytest.raises(UsageError, match=message):
            asked(data, **form)


def test_a_name_stays_text_and_is_no_glob(data):
    name = "``` ![a](b) <b> {{ 1 }} [ab]*"
    data.take(name, [8])
    change = asked(data, remove=[f"{name}.csv"])
    html = MarkdownIt().render("\n\n".join(change.effects))
    assert (name in unescape(html), "<img" in html, "<b>" in html) == (True, False, False)
    confirm(change)
    assert data.numbers() == [1, 2, 3, 4, 5, 6]


def test_the_advice_to_remove_works_when_pasted_into_the_form(data):
    data.take("it's here", [8])
    advice = Remedy("remove", data.folder.uri, (f"{data.uploads}/it's here.csv", f"{data.uploads}/b*"))
    confirm(asked(data, remove=advice.worded("airflow").splitlines()[1:]))
    assert data.numbers() == [1, 2, 6]
