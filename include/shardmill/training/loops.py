"""Loops over a reader, and the state by which another process takes one up where it was left."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from shardmill.errors import UsageError
from shardmill.training.reader import Reader
from shardmill.training.schedule import Schedule

State = dict[str, Any]

ORDER = 2
"""Numbers the order of rows. States of the first have no such number."""


class Position(NamedTuple):
    """Where a loop is."""

    loop: int
    """How many loops came before it. Without `epochs`, that is its epoch."""
    step: int
    """The step of the batch that comes next. With `epochs`, it counts through all of them."""
    ended: bool = False
    """Whether it was asked for a batch after its last."""


class _Saved(BaseModel):
    model_config = ConfigDict(strict=True)

    format: int = 1
    version: int
    order: dict[str, Any]
    workers: PositiveInt = 1
    loop: NonNegativeInt
    step: NonNegativeInt
    ended: bool


def state_of(schedule: Schedule, position: Position) -> State:
    """Describe a position, with all that decides the order, as values that JSON can hold."""
    reader = {"version": schedule.version, "order": dict(schedule.order), "workers": schedule.workers}
    return {"format": ORDER, **reader, **position._asdict()}


def position_in(state: Mapping[str, Any], schedule: Schedule) -> Position:
    """Read a state, unless it was saved in another order than this schedule's."""
    try:
        saved = _Saved.model_validate(dict(state))
    except (ValidationError, TypeError, ValueError):
        raise UsageError(f"This is not what a reader's state_dict() gave: {state!r:.200}") from None
    if saved.format != ORDER:
        raise UsageError(
            "This state was saved by another release of shardmill, which gave rows in another order. Finish "
            "the job with that release, or load only the model, so that the reader starts a new epoch."
        )
    if saved.version != schedule.version:
        raise UsageError(
            f"This state is of version {saved.version}, but the reader is of version {schedule.version}. "
            f"Open that one with shardmill.load(uri, {saved.version})."
        )
    for name, now in schedule.order.items():
        if (then := saved.order.get(name)) != now:
            raise _unresumable(_change(name, then, now))
    if saved.step > schedule.end:
        raise UsageError(f"This state is at step {saved.step:,}, but there are only {schedule.end:,} steps.")
    if not schedule.suits_other_workers(saved.step, saved.workers):
        raise _unresumable(
            f"its next step has fewer rows than workers. Resume it on {saved.workers} of them."
        )
    return Position(saved.loop, saved.step, saved.ended)


def _unresumable(reason: str) -> UsageError:
    return UsageError(f"This state cannot be resumed, or rows would repeat and be skipped: {reason}")


def _change(name: str, then: object, now: object) -> str:
    if name == "rows":
        return "it is of other rows. Open the same dataset, and pass the same sources."
    if name == "global_batch_size":
        return (
            f"a step had {then} rows on all workers together, and now has {now}. Pass "
            f"global_batch_size={then} in place of batch_size."
        )
    if name == "epochs":
        return f"it was saved {'with' if then else 'without'} epochs. Pass the same as then."
    return f"it was saved with {name}={then!r}, and it is now {now!r}."


def resumed(position: Position, schedule: Schedule) -> Position:
    """Say where the loop after a load starts. After an epoch that had ended, it is the next."""
    if position.ended and not schedule.options.epochs:
        return Position(position.loop + 1, 0)
    return position._replace(ended=False)


class Loop:
    """One loop over a reader. It counts the batches that it has handed over, not those read ahead."""

    def __init__(self, reader: Reader, position: Position, threads: int = 1) -> None:
        self._reader, self._threads = reader, threads
        self.move_to(position)

    def move_to(self, position: Position) -> None:
        """Go on from another position."""
        self.progress = Progress(position)
        self._batches = self._reader.iterate(position.loop, position.step, self._threads)

    def __iter__(self) -> "Loop":
        return self

    def __next__(self) -> Any:
        position = self.progress.position
        try:
            batch = next(self._batches)
        except StopIteration:
            self.progress.position = position._replace(ended=True)
            raise
        except BaseException:
            # A generator that has failed would stop at the next call, as if the epoch had ended.
            self._batches = self._reader.iterate(position.loop, position.step, self._threads)
            raise
        self.progress.position = position._replace(step=position.step + 1)
        return batch


class Progress:
    """A loop's position. A reader keeps this and not the loop, whose rows are freed when it is dropped."""

    def __init__(self, position: Position) -> None:
        self.position = position
