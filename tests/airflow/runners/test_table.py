"""The table of runners."""

import pytest
from pydantic import TypeAdapter

from shardmill.airflow.rounds import RoundTrigger
from shardmill.airflow.runners.table import RUNNERS, operator_for
from shardmill.errors import SpecError
from shardmill.spec.runners import Runner


def test_it_has_exactly_the_kinds_that_a_spec_can_name():
    assert set(RUNNERS) == set(TypeAdapter(Runner).json_schema()["discriminator"]["mapping"])


def test_an_unknown_kind_raises_for_a_task_and_for_a_stored_trigger():
    with pytest.raises(SpecError, match=r'no runner "batch"\. The runners are local, kubernetes, cloud_run'):
        operator_for("batch")
    with pytest.raises(SpecError, match='no runner "batch"'):
        RoundTrigger({"kind": "batch"}, {}, "a-job", "a-round")
