"""The rows that `split=` and `sources=` stand for outside a reader: in a table, an export or statistics."""

from shardmill.documents.manifest import Manifest
from shardmill.training.cautions import unmatched, warn
from shardmill.training.options import Names, Options
from shardmill.training.shares import Share


def choose(manifest: Manifest, split: Names | None, sources: Names | None = None) -> Share:
    """Find the rows that a reader would give, in the stored order. A `split` of None stands for all."""
    splits = list(manifest.splitting.splits) if split is None else split
    share = Share(manifest, Options(split=splits, sources=sources, shuffle=False))
    for caution in unmatched(manifest, share):
        warn(caution)
    return share
