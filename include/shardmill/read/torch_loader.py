"""Batches of tensors for the rank that this process has in a PyTorch job."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from shardmill.read.loops import Batches, State
from shardmill.read.options import LoaderOptions, Options, whole_number
from shardmill.read.ranks import accelerate_device, torch_shard
from shardmill.read.reader import Reader


class TorchLoader:
    """Takes the place of a `DataLoader`. Each loop over it is an epoch of this rank's batches.

    It is not one, so that Accelerate and Lightning leave it as it is and do not divide its rows again.
    """

    def __init__(self, make_reader: Callable[[Options], Reader], options: LoaderOptions) -> None:
        self._make_reader, self._options = make_reader, options
        self._loaded: Mapping[str, Any] | None = None
        self._shard = options.shard or torch_shard()
        self._batches = self._of_shard(self._shard)

    def _of_shard(self, shard: tuple[int, int]) -> Batches:
        reader = self._make_reader(replace(self._options, shard=shard))
        batches = Batches(reader, threads=self._options.num_workers or 1)
        if self._loaded:
            batches.load_state_dict(self._loaded)
        return batches

    def _of_this_rank(self) -> Batches:
        """Give the batches of the present rank. Lightning starts its processes after the loader is made."""
        if (shard := self._options.shard or torch_shard()) != self._shard:
            self._batches, self._shard = self._of_shard(shard), shard
        return self._batches

    def __len__(self) -> int:
        return len(self._of_this_rank())

    def __iter__(self) -> Iterator[Any]:
        device = accelerate_device() if self._options.device is None else self._options.device
        pins = self._options.pin_memory and torch.cuda.is_available()

        def placed(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: placed(one) for name, one in value.items()}
            if isinstance(value, tuple):
                return getattr(value, "_make", tuple)(map(placed, value))
            if value.dtype == object:  # text
                return value
            tensor = torch.from_numpy(value)
            tensor = tensor.pin_memory() if pins else tensor
            return tensor if device is None else tensor.to(device, non_blocking=pins)

        return map(placed, _Deferred(self._of_this_rank()))

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch. It is optional, since each loop is otherwise the following one."""
        self._of_this_rank().loops.set_epoch(whole_number("epoch", epoch, least=0))

    @property
    def sampler(self) -> "TorchLoader":
        """Where Lightning, and loops that were written for a `DistributedSampler`, call `set_epoch`."""
        return self

    def state_dict(self) -> State:
        """Describe how far the latest loop has come, as a small dict that JSON can hold."""
        return self._batches.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from where `state_dict` was called.

        Args:
            state: What `state_dict` gave, on any rank and with any `num_workers`.

        Raises:
            UsageError: It is of another version, or of arguments that give another order.
        """
        self._of_this_rank().load_state_dict(state)
        self._loaded = state


class _Deferred:
    """A loop that begins only when it is asked for a batch. Lightning sets its epoch after making it."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self._loop: Iterator[Any] | None = None

    def __iter__(self) -> "_Deferred":
        return self

    def __next__(self) -> Any:
        self._loop = self._loop or iter(self._batches)
        return next(self._loop)
