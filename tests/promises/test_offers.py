"""All that the release offered to programs is still there. Additions pass; removals and changes fail."""

import asyncio
import pkgutil
import re

import pytest

from tests.promises import airflow_faces, faces, programs, snapshots
from tests.promises.commands import attempt
from tests.promises.recordings import RELEASE, broken, recorded
from tests.support.datasets import shardmill

OFFERED = recorded("offered")
NEW_DEFAULT = "/layout was 'rows', and is 'blocks'"


def test_python_names_signatures_results_and_errors(bucket):
    snapshots.restore(RELEASE / "histories.tar.xz", bucket)
    # Unset, these mean what they did, but for held-out splits, a label in the spec, and several processes.
    faults = broken(OFFERED["python"], faces.python())
    assert [one for one in faults if not one.endswith("/label/default was 'None', and is 'FROM_SPEC'")] == [
        f"/methods/{reader}/parameters/{name}/default was {then!r}, and is 'None'"
        for reader in ("batches", "tf_dataset", "torch_dataset")
        for name, then in (("batch_size", "256"), ("shuffle", "True"), ("shard", "(0, 1)"))
    ]


def test_commands_flags_and_their_defaults():
    assert broken(OFFERED["command line"], faces.command_line()) == []


def test_a_script_ends_each_command_with_the_same_status(tmp_path):
    assert broken(OFFERED["exit statuses"], programs.exit_statuses(tmp_path)) == []


def test_the_process_exits_with_the_status_of_its_error(tmp_path):
    (spec := tmp_path / "spec.yaml").write_text("no_such_key: 1")
    assert attempt("plan", "--spec", spec)[0] == shardmill("plan", "--spec", spec, status=65).returncode


def test_spec_keys_their_values_and_their_defaults():
    changed = {fault.split(" ")[0] for fault in broken(OFFERED["spec"], faces.spec())}
    new_defaults = {fault for fault in changed if re.search(r"/(schedule|layout|shuffle)\b", fault)}
    # From 2^63 on, skip_rows ended in a traceback, so no program can have relied on it.
    assert changed - new_defaults == {"/section/keys/csv/section/keys/skip_rows/integer/most"}


@pytest.mark.parametrize("name", OFFERED["converted"])
def test_a_spec_gives_the_same_columns_rows_and_splits(name, tmp_path):
    assert set(broken(OFFERED["converted"][name], programs.converted(name, tmp_path))) <= {NEW_DEFAULT}


def test_what_dag_files_import():
    assert broken(OFFERED["airflow functions"], airflow_faces.functions()) == []


def test_dags_their_tasks_their_params_and_the_methods_that_resume_them(tmp_path):
    assert broken(OFFERED["dags"], airflow_faces.dags(tmp_path)) == []


def test_the_plugin_and_its_routes():
    assert broken(OFFERED["plugin"], airflow_faces.plugin()) == []


@pytest.mark.parametrize(("path", "arguments"), OFFERED["triggers"])
def test_a_trigger_that_waits_during_an_upgrade_can_be_loaded(path, arguments):
    stored_again = pkgutil.resolve_name(path)(**arguments).serialize()[1]
    assert broken(arguments, stored_again) == []


def test_a_sensor_that_waits_during_an_upgrade_still_fires():
    path, arguments = OFFERED["triggers"][0]

    async def events():
        return [event async for event in pkgutil.resolve_name(path)(**arguments).run()]

    assert len(asyncio.run(events())) == 1


@pytest.mark.parametrize(
    ("later", "keeps_working"),
    [
        (lambda a, b=1, c=2, *, d=3, e=4: None, True),
        (lambda a=0, b=1, d=3: None, True),
        (lambda a, c=2, b=1, *, d=3: None, False),
        (lambda a, b=2, *, d=3: None, False),
        (lambda a, b=True, *, d=3: None, False),
        (lambda a, *, b=1, d=3: None, False),
        (lambda a, /, b=1, *, d=3: None, False),
        (lambda a, b=1: None, False),
        (lambda a, b=1, *, d=3, e: None, False),
    ],
)
def test_the_comparison_tells_an_addition_from_a_change(later, keeps_working):
    released = faces.signature(lambda a, b=1, *, d=3: None)
    assert (broken(released, faces.signature(later)) == []) == keeps_working
