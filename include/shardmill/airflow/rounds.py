"""The trigger of a round, under the path that Airflow's database holds."""

from typing import Any

from shardmill.airflow.connections import Connections
from shardmill.airflow.runners.job_trigger import JobTrigger
from shardmill.airflow.runners.table import operator_for


class RoundTrigger(JobTrigger):
    """A `JobTrigger` that a triggerer makes again from its stored arguments."""

    def __init__(
        self,
        runner: dict[str, Any],
        connections: Connections,
        job: str,
        round_uri: str,
        backup: str | None = None,
    ) -> None:
        super().__init__(operator_for(runner["kind"]).connect, runner, connections, job, round_uri, backup)
