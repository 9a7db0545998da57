"""What a reader can be asked for. Every reader takes the same arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral

from shardmill.errors import UsageError
from shardmill.formats.columns import Scalar

Names = str | Sequence[str]


@dataclass(frozen=True)
class Options:
    split: str = "train"
    """A split's name; `sample` for the sample of all splits, or `sample:train` for that of one."""
    batch_size: int = 256
    columns: Names | None = None
    """Names or globs of columns and vectors. By default, every vector and every column outside one."""
    label: Names | None = None
    """Makes each batch a pair `(features, label)`. With a list of names, the label is a dict."""
    shuffle: bool = True
    seed: int = 0
    shard: tuple[int, int] = (0, 1)
    """`(i, n)`: the share of the rows that is the i-th of n workers'."""
    _: KW_ONLY
    sources: Names | None = None
    """Only the rows of the sources whose URI, or whose URI's end, matches one of these globs."""
    defaults: Mapping[str, Scalar] | None = None
    """What a missing value reads as, by column or vector, in place of the spec's `default`."""
    masks: bool = False
    """Add `NAME_present` beside each feature: false where a value is a default or padding."""
    epochs: int | None = None
    """One fixed stream of this many epochs. Without it, each iteration is the next epoch."""
    start_step: int = 0
    """The batches of that stream that were already consumed."""
    drop_remainder: bool = False
    equal_steps: bool = False
    """Give all workers the same number of batches, which can cost each one row of an epoch."""
    cache: bool = False
    """Decode the rows once, keep them in memory, and shuffle across all of them."""
    shuffle_buffer: int | None = None
    """How many rows to shuffle at a time. By default 16,384, or fewer if rows are large."""
    device: str | None = None
    """For `tf_dataset`: prefetch whole batches to this device, such as `/gpu:0`."""

    def __post_init__(self) -> None:
        least = {"batch_size": 1, "seed": 0, "start_step": 0}
        least |= {name: 1 for name in ("epochs", "shuffle_buffer") if getattr(self, name) is not None}
        for name, limit in least.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < limit:
                raise UsageError(f"{name} must be a whole number of at least {limit}, not {value!r}.")
        pair = isinstance(self.shard, Sequence) and len(self.shard) == 2
        if not (
            pair
            and all(isinstance(n, Integral) for n in self.shard)
            and self.shard[0] in range(self.shard[1])
        ):
            raise UsageError(f"shard must be (i, n) with 0 <= i < n, not {self.shard!r}.")
        if self.start_step and self.epochs is None:
            raise UsageError("start_step needs epochs: pass the same epochs as the run that is resumed did.")
        if not isinstance(self.cache, bool):
            raise UsageError("cache is True or False. To keep shards on disk, give load() a cache_dir.")


def listed(names: Names | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)
