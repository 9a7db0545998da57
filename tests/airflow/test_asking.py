"""What a person is asked, what they may ask for, and the words in which they are answered."""

import ast
import re
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException, TaskAwaitingInput, TaskDeferred
from airflow.sdk.execution_time.context import set_current_context
from markdown_it import MarkdownIt

from shardmill.airflow import publishing
from shardmill.airflow.approval import DecisionOperator, asked_about, question
from shardmill.airflow.broken import PostponingOperator
from shardmill.airflow.context import step_context
from shardmill.airflow.convert import convert_dag
from shardmill.airflow.run_notes import note_of
from shardmill.airflow.task_log import log_reason
from shardmill.build import driver
from shardmill.build.approval import to_approve
from shardmill.catalog.waiting import to_decide
from shardmill.errors import GateError
from tests.support.machine import ROOT
from tests.support.watched import COLUMN_GATE, Watched


def test_names_and_cells_stay_text_in_a_question(tmp_path):
    data = Watched(tmp_path, gates=[{"column": "word", "allowed": ["fine"]}])
    data.block("``` ![a](b) <b> {{ 1 }}", [1])
    subject, body = question("trips", to_decide(data.folder)[0])
    html = MarkdownIt().render(body)
    assert subject.startswith("trips: a gate blocked ```")
    assert ("![a](b) &lt;b&gt; {{ 1 }}" in html, "<img" in html, "<b>" in html) == (True, False, False)


def test_a_question_stands_until_its_upload_is_mended(tmp_path):
    data = Watched(tmp_path, gates=COLUMN_GATE)
    data.block("high", [500])
    request, notes = to_decide(data.folder)[0].block.request, []
    context = {"run_id": request, "ti": SimpleNamespace(xcom_push=lambda _, lines: notes.extend(lines))}
    operator = DecisionOperator(task_id="decide", name="trips", spec=data.spec)
    timeout = {"error": "No answer.", "error_type": "timeout"}

    with pytest.raises(TaskAwaitingInput):
        operator.execute_complete(context, timeout)
    data.write("high", [5])
    with set_current_context(context), pytest.raises(AirflowSkipException):
        operator.execute_complete(context, timeout)
    assert (asked_about(data.spec, request), notes[0][:9]) == (None, "Withdrawn")


def test_a_question_says_that_approving_rebuilds(tmp_path):
    data = Watched(tmp_path, gates=COLUMN_GATE)
    data.block("high", [500.5])
    data.take("low", [1])
    assert re.search(
        r'(?s)rebuilds the dataset.*"n" to float32', question("trips", *to_decide(data.folder))[1]
    )


def test_an_approval_outlasts_an_upload_that_overtakes_it(tmp_path):
    data = Watched(tmp_path, gates=COLUMN_GATE, unique="n")
    data.block("high", [500])
    [shown] = to_decide(data.folder)
    planned = to_approve(shown.build)
    data.take("low", [1])
    ti = SimpleNamespace(dag_id="shardmill_trips.approval", xcom_pull=lambda **_: {"by": "olga"})
    context = {"run_id": shown.block.request, "params": {}, "ti": ti}
    with set_current_context(context):
        first, retried = (publishing._outcome(context, planned) for _ in range(2))
    assert (first.manifest.rows, first.manifest.decided_by, to_decide(data.folder)) == (2, "olga", [])
    assert (retried.manifest.version, retried.again) == (first.manifest.version, True)


def test_an_answer_does_not_cover_gates_that_have_failed_since(tmp_path):
    data = Watched(tmp_path, gates=[*COLUMN_GATE, {"column": "n", "max_drift": 0.5}])
    data.block("high", range(500, 600))
    [shown] = to_decide(data.folder)
    data.take("low", range(100))
    with pytest.raises(GateError, match="max_drift"):
        driver.approve(shown.build)
    [now] = to_decide(data.folder)
    assert (now.build.id, asked_about(data.spec, shown.block.request)) == (shown.build.id, None)


@pytest.mark.parametrize(
    ("entered", "message"),
    [
        ({"source": "trips.csv"}, 'Source is "trips.csv". Enter a full path'),
        ({"rebuild": True, "approve": True}, "cannot be combined with Rebuild"),
        ({"drop_missing": True}, "does nothing unless Rebuild"),
        ({"build": "abc"}, "does nothing unless Approve"),
        ({"eval_share": 20}, "Share for eval is 20. Enter a number between 0 and 1"),
        ({"source": "/data", "destination": "/data"}, "in the dataset's own folder"),
    ],
)
def test_the_form_says_in_words_what_cannot_be_done(tmp_path, entered, message):
    dag = convert_dag()
    form = dag.params.dump() | {"source": str(tmp_path), "destination": str(tmp_path / "dataset"), **entered}
    context = {"params": form, "ti": SimpleNamespace(dag_id=dag.dag_id)}
    with set_current_context(context), pytest.raises(AirflowFailException, match=message):
        dag.get_task("plan").python_callable()


def test_a_block_in_the_form_points_to_the_form_and_its_note_quotes_no_cell(tmp_path):
    data, left = Watched(tmp_path, gates=COLUMN_GATE), {}
    data.write("high", [54321])
    context = {
        "ti": SimpleNamespace(dag_id="shardmill_convert", task_id="publish", xcom_push=left.__setitem__)
    }
    with set_current_context(context), pytest.raises(AirflowFailException) as failed, step_context({}):
        data.run()

    log_reason({**context, "exception": failed.value})

    logged, [noted] = str(failed.value), left["failure"]
    assert ("54321" in logged, "Required Actions" in logged + noted, "54321" in noted) == (True, False, False)
    assert noted.endswith(f"Build to approve: {to_decide(data.folder)[0].build.id}")


def test_an_answer_that_is_given_while_the_spec_is_broken_is_kept(tmp_path):
    answer = {
        "chosen_options": ["Discard"],
        "params_input": {},
        "responded_at": datetime.now(UTC),
        "responded_by_user": {"name": "olga"},
    }
    with pytest.raises(TaskDeferred) as deferred:
        PostponingOperator(task_id="decide", subject="trips", options=["Wait"]).execute_complete({}, answer)

    real = DecisionOperator(task_id="decide", name="trips", spec=Watched(tmp_path).spec)
    resumed = getattr(real, deferred.value.method_name)({}, datetime.now(UTC), **deferred.value.kwargs)
    assert resumed == {"choice": "Discard", "by": "olga"}


def messages_in(file):
    """The strings of a module, other than its docstrings, with X for each field."""
    tree = ast.parse(file.read_text())
    skipped = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            skipped.update(node.values)
            yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
            yield node.value


def test_no_message_of_a_build_sends_an_operator_to_a_terminal():
    packages = ("build", "rounds", "schema", "catalog", "sources", "transforms", "stats")
    files = [file for name in packages for file in (ROOT / "include/shardmill" / name).rglob("*.py")]
    for_terminals = re.compile(r"(?<!zstd's option) --[a-z]|`shardmill |shardmill approve")
    found = [text for file in files for text in messages_in(file)]
    assert any("rebuild the dataset" in text for text in found)
    assert list(filter(for_terminals.search, found)) == []


def test_a_note_fits_its_column_however_much_there_is_to_say():
    note = note_of([], ["Published version 1.", "`" * 5000, *["Note: \0 something."] * 500])
    assert (len(note) <= 1000, "Published version 1." in note, "\0" in note) == (True, True, False)
