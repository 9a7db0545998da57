"""Batches for a PyTorch `DataLoader`, or for torchdata's `StatefulDataLoader`."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from shardmill.errors import ShardmillWarning, UsageError
from shardmill.training.loops import (
    Loop,
    Position,
    Progress,
    Reader,
    State,
    for_loader,
    position_in,
    resumed,
    state_of,
)

_MOST_LOADERS = 1024


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """Whole batches, for `DataLoader(dataset, batch_size=None, num_workers=N)`."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._schedule = reader, reader.schedule
        # A loader's process gets a new copy of this object each epoch, so these are in shared memory.
        self._next = torch.zeros((_MOST_LOADERS, len(Position._fields)), dtype=torch.int64).share_memory_()
        """For each loader process, the position at which its next loop starts."""
        self._in_loaders = torch.zeros((), dtype=torch.bool).share_memory_()
        """Whether the latest loop ran in loader processes."""
        self._latest = Progress(Position(0, self._schedule.options.start_step))
        self._next[:] = torch.tensor(self._latest.position)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Share a copy's memory too. Otherwise its forked loaders would give every epoch the same order."""
        self.__dict__.update(state)
        self._next.share_memory_()
        self._in_loaders.share_memory_()

    def __len__(self) -> int:
        return self._schedule.steps

    def __iter__(self) -> "_TorchLoop":
        worker = get_worker_info()
        loader, loaders = (worker.id, worker.num_workers) if worker else (0, 1)
        loop, step, saved_by, saved_of, _ = self._next[loader].tolist()
        position = for_loader(Position(loop, step, saved_by, saved_of), self._schedule, loader, loaders)
        if loader == 1 and self._schedule.options.global_batch_size:
            warnings.warn(
                f"With global_batch_size, each of the {loaders} loader processes reads all of this worker's "
                "rows. Use num_workers=0, which reads ahead in a thread, unless they have other work to do.",
                ShardmillWarning,
                stacklevel=1,
            )
        self._in_loaders.fill_(worker is not None)
        return _TorchLoop(self, self._reader, position)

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
        worker, position = get_worker_info(), resumed(self._latest.position, self._schedule)
        self._next[worker.id if worker else slice(None)] = torch.tensor(position)
        self._in_loaders.fill_(worker is not None)

    def _began(self, progress: Progress) -> None:
        """Note a new loop, and that the one after it starts at its beginning."""
        self._latest, (loop, _, loader, loaders, _) = progress, progress.position
        following = torch.tensor(Position(loop + 1, self._schedule.options.start_step))
        # Together the processes set every row of `_next`, in case a later loop has more of them.
        self._next[loader::loaders, 1:] = following[1:]
        # With `batch_size`, each counts only its own loops. That is part of an order that may never change.
        counted = slice(loader, None, loaders) if self._schedule.options.global_batch_size else loader
        self._next[counted, 0] = following[0]


class _TorchLoop(Loop):
    """A loop with a state of its own, which torchdata loads after the dataset's.

    It wants back the very loop that was saved, even one that had ended, and then starts the next itself.
    """

    def __init__(self, dataset: TorchDataset, reader: Reader, position: Position) -> None:
        self._dataset = dataset
        super().__init__(reader, position)

    def move_to(self, position: Position) -> None:
        super().move_to(position)
        self._dataset._began(self.progress)

    def state_dict(self) -> State:
        return state_of(self._reader.schedule, self.progress.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        schedule, here = self._reader.schedule, self.progress.position
        self.move_to(for_loader(position_in(state, schedule), schedule, here.loader, here.loaders))
