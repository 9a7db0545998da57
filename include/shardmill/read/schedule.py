"""How many steps a worker takes, and all that decides which rows they have."""

from functools import cached_property
from typing import Any

from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest
from shardmill.messages import count
from shardmill.read.options import Options, listed
from shardmill.read.shares import Share


class Schedule:
    """One worker's steps. Every worker of a job has the same number of them."""

    def __init__(self, manifest: Manifest, options: Options) -> None:
        self.options, self.share, self.version = options, Share(manifest, options), manifest.version
        self.worker, self.workers = options.shard or (0, 1)
        self.batch = options.rows_per_step
        """The rows in a step of all workers together."""
        self.whole_steps, self._left = divmod(self.share.rows, self.batch)
        self.epoch_steps = self.whole_steps + self._has_short_step()
        self.end = self.epoch_steps * (options.epochs or 1)
        """The steps of a loop that starts at its beginning."""
        if options.start_step > self.end:
            raise UsageError(f"start_step is {options.start_step:,}, but there are only {self.end:,} steps.")
        self.steps = self.end - options.start_step

    def _has_short_step(self) -> bool:
        if self.options.drop_remainder or not self._left:
            return False
        if self._left >= self.workers or (self.whole_steps and self.batch > self.workers):
            return True
        if self.options.equal_steps:
            return False
        raise UsageError(
            f"An epoch's last step has {count(self._left, 'row')}, so some of the {self.workers:,} workers "
            "would get none. Pass drop_remainder=True to leave it out."
        )

    @property
    def holds_back(self) -> bool:
        """Whether this worker gets no row of the short last step, and so saves one of the step before."""
        first, end = ((self.worker + edge) * self._left // self.workers for edge in (0, 1))
        return self.epoch_steps > self.whole_steps and first == end

    def suits_other_workers(self, step: int, workers: int) -> bool:
        """Say whether this many workers have the same rows left before a step as ours do."""
        at_short_step = self.epoch_steps > self.whole_steps and step % self.epoch_steps == self.whole_steps
        return workers == self.workers or not at_short_step or self._left >= max(workers, self.workers)

    @cached_property
    def order(self) -> dict[str, Any]:
        """All that decides which batch a step has, beside the version. A state must agree in each."""
        options = self.options
        return {
            "global_batch_size": self.batch,
            "split": sorted(set(map(str, listed(options.split)))),
            "rows": self.share.digest,
            "shuffle": options.shuffles,
            "seed": options.seed,
            "epochs": bool(options.epochs),  # more of them only make the same stream longer
            "drop_remainder": options.drop_remainder,
            "shuffle_buffer": options.shuffle_buffer,
        }
