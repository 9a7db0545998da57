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
        self.options, self.version = options, manifest.version
        self.share = Share(manifest, options.split, options.sources)
        self.worker, self.workers = options.shard or (0, 1)
        self.batch = options.rows_per_step
        """The rows in a step of all workers together."""
        self.whole_steps, self._left = divmod(self.share.rows, self.batch)
        self.epoch_steps = self.whole_steps + self._has_short_step(self.workers)
        if (
            self._left
            and self.epoch_steps == self.whole_steps
            and not (options.drop_remainder or options.equal_steps)
        ):
            raise UsageError(
                f"An epoch's last step has {count(self._left, 'row')}, so some of the {self.workers:,} "
                "workers would get none. Pass drop_remainder=True to leave it out."
            )
        self.end = self.epoch_steps * (options.epochs or 1)
        """The steps of a loop that starts at its beginning."""
        if options.start_step > self.end:
            raise UsageError(f"start_step is {options.start_step:,}, but there are only {self.end:,} steps.")
        self.steps = self.end - options.start_step

    def _has_short_step(self, workers: int) -> bool:
        """Say whether rows are left after the whole steps, and each of this many workers can get one."""
        can_hold_back = self.whole_steps > 0 and self.batch > workers
        return not self.options.drop_remainder and self._left >= (1 if can_hold_back else workers)

    @property
    def holds_back(self) -> bool:
        """Whether this worker gets no row of the short last step, and so saves one of the step before."""
        first, end = ((self.worker + edge) * self._left // self.workers for edge in (0, 1))
        return self.epoch_steps > self.whole_steps and first == end

    def resumed_step(self, step: int, workers: int) -> int | None:
        """Find our step for one that this many workers had reached. None if they had other rows left.

        With `equal_steps`, only one of the two jobs may have a short step in each epoch.
        """
        if workers == self.workers or not step:
            return step
        epoch, within = divmod(step, self.whole_steps + self._has_short_step(workers) or 1)
        if within and within == self.whole_steps and self._left < max(workers, self.workers):
            return None
        return epoch * self.epoch_steps + within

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
