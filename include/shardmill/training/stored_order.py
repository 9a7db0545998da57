"""Whether rows were shuffled on their way into shards.

A manifest records only its own spec, and `output.shuffle` may change between uploads. So the answer is
in the manifests of the versions that stored the rows.
"""

from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.documents.manifest import Manifest
from shardmill.training.shares import Share

_MOST_VERSIONS = 32
"""Of a longer history this many are read, evenly spaced, so that a reader still starts at once."""


def shuffled_when_stored(folder: Folder, manifest: Manifest, share: Share) -> bool | None:
    """Say whether any of a share's rows were shuffled. None if the version that would tell is unreadable."""
    keys = {key for piece in share.pieces for key in piece.shard.sources} & share.sources
    uploads = {source.added_in for source in manifest.read_sources() if source.key in keys}
    # Compacting shuffles too, and any later version may have been the one that did it.
    compacted = any(len(piece.shard.sources) > 1 for piece in share.pieces)
    numbers = range(min(uploads), manifest.version + 1) if compacted else sorted(uploads)
    answer: bool | None = False
    step = -(-len(numbers) // _MOST_VERSIONS)
    for number in dict.fromkeys([*numbers[::-step], numbers[0]]):
        version = manifest if number == manifest.version else versions.find_readable(folder, number)
        if version is None:
            answer = None
        elif version.shuffles and (number in uploads or version.operation == "compact"):
            return True
    return answer
