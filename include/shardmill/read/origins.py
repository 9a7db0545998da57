"""Telling the rows of wanted sources from the others in a compacted shard."""

import numpy as np
from numpy.typing import NDArray

from shardmill.format.manifest import Shard
from shardmill.read.files import Files
from shardmill.read.shares import Share


def wanted_flags(files: Files, share: Share, shard: Shard) -> NDArray[np.bool_] | None:
    """Say for each of a shard's rows whether its source is wanted. None, with no read, if all are."""
    if not (wanted := share.wanted(shard)) or not shard.origins:
        return None
    return np.array(wanted).take(np.frombuffer(files.read(shard.origins), "<u4"))
