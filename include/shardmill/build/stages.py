"""The table of the stages between `plan` and `publish`.

The local driver, the DAG, the worker and progress all follow it. Airflow reads it each time that it parses a
DAG, so a stage names its function, which is imported only when it runs.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from shardmill.catalog.builds import Build
from shardmill.format.plans import Plan
from shardmill.spec.spec import Spec


class Condition(NamedTuple):
    """Says when a stage is needed."""

    of_spec: Callable[[Spec], bool]
    """Whether any build of a spec may need it. Only then does the spec's DAG have its task."""
    of_plan: Callable[[Plan], bool]
    """Whether one build needs it."""

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(
            lambda spec: self.of_spec(spec) and other.of_spec(spec),
            lambda plan: self.of_plan(plan) and other.of_plan(plan),
        )

    def __or__(self, other: "Condition") -> "Condition":
        return Condition(
            lambda spec: self.of_spec(spec) or other.of_spec(spec),
            lambda plan: self.of_plan(plan) or other.of_plan(plan),
        )


ALWAYS = Condition(lambda _: True, lambda _: True)
WITH_UNIQUE = Condition(lambda spec: bool(spec.unique_key), lambda plan: plan.deduplicates)
WITH_VOCABULARIES = Condition(lambda spec: spec.has_vocabularies, lambda plan: plan.fits)
WITH_HISTORY = Condition(lambda spec: bool(spec.history), lambda plan: plan.finds_history)
IN_TWO_PASSES = WITH_UNIQUE | WITH_HISTORY | WITH_VOCABULARIES
"""The first pass over the sources writes only keys, events and counts, and `encode` writes the shards."""
WITH_RULES_FOR_ROWS = Condition(
    lambda spec: bool(spec.expressions) or any(rule.if_missing != "keep" for rule in spec.columns.values()),
    lambda plan: plan.recipe.rejects_rest_on_types,
)


@dataclass(frozen=True)
class Stage:
    name: str
    """Its task's id in Airflow, and the name of its files in the build's folder."""
    function: str
    """Where its function is, as `module:name`."""
    description: str
    """For a step, the text of its task in Airflow. For workers, the heading of their progress bar."""
    when: Condition = ALWAYS

    def load(self) -> Callable[..., object]:
        function: Callable[..., object] = pkgutil.resolve_name(self.function)
        return function


@dataclass(frozen=True)
class Step(Stage):
    """A stage that the driver does itself. Its function takes the build."""

    def run(self, build: Build) -> None:
        if self.when.of_plan(build.plan):
            with build.step(self.name):
                self.load()(build)


@dataclass(frozen=True)
class Workers(Stage):
    """A round of workers, which is skipped unless an earlier stage has stored parts under its name.

    Its function takes the build, the path of one part, and an `Advance`.
    """

    loads_kernels: bool = True
    """Whether its workers need most of the usual kernels, which are then compiled side by side."""
    counted: bool = True
    """Whether it is one of the steps that people are shown. Others may turn out not to be needed."""


SURVEY = Workers(
    "survey", "shardmill.build.planning.spreading:SURVEY.work", "Sampling", loads_kernels=False, counted=False
)
"""The round before `plan`, for a build of very many files."""
STAGES: list[Step | Workers] = [
    Workers("convert", "shardmill.build.convert:work", "Converting"),
    Step(
        "reconcile", "shardmill.build.reconcile:reconcile", "Proves where each range's first record starts."
    ),
    Workers(
        "rescan",
        "shardmill.build.reconcile:rescan",
        "Finding record starts",
        loads_kernels=False,
        counted=False,
    ),
    Step(
        "settle", "shardmill.build.settle:settle", "Settles the types, and picks the units to convert again."
    ),
    Workers("reconvert", "shardmill.build.convert:work", "Converting again", counted=False),
    Step(
        "check_rows",
        "shardmill.build.check_rows:check_rows",
        "Refuses the files that have too many bad rows under the settled types.",
        WITH_RULES_FOR_ROWS | IN_TWO_PASSES,
    ),
    Step(
        "plan_deduplicate",
        "shardmill.transforms.dedup.stages:plan_deduplicate",
        "Plans the search for duplicates.",
        WITH_UNIQUE,
    ),
    Workers(
        "deduplicate", "shardmill.transforms.dedup.stages:DEDUPLICATE.work", "Finding duplicates", WITH_UNIQUE
    ),
    Step(
        "record_duplicates",
        "shardmill.transforms.dedup.stages:record_duplicates",
        "Proves that every key was looked up, and hands the duplicates to the units that hold them.",
        WITH_UNIQUE,
    ),
    Workers(
        "recount",
        "shardmill.build.convert:work",
        "Counting",
        WITH_UNIQUE & (WITH_HISTORY | WITH_VOCABULARIES),
        counted=False,
    ),
    Step(
        "plan_history",
        "shardmill.transforms.history.stages:plan_history",
        "Picks the stored events that the new rows can reach.",
        WITH_HISTORY,
    ),
    Workers("history", "shardmill.transforms.history.stages:HISTORY.work", "Finding history", WITH_HISTORY),
    Step(
        "record_history",
        "shardmill.transforms.history.stages:record_history",
        "Proves that every row got its history. If published rows change, they need a new plan.",
        WITH_HISTORY,
    ),
    Workers("count_results", "shardmill.build.convert:work", "Counting", WITH_HISTORY & WITH_VOCABULARIES),
    Step(
        "plan_fit",
        "shardmill.transforms.vocabulary.stages:plan_fit",
        "Plans adding up the counts of values.",
        WITH_VOCABULARIES,
    ),
    Workers("fit", "shardmill.transforms.vocabulary.stages:FIT.work", "Adding up counts", WITH_VOCABULARIES),
    Workers(
        "assign_ids",
        "shardmill.transforms.vocabulary.stages:ASSIGN_IDS.work",
        "Giving out ids",
        WITH_VOCABULARIES,
    ),
    Step(
        "plan_encode",
        "shardmill.build.encode:plan_encode",
        "Plans the conversion without duplicates, and with the grown vocabularies.",
        IN_TWO_PASSES,
    ),
    Workers("encode", "shardmill.build.convert:work", "Encoding", IN_TWO_PASSES),
    Step("validate", "shardmill.build.validate:validate", "Proves that no row was lost or repeated."),
]


def rounds() -> dict[str, Workers]:
    """Give the stages that workers do, in order and by name."""
    return {stage.name: stage for stage in (SURVEY, *STAGES) if isinstance(stage, Workers)}
