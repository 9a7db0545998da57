"""Batches of NumPy arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardmill.read.loops import Loop, Loops, State, state_of
from shardmill.read.ranks import check_shard
from shardmill.read.reader import Reader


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
