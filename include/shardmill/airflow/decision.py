"""The required action in which a person approves or discards one blocked build."""

import time
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import Context
from airflow.sdk.exceptions import TaskAwaitingInput

from shardmill.airflow.context import step_context
from shardmill.airflow.formatting import as_list, short_lines
from shardmill.airflow.links import dataset_url
from shardmill.airflow.task_log import skipped
from shardmill.build.sense import destination
from shardmill.catalog.versions import latest
from shardmill.catalog.waiting import Waiting, to_decide, waiting_builds
from shardmill.messages import count, escaped, quoted
from shardmill.spec.spec import Spec

APPROVE, DISCARD = "Approve", "Discard"

# Seconds between checks of whether the question still stands. Each costs a task, so they grow with its age.
_SHORTEST_WAIT, _LONGEST_WAIT = 60, 3600
_WAIT_PER_SECOND_OF_AGE = 0.25


class DecisionOperator(HITLOperator):
    """Asks about the blocked build that the run's id names, and holds no worker while it waits.

    The question is withdrawn once an upload is mended or deleted, or the build is decided elsewhere.
    """

    template_fields = ()  # the question quotes names and cells, which are no templates

    def __init__(self, *, name: str, spec: Spec, **kwargs: Any) -> None:
        super().__init__(
            subject=name,
            options=[APPROVE, DISCARD],
            response_timeout=timedelta(seconds=_SHORTEST_WAIT),
            execution_timeout=None,
            **kwargs,
        )
        self.name = name
        self.spec = spec

    def execute(self, context: Context) -> None:
        with step_context(self.spec.connections):
            waiting = self._still_asked(context)
            self.subject, self.body = question(self.name, waiting)
        super().execute(context)

    def execute_complete(self, context: Context, event: Any, answer: Any = None) -> dict[str, str]:
        event = answer or event  # one that was given while the spec was broken
        if event.get("error_type") == "timeout":
            with step_context(self.spec.connections):
                age = time.time() - self._still_asked(context).block.first
            seconds = min(max(age * _WAIT_PER_SECOND_OF_AGE, _SHORTEST_WAIT), _LONGEST_WAIT)
            raise TaskAwaitingInput(method_name="execute_complete", timeout=timedelta(seconds=seconds))
        answer = super().execute_complete(context, event)
        return {"choice": answer["chosen_options"][0], "by": answer["responded_by_user"]["name"]}

    def _still_asked(self, context: Context) -> Waiting:
        for waiting in to_decide(destination(self.spec)):
            if waiting.block.request == context["run_id"]:
                return waiting
        raise skipped(
            "Withdrawn: the build was decided elsewhere, its uploads changed, or a later one has them."
        )


def asked_about(spec: Spec, request: str) -> Waiting | None:
    """Find the build that a question was about, if it still has the uploads and failed gates it showed."""
    return next((one for one in waiting_builds(destination(spec)) if one.block.request == request), None)


def question(name: str, waiting: Waiting) -> tuple[str, str]:
    """Write the subject of the required action, and its body as Markdown."""
    from shardmill.build.approval import wider_types

    plan, newest = waiting.build.plan, latest(waiting.build.folder)
    published = {source.key: source.uri for source in newest.read_sources()} if newest else {}
    uploads = [
        file for file in (waiting.blamed if plan.rebuild else waiting.files) if file.id not in published
    ]
    findings = [line for gate in waiting.block.gates for line in gate.lines]
    parts = [
        "**Failed gates**",
        as_list(short_lines("\n".join(escaped(one, one_line=True) for one in findings))),
    ]
    if uploads:
        sized = [f"{file.uri} ({count(file.bytes, 'byte')})" for file in uploads]
        parts += [f"**{count(len(uploads), 'upload')}**", as_list(sized)]
    if again := sum(file.id in published for file in waiting.files):
        parts.append(f"It converts {count(again, 'published file')} again.")
    if newest and (wider := wider_types(waiting.build, newest)):
        types = [f"{quoted(column)} to {type_}" for column, type_ in wider.items()]
        parts += ["**Approving it rebuilds the dataset, and may change these types**", as_list(types)]
    if dropped := [published[key] for key in plan.dropped if key in published]:
        parts += ["**It drops the rows of**", as_list(dropped)]
    discards = f"keeps {'this upload' if len(uploads) == 1 else 'these uploads'} out of the dataset"
    parts += [
        f"**{APPROVE}** publishes exactly this, as build `{waiting.build.id}`. **{DISCARD}** "
        f"{discards if uploads else 'leaves the dataset as it is'}, and deletes no file. Correcting a file "
        "withdraws this question.",
        f"[Open the dataset's page]({dataset_url(name)})",
    ]
    return escaped(f"{name}: a gate blocked {waiting.about}", one_line=True), "\n\n".join(parts)
