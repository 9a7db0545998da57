"""What the task of a round does under every runner."""

from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowSkipException

from shardmill.airflow.connections import Connections
from shardmill.airflow.context import step_context
from shardmill.airflow.runners.jobs import Jobs
from shardmill.catalog.builds import Build
from shardmill.errors import SpecError
from shardmill.format.parts import Round
from shardmill.spec.runners import Runner


class RoundOperator(BaseOperator):
    """Runs one round of a build, and is skipped if the round has no work. Each runner has a subclass."""

    template_fields = ("build",)

    def __init__(
        self, *, build: Any, round_name: str, runner: Runner, connections: Connections, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.build = build
        self.round_name = round_name
        self.runner = runner
        self.connections = connections

    def execute(self, context: Context) -> None:
        with step_context(self.connections):
            build = Build.open_at(self.build)
            if (work := build.round(self.round_name)) is None:
                raise AirflowSkipException("This build has no such work.")
            self.run_workers(build, work)

    def run_workers(self, build: Build, work: Round) -> None:
        """Run the round's workers, and return or defer. Raises if they fail."""
        raise NotImplementedError

    @staticmethod
    def connect(runner: Any, connections: Connections) -> Jobs:
        """Make a client for the runner's service. Raises for a runner that has none.

        Import the client's library in here: it is slow to import, and parsing a DAG does not need it.
        """
        raise SpecError(f"The {runner.kind} runner has no jobs on another service.")
