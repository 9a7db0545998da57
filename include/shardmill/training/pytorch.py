"""Batches for a PyTorch `DataLoader`, or for torchdata's `StatefulDataLoader`."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from shardmill.errors import UsageError
from shardmill.training.loops import Loop, Position, Progress, State, position_in, resumed, state_of
from shardmill.training.reader import Reader


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """Whole batches, for `DataLoader(dataset, batch_size=None)`.

    Every batch draws on all of a worker's lanes, so loader processes that took turns would each read all
    rows. The first one therefore gives every batch, and reads with a thread for each of them.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader, self._schedule = reader, reader.schedule
        self._latest = Progress(Position(0, self._schedule.options.start_step))
        # A loader's process gets a new copy of this object each epoch, so these are in shared memory.
        self._next = torch.tensor(self._latest.position).share_memory_()
        """The position at which the next loop starts."""
        self._in_loaders = torch.zeros((), dtype=torch.bool).share_memory_()
        """Whether the latest loop ran in loader processes."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Share a copy's memory too. Otherwise its forked loaders would give every epoch the same order."""
        self.__dict__.update(state)
        self._next.share_memory_()
        self._in_loaders.share_memory_()

    def __len__(self) -> int:
        return self._schedule.steps

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        if worker and worker.id:
            return iter(())
        loop, step, _ = self._next.tolist()
        self._in_loaders.fill_(worker is not None)
        return _TorchLoop(self, Position(loop, step), worker.num_workers if worker else 1)

    def state_dict(self) -> State:
        """Describe how far the latest loop has come, as a small dict that JSON can hold.

        Raises:
            UsageError: That loop ran in loader processes. Ask a `StatefulDataLoader` for its state instead.
        """
        if self._in_loaders and not get_worker_info():
            raise UsageError(
                "Only the loader knows which batches its processes have handed over. Use torchdata's "
                "StatefulDataLoader and its state_dict(), or num_workers=0."
            )
        return state_of(self._schedule, self._latest.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from where `state_dict` was called.

        Args:
            state: What `state_dict` gave, in this process or in another.

        Raises:
            UsageError: It is of another version, or of arguments that give another order.
        """
        self._latest = Progress(position_in(state, self._schedule))
        worker = get_worker_info()
        if not (worker and worker.id):
            self._next[:] = torch.tensor(resumed(self._latest.position, self._schedule))
            self._in_loaders.fill_(worker is not None)

    def _began(self, progress: Progress) -> None:
        """Note a new loop, and that the one after it starts at its beginning."""
        self._latest = progress
        self._next[:] = torch.tensor(Position(progress.position.loop + 1, self._schedule.options.start_step))


class _TorchLoop(Loop):
    """A loop with a state of its own, which torchdata loads after the dataset's.

    It wants back the very loop that was saved, even one that had ended, and then starts the next itself.
    """

    def __init__(self, dataset: TorchDataset, position: Position, threads: int) -> None:
        self._dataset = dataset
        super().__init__(dataset._reader, position, threads)

    def move_to(self, position: Position) -> None:
        super().move_to(position)
        self._dataset._began(self.progress)

    def state_dict(self) -> State:
        return state_of(self._reader.schedule, self.progress.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.move_to(position_in(state, self._reader.schedule))
