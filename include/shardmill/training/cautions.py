"""What to warn of when a reader is made: calls that work, but probably do not give what was meant."""

import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType

from shardmill.catalog.folder import Folder
from shardmill.contents.missing_values import MissingValues
from shardmill.documents.manifest import Manifest
from shardmill.documents.splits import SAMPLE
from shardmill.errors import ShardmillWarning
from shardmill.messages import few
from shardmill.training.options import Names, Options, listed
from shardmill.training.schedule import Schedule
from shardmill.training.selection import Selection
from shardmill.training.shares import Share
from shardmill.training.stored_order import shuffled_when_stored

_NAMES_SHOWN = 5


def warn(caution: str) -> None:
    """Give a warning at the line that called into shardmill."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("shardmill."):
        frame, level = frame.f_back, level + 1
    warnings.warn(caution, ShardmillWarning, stacklevel=level)


def cautions(
    uri: str, selection: Selection, schedule: Schedule, missing: Callable[[], MissingValues]
) -> Iterator[str]:
    """Give each warning. `missing` reads the statistics, so is called only for a label with no default."""
    manifest, share, options = selection.manifest, schedule.share, schedule.options
    yield from unmatched(manifest, share)
    if not schedule.epoch_steps:
        yield f"This reader gives no batches: {_why_empty(manifest, share, options)}."
    elif selection.labels:
        yield from _missing_labels(selection, options.split, missing)
    elif (
        options.shuffle is False and (were := shuffled_when_stored(Folder(uri), manifest, share)) is not False
    ):
        verb = "were" if were else "may have been"
        yield (
            f"shuffle=False gives the stored order, and these rows {verb} shuffled when they were stored, so "
            "predictions cannot be matched to a file's rows by position. Read an id column with them, or set "
            "`output.shuffle: false` in the spec and rebuild the dataset with `shardmill convert --rebuild`."
        )


def cautions_by_number(
    selection: Selection, share: Share, options: Options, missing: Callable[[], MissingValues]
) -> Iterator[str]:
    """Give each warning for reading rows by their numbers."""
    yield from unmatched(selection.manifest, share)
    yield from _missing_labels(selection, options.split, missing)


def unmatched(manifest: Manifest, share: Share) -> Iterator[str]:
    """Give a warning if some of the patterns in `sources=` match nothing."""
    if share.unmatched:
        patterns = few(list(map(repr, share.unmatched)), _NAMES_SHOWN)
        yield (
            f"No source of version {manifest.version} matches {patterns} in "
            "sources=, so only the other patterns give rows. `shardmill show` lists the sources."
        )


def _why_empty(manifest: Manifest, share: Share, options: Options) -> str:
    split = f"the split {options.split!r} of version {manifest.version}"
    if not share.rows:
        return f"{split} has no rows{'' if options.sources is None else ' from these sources'}"
    setting = "drop_remainder" if options.drop_remainder else "equal_steps"
    return f"{setting} leaves out all {share.rows:,} rows of {split}"


def _missing_labels(
    selection: Selection, split: Names, missing: Callable[[], MissingValues]
) -> Iterator[str]:
    manifest, rows = selection.manifest, selection.manifest.split_rows()
    named = list(dict.fromkeys(name.removeprefix(f"{SAMPLE}:") for name in listed(split)))
    splits = list(rows) if SAMPLE in named else named
    where = f"the split{'s' * (len(splits) > 1)} {', '.join(map(repr, splits))}"
    where = "all splits" if SAMPLE in named else where
    for name, label in selection.labels.items():
        if not (bare := [place for place in label.columns if not selection.has_default(place)]):
            continue
        columns = [manifest.columns[place].name for place in bare]
        if unknown := missing().unknown:
            finding = f"Whether the label {name!r} is missing in any row of {where} is unknown: {unknown}."
        elif counts := {column: n for column in columns if (n := missing().count(column, splits))}:
            each = few([f"{count:,} in {column!r}" for column, count in counts.items()], _NAMES_SHOWN)
            amount = (
                f"{sum(counts.values()):,} values ({each}) in" if label.vector else f"in {counts[name]:,} of"
            )
            total = sum(rows[one] for one in splits)
            finding = f"The label {name!r} is missing {amount} the {total:,} rows of {where}."
        else:
            continue
        yield (
            f"{finding} A missing label reads as {selection.default(bare[0])!r}, and is trained on as if "
            "that were its value. Take such rows out of the uploads, or give the label a default that your "
            f"loss ignores: pass defaults={{{name!r}: VALUE}}, or set the column's `default` in the spec."
        )
