"""Batches for a PyTorch `DataLoader`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from shardmill.training.batches import Reader

_MOST_LOADERS = 1024


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """Whole batches, for `DataLoader(dataset, batch_size=None, num_workers=N)`."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        # A loader's process gets a new copy of this object each epoch, so it counts in shared memory.
        self._iterations = torch.zeros(_MOST_LOADERS, dtype=torch.int64).share_memory_()

    def __len__(self) -> int:
        return self._reader.schedule.steps

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        loader, loaders = (worker.id, worker.num_workers) if worker else (0, 1)
        iteration = int(self._iterations[loader])
        self._iterations[loader] += 1
        return self._reader.iterate(iteration, loader, loaders)
