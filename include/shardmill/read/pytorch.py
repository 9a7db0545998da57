"""Batches for a PyTorch `DataLoader`, or for torchdata's `StatefulDataLoader`."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset, default_convert, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map  # as `default_collate` documents

from shardmill.errors import UsageError
from shardmill.read.loops import Loop, Loops, Position, State, position_in, state_of
from shardmill.read.ranks import check_torch_dataset
from shardmill.read.reader import Reader


class _Features(dict[str, Any]):
    """A batch with no label, which a `DataLoader` can tell from a row."""


class _Labelled(tuple[Any, ...]):
    """A batch with a label, likewise."""

    __slots__ = ()


def _collated(batches: list[Any], **_: Any) -> Any:
    """Let `DataLoader(dataset)` give whole batches as they are, and not stacked in ones."""
    if len(batches) > 1:
        raise UsageError(
            "This dataset gives whole batches. Pass batch_size to torch_dataset, and batch_size=None to the "
            "DataLoader."
        )
    return default_convert(batches[0])


default_collate_fn_map.update({_Features: _collated, _Labelled: _collated})


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """Whole batches, for a `DataLoader`.

    Every batch draws on all of a worker's lanes, so loader processes that took turns would each read all
    rows. The first one therefore gives every batch, and reads with a thread for each of them.
    """

    def __init__(self, reader: Reader) -> None:
        self._loops, self._schedule = Loops(reader), reader.schedule
        # A loader's process gets a new copy of this object each epoch, so these are in shared memory.
        self._next = torch.tensor(self._loops.next).share_memory_()
        """The position at which the next loop starts."""
        self._in_loaders = torch.zeros((), dtype=torch.bool).share_memory_()
        """Whether the latest loop ran in loader processes."""

    def __getstate__(self) -> dict[str, Any]:
        """Check the ranks here, since a loader's process that is spawned cannot see them."""
        check_torch_dataset(self._schedule.options)
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Share a copy's memory too. Otherwise its forked loaders would give every epoch the same order."""
        self.__dict__.update(state)
        self._next.share_memory_()
        self._in_loaders.share_memory_()

    def __len__(self) -> int:
        return self._schedule.steps

    def __iter__(self) -> Iterator[Any]:
        check_torch_dataset(self._schedule.options)  # the job may have started since this was made
        worker = get_worker_info()
        if worker and worker.id:
            return iter(())
        if worker or self._in_loaders:  # another process may have had the last loop
            self._loops = Loops(self._loops.reader, worker.num_workers if worker else 1)
            self._loops.next = Position(*self._next.tolist()[:2])
        return _TorchLoop(self)

    def state_dict(self) -> State:
        """Describe how far the latest loop has come, as a small dict that JSON can hold.

        Raises:
            UsageError: That loop ran in loader processes. Ask a `StatefulDataLoader` for its state instead.
        """
        if self._in_loaders and not get_worker_info():
            raise UsageError(
                "Only the loader knows which batches its processes have handed over. Use "
                "data.torch_loader(...) or torchdata's StatefulDataLoader, and its state_dict()."
            )
        return state_of(self._schedule, self._loops.latest)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from where `state_dict` was called.

        Args:
            state: What `state_dict` gave, in this process or in another.

        Raises:
            UsageError: It is of another version, or of arguments that give another order.
        """
        self._loops.load(state)
        if not ((worker := get_worker_info()) and worker.id):
            self._share_next()

    def _share_next(self) -> None:
        self._next[:] = torch.tensor(self._loops.next)
        self._in_loaders.fill_(get_worker_info() is not None)


class _TorchLoop(Loop):
    """A loop with a state of its own, which torchdata loads after the dataset's.

    It wants back the very loop that was saved, even one that had ended, and then starts the next itself.
    """

    def __init__(self, dataset: TorchDataset) -> None:
        super().__init__(dataset._loops)
        self._dataset = dataset
        dataset._share_next()

    def __next__(self) -> Any:
        batch = super().__next__()
        return _Features(batch) if isinstance(batch, dict) else _Labelled(batch)

    def state_dict(self) -> State:
        return state_of(self._loops.reader.schedule, self.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._move_to(self._loops.begin_at(position_in(state, self._loops.reader.schedule)))
        self._dataset._share_next()
