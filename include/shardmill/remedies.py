"""What a person can do about an error, and how each front end words it.

A message says what to do in words that hold everywhere, such as "rebuild the dataset". Its remedies travel
and are stored beside it, never inside it, so nothing that a message quotes can pass for one. The front end
that shows the message adds a line for each.
"""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

FrontEnd = Literal["cli", "python", "airflow", "form"]


class _Wording(NamedTuple):
    goal: str
    cli: str
    python: str
    airflow: str
    form: str = ""
    """For the DAG `shardmill_convert`, where that differs from a dataset's own."""


_WORDINGS = {
    "rebuild": _Wording(
        goal="To rebuild",
        cli="convert with --rebuild",
        python="convert with rebuild=True",
        airflow="trigger with Rebuild ticked",
    ),
    "resplit": _Wording(
        goal="To resplit",
        cli="convert with --resplit",
        python="convert with resplit=True",
        airflow="trigger with Resplit ticked",
    ),
    "new vocabulary": _Wording(
        goal="To start the vocabularies afresh",
        cli="convert with --rebuild --new-vocabulary",
        python="convert with rebuild=True, new_vocabulary=True",
        airflow="trigger with New vocabulary ticked",
    ),
    "retake": _Wording(
        goal="To retake a file",
        cli="convert with --retake",
        python="convert with retake=True",
        airflow="trigger the dataset's .undo DAG with its name under Take files back",
        form="trigger with Retake ticked",
    ),
    "drop missing": _Wording(
        goal="To leave out missing sources",
        cli="convert with --rebuild --drop-missing",
        python="convert with rebuild=True, drop_missing=True",
        airflow="trigger with Rebuild and Drop missing sources ticked",
    ),
    "approve": _Wording(
        goal="To publish it all the same",
        cli="shardmill approve {dataset} --build {targets}",
        python="shardmill.approve({dataset}, {targets})",
        airflow="choose Approve under Required Actions, or trigger with Approve ticked and Build to approve: "
        "{targets}",
        form="trigger again, with Approve ticked and Build to approve: {targets}",
    ),
    "remove": _Wording(
        goal="To remove",
        cli="shardmill remove {dataset} {targets}",
        python="shardmill.remove({dataset}, [{targets}])",
        airflow="trigger the dataset's .undo DAG with this under Remove files:\n{targets}",
        form="move those files away, and trigger with Rebuild and Drop missing sources ticked",
    ),
    "roll back": _Wording(
        goal="To roll back",
        cli="shardmill rollback {dataset} {targets}",
        python="shardmill.rollback({dataset}, {targets})",
        airflow="trigger the dataset's .undo DAG with Roll back to: {targets}",
    ),
    "repair": _Wording(
        goal="To repair",
        cli="shardmill repair {dataset}",
        python="shardmill.repair({dataset})",
        airflow="trigger the DAG shardmill_maintenance.check with Repair ticked",
    ),
    "check": _Wording(
        goal="To see what can be repaired",
        cli="shardmill repair {dataset} --dry-run",
        python="shardmill.repair({dataset}, dry_run=True)",
        airflow="trigger the DAG shardmill_maintenance.check",
    ),
    "show": _Wording(
        goal="To see the dataset's sources and builds",
        cli="run shardmill show",
        python="run shardmill show in a terminal",
        airflow="open the dataset's page",
    ),
    "convert again": _Wording(
        goal="To convert again",
        cli="run shardmill convert",
        python="call shardmill.convert",
        airflow="trigger the DAG, or wait for its next run",
    ),
}
_QUOTING: dict[FrontEnd, tuple[Callable[[str], str], str]] = {
    "cli": (shlex.quote, " "),
    "python": (repr, ", "),
}
"""How arguments are quoted and separated. A field of a form takes them as they are, one a line."""


@dataclass(frozen=True)
class Remedy:
    """An action from the table of wordings, with the dataset and the files or the build that it is for."""

    action: str
    dataset: str = ""
    targets: tuple[str, ...] = ()

    def worded(self, front_end: FrontEnd) -> str:
        """Say how it is done, with arguments that are quoted so that they can be pasted."""
        wording = _WORDINGS[self.action]
        quote, separator = _QUOTING.get(front_end, (str, "\n"))
        how = getattr(wording, front_end) or wording.airflow
        targets = separator.join(map(quote, self.targets))
        return f"{wording.goal}: {how.format(dataset=quote(self.dataset), targets=targets)}"


REBUILD = Remedy("rebuild")
RESPLIT = Remedy("resplit")
NEW_VOCABULARY = Remedy("new vocabulary")
RETAKE = Remedy("retake")
DROP_MISSING = Remedy("drop missing")
SHOW = Remedy("show")
CONVERT_AGAIN = Remedy("convert again")


def with_remedies(message: str, remedies: Iterable[Remedy], front_end: FrontEnd) -> str:
    """Follow a message with a line for each remedy. One that a later release stored is left out."""
    known = (remedy for remedy in dict.fromkeys(remedies) if remedy.action in _WORDINGS)
    return "\n".join([message, *(remedy.worded(front_end) for remedy in known)])
