"""A round whose runner is known only when the task runs, as in the form."""

from collections.abc import Callable
from typing import Any

from airflow.sdk import BaseOperator, Context

from shardmill.airflow.runners.round_operator import RoundOperator
from shardmill.airflow.runners.table import operator_for
from shardmill.spec.spec import Spec


class ChosenRoundOperator(BaseOperator):
    """Runs one round of a build on the runner of the spec that was chosen in the form."""

    template_fields = ("build",)

    def __init__(self, *, build: Any, round_name: str, chosen: Callable[[], Spec], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.build = build
        self.round_name = round_name
        self.chosen = chosen
        self._running: RoundOperator | None = None

    def execute(self, context: Context) -> Any:
        return self._operator().execute(context)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        return self._operator().resume_execution(next_method, next_kwargs, context)

    def on_kill(self) -> None:
        if self._running:
            self._running.on_kill()

    def _operator(self) -> RoundOperator:
        spec = self.chosen()
        self._running = operator_for(spec.runner.kind)(
            task_id=self.task_id,
            build=self.build,
            round_name=self.round_name,
            runner=spec.runner,
            connections=spec.connections,
        )
        return self._running
