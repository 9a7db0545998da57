"""Loops over a reader, and the state by which another process takes one up where it was left."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from shardmill.errors import UsageError
from shardmill.read.ranks import check_shard
from shardmill.read.reader import Reader
from shardmill.read.schedule import Schedule

State = dict[str, Any]

ORDER = 2
"""Numbers the order of rows. States of the first have no such number."""
_MOST_PEEKS = 4
"""In a row. A program that makes a new loop for each of its steps must get other batches."""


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
    if (step := schedule.resumed_step(saved.step, saved.workers)) is None:
        raise _unresumable(
            f"its next step has fewer rows than workers. Resume it on {saved.workers} of them."
        )
    if step > schedule.end:
        raise UsageError(f"This state is at step {step:,}, but there are only {schedule.end:,} steps.")
    return Position(saved.loop, step, saved.ended)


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


class Loops:
    """The loops over one reader: where the next starts, and how far the latest has come.

    It does not keep the loops alive, so their rows are freed when they are dropped.
    """

    def __init__(self, reader: Reader, threads: int = 1) -> None:
        self.reader, self.threads, self._schedule = reader, threads, reader.schedule
        self.next = self._latest = Position(0, self._schedule.options.start_step)
        self._peeked: Position | None = None
        """Where the last loop began, until it gives a second batch."""
        self._peeks = 0
        self._alive: WeakValueDictionary[int, Loop] = WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_alive": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _alive=WeakValueDictionary())

    @property
    def latest(self) -> Position:
        """How far the latest loop has come, or after a peek the loop that is still under way."""
        alive = list(self._alive.values()) if self._peeked else []
        return alive[-1].position if alive else self._latest

    def begin(self, loop: "Loop") -> Position:
        """Say where a new loop starts.

        Among several workers, a loop that ended at its first batch was a peek, perhaps on this one alone.
        The next starts at the same place, so that all stay in the same epoch and take as many steps.
        """
        self._alive[id(loop)] = loop
        if self._peeked and self._schedule.workers > 1 and self._peeks < _MOST_PEEKS:
            self._peeks += 1
            return self.begin_at(self._peeked)
        self._peeks = 0
        return self.begin_at(self.next)

    def begin_at(self, position: Position) -> Position:
        """Note a new loop, and that the one after it starts at its beginning."""
        self._latest = self._peeked = position
        self.next = Position(position.loop + 1, self._schedule.options.start_step)
        return position

    def reach(self, position: Position) -> None:
        """Note that a loop has given a batch, or has ended."""
        self._latest = position
        if self._peeked and position.loop == self._peeked.loop:
            is_last = position.ended or position.step == self._schedule.end
            if is_last or position.step > self._peeked.step + 1:
                self._peeked = None

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch. If a state of it was loaded, it still goes on from there."""
        coming = [one for one in (self._peeked, self.next) if one and one.loop == epoch]
        self.next = coming[0] if coming else Position(epoch, self._schedule.options.start_step)
        self._peeked = None

    def load(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from a state. After an epoch that had ended, it is the following one."""
        self._latest, self._peeked = position_in(state, self._schedule), None
        loop, step, ended = self._latest
        self.next = (
            Position(loop + 1, 0) if ended and not self._schedule.options.epochs else Position(loop, step)
        )


class Loop:
    """One loop over a reader. It counts the batches that it has handed over, not those read ahead."""

    def __init__(self, loops: Loops) -> None:
        self._loops = loops
        self._move_to(loops.begin(self))

    def _move_to(self, position: Position) -> None:
        self.position = position
        self._batches = self._loops.reader.iterate(position.loop, position.step, self._loops.threads)

    def __iter__(self) -> "Loop":
        return self

    def __next__(self) -> Any:
        try:
            batch = next(self._batches, None)
        except BaseException:
            # A generator that has failed would stop at the next call, as if the epoch had ended.
            self._move_to(self.position)
            raise
        loop, step, _ = self.position
        self.position = Position(loop, step + (batch is not None), ended=batch is None)
        self._loops.reach(self.position)
        if batch is None:
            raise StopIteration
        return batch


class Batches:
    """Each loop over this is an epoch in a new order, or with `epochs` the same stream of them."""

    def __init__(self, reader: Reader, threads: int = 1) -> None:
        self.loops, self._schedule = Loops(reader, threads), reader.schedule
        self._begun: Iterator[Any] | None = None

    def __len__(self) -> int:
        return self._schedule.steps

    def __iter__(self) -> Iterator[Any]:
        begun, self._begun = self._begun, None
        if begun:
            return begun
        check_shard(self._schedule.options)  # the job may have started since this was made
        return Loop(self.loops)

    def __next__(self) -> Any:
        """Give one batch. A loop that follows carries on from it."""
        self._begun = iter(self)
        try:
            return next(self._begun)
        except StopIteration:
            self._begun = None  # or the loop that follows would be empty
            raise

    def state_dict(self) -> State:
        """Describe how far the latest loop has come, as a small dict that JSON can hold."""
        return state_of(self._schedule, self.loops.latest)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from where `state_dict` was called.

        Args:
            state: What `state_dict` gave, in this process or in another.

        Raises:
            UsageError: It is of another version, or of arguments that give another order.
        """
        self.loops.load(state)
        self._begun = None
