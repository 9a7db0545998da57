"""Files of events, in slices by hash."""

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.format.events import EventFile
from shardmill.rounds.slices import by_hash, read_checked, read_records, slices_for, slices_with, store_slices
from shardmill.rows.slices import length_of, slice_at
from shardmill.transforms.history.streams import TIME, Batch, Stream


def write_events(folder: Folder, owner: str, stream: Stream, batch: Batch, share: int = 1) -> EventFile:
    """Store events. If they are those of one bucket, `share` is the number of buckets."""
    slices = slices_for(share * (batch.events.nbytes + len(batch.text)))
    events, ends = by_hash(batch.events, slices)
    events, text = stream.with_own_text(Batch(events, batch.text))
    data, text_ends = events.reshape(-1).view(np.uint8), np.zeros(slices, np.int64)
    if len(text):
        data = np.concatenate([data, text])
        text_ends = np.append(0, np.cumsum(length_of(events[:, stream.texts]).sum(axis=1)))[ends]
    all_ends = np.concatenate([ends * 8 * stream.width, events.nbytes + text_ends]).tolist()
    times = events[:, TIME] if len(events) else np.zeros(1, np.int64)
    return EventFile(
        **dict(store_slices(folder, "events", owner, data, all_ends)),
        stream=stream.name,
        events=len(events),
        first=int(times.min()),
        last=int(times.max()),
    )


def read_events(folder: Folder, file: EventFile, stream: Stream, bucket: int, buckets: int) -> Batch:
    """Read the events that a file has of one bucket."""
    events = read_records(folder, file, stream.width, bucket, buckets, sections=2)
    if not stream.texts:
        return Batch(events)
    slices, own = len(file.slices) // 2, slices_with(file, bucket, buckets, sections=2)
    events = events.copy()
    events[:, stream.texts] -= slice_at(_start(file, slices + own.start) - _start(file, slices), 0)
    batch = Batch(events, read_checked(folder, file, range(slices + own.start, slices + own.stop)))
    return stream.with_own_text(batch) if slices < buckets else batch


def bytes_in(file: EventFile, bucket: int, buckets: int) -> int:
    """Give the size of the slices that hold a bucket's events and their text."""
    slices, own = len(file.slices) // 2, slices_with(file, bucket, buckets, sections=2)
    return sum(_start(file, half + own.stop) - _start(file, half + own.start) for half in (0, slices))


def _start(file: EventFile, slice_: int) -> int:
    return file.slices[slice_ - 1][0] if slice_ else 0
