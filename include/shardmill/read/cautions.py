"""What to warn of when a reader is made: calls that work, but probably do not give what was meant.

A manifest records only its own spec, and `output.shuffle` may change between uploads. So whether rows
were shuffled is found in the manifests of the versions that stored them.
"""

from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.format.manifest import Manifest
from shardmill.read.options import FROM_SPEC, Options, listed, warn
from shardmill.read.schedule import Schedule
from shardmill.read.shares import Share

_MOST_VERSIONS = 32
"""Of a longer history this many are read, evenly spaced, so that a reader still starts at once."""


def warn_of_doubts(uri: str, manifest: Manifest, schedule: Schedule) -> None:
    """Warn if a reader gives nothing, or gives an order that may be taken for the files'."""
    share, options = schedule.share, schedule.options
    if not schedule.epoch_steps:
        warn(f"This reader gives no batches: {_why_empty(manifest, share, options)}.")
    elif _may_be_joined_by_position(manifest, options) and (reason := out_of_order(uri, manifest, share)):
        warn(f"This reader gives the stored order. {reason}")


def out_of_order(uri: str, manifest: Manifest, share: Share) -> str | None:
    """Say why predictions for these rows cannot be matched to the files by position, if they cannot."""
    if (were := _shuffled_when_stored(Folder(uri), manifest, share)) is False:
        return None
    return (
        f"These rows {'were' if were else 'may have been'} shuffled when they were stored, so predictions "
        "cannot be matched to a file's rows by position. Name an id column under `keys` in the spec and use "
        "data.predict, or set `output.shuffle: false` and rebuild with `shardmill convert --rebuild`."
    )


def _may_be_joined_by_position(manifest: Manifest, options: Options) -> bool:
    """Tell whether a reader was asked for features alone and in order, with none of the spec's keys."""
    has_no_label = options.label is None or (options.label is FROM_SPEC and not manifest.roles.label)
    was_asked = options.shuffle is False or (options.label is None and not options.shuffles)
    return has_no_label and was_asked and set(manifest.roles.keys).isdisjoint(listed(options.columns))


def _why_empty(manifest: Manifest, share: Share, options: Options) -> str:
    split = f"the split {options.split!r} of version {manifest.version}"
    if not share.rows:
        return f"{split} has no rows{'' if options.sources is None else ' from these sources'}"
    setting = "drop_remainder" if options.drop_remainder else "equal_steps"
    return f"{setting} leaves out all {share.rows:,} rows of {split}"


def _shuffled_when_stored(folder: Folder, manifest: Manifest, share: Share) -> bool | None:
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
