"""Events in order, key by key, and the window of each. Workers and serving both go by this."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.kernels import Bools, Bytes, IntGrid, Ints, OutBytes, OutIntGrid, OutInts, kernel, on_demand
from shardmill.rows.arrow import to_arrow
from shardmill.rows.row_hashes import row_hashes
from shardmill.rows.rows import Rows
from shardmill.rows.slots import slots_for
from shardmill.rows.types import element_of
from shardmill.spec.spec import MiB
from shardmill.transforms.history.aggregates import Cells, aggregate, before_each, counts
from shardmill.transforms.history.streams import CELLS, HIGH, LOW, MARKS, TIME, Batch, Stream, Window

MOST_COPIED = 64 * MiB
_NEW_KEY, _LATER, _TIED = range(3)
"""How an event follows the one before it."""
_KEY_FIELDS = _HIGH, _LOW, _PLACE, _NEWEST = range(4)


class Timeline:
    """Each event has an *owner*, a number that says where it came from."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self.owners, self._steps = stream, np.empty(0, np.int32), np.empty(0, np.uint8)
        self.events, self.text = stream.joined([])

    def add(self, batches: Sequence[Batch], owners: Sequence[int]) -> None:
        """Put some events in their places. Each batch has one owner."""
        new, self.text = self.stream.joined([Batch(self.events[:0], self.text), *batches])
        if count := len(self.events):
            self.events.resize((count + len(new), self.stream.width), refcheck=False)
            self.events[count:] = new
        else:
            self.events = new
        del new
        self.owners = np.append(
            self.owners, np.array(owners, np.int32).repeat([len(one.events) for one in batches])
        )
        self._rearrange(_by_key_and_time(self.events))
        self._steps = np.empty(len(self.events), np.uint8)
        if _find_steps(self.events, self._steps) and self.stream.ordering:
            self._break_ties()

    def keep(self, chosen: Bools) -> None:
        """Forget the other events. There are no results until the next `add`."""
        self._rearrange(np.flatnonzero(chosen))
        self.text = self.stream.with_own_text(Batch(self.events, self.text)).text

    def results(self, wanted: Ints, counted: Bools | None = None) -> list[Cells]:
        """Give each window's results for the events at some rising places. Only `counted` ones are seen."""
        results = []
        for window in self.stream.windows:
            starts, stops = self._bounds(window, wanted, counted)
            if window.column is None:
                results.append(counts(starts, stops))
                continue
            values = np.ascontiguousarray(self.events[:, CELLS + window.column])
            column = Cells(values, self.stream.present(self.events, window.column), text=self.text)
            element = element_of(self.stream.types[window.column])
            results.append(
                aggregate(window, column if counted is None else column.take(counted), element, starts, stops)
            )
        return results

    def seen_owners(self, wanted: Ints, counted: Bools, among: Sequence[int]) -> Iterator[tuple[int, Bools]]:
        """Tell for each of some owners which of these events have one of its events in a window."""
        bounds = [self._bounds(one, wanted, counted) for one in self.stream.windows]
        owners = self.owners[counted]
        for owner in among:
            places = np.flatnonzero(owners == owner)
            seen = [places.searchsorted(starts) < places.searchsorted(stops) for starts, stops in bounds]
            yield owner, np.logical_or.reduce(seen)

    def within_reach(self, time: int, counted: Bools) -> Bools:
        """Find the `counted` events that can be in the window of a row after `time`."""
        reached, end = np.zeros(len(self.events), np.uint8), time - self.stream.delay
        for window in self.stream.windows:
            _reach(self.events, self._steps, counted, end, window.over, window.last, reached)
        return reached.view(np.bool_)

    def _rearrange(self, order: Ints) -> None:
        """Keep the events at some places, in that order. Many are moved in place, as a copy may not fit."""
        self.owners = self.owners.take(order)
        if self.events.nbytes <= MOST_COPIED:
            self.events = self.events.take(order, axis=0)
            return
        for column in range(self.stream.width):
            self.events[: len(order), column] = self.events[order, column]
        self.events.resize((len(order), self.stream.width), refcheck=False)

    def _bounds(self, window: Window, wanted: Ints, counted: Bools | None) -> tuple[Ints, Ints]:
        """Find where each window starts and stops among the `counted` events."""
        starts, stops = np.empty((2, len(wanted)), np.int64)
        _slide(self.events, self._steps, wanted, self.stream.delay, window.over, starts, stops)
        if counted is not None:
            before = before_each(counted)
            starts, stops = before[starts], before[stops]
        return np.maximum(starts, stops - window.last) if window.last < len(self.events) else starts, stops

    def _break_ties(self) -> None:
        """Order the events of one key and time by the rest of `order_by`, and then by their values."""
        import pyarrow.compute as pc

        stream, follows = self.stream, self._steps == _TIED
        places = np.flatnonzero(follows | np.append(follows[1:], False))
        events = self.events.take(places, axis=0)
        cells = Rows(
            ("int64", *stream.types[: stream.ordering]),
            np.column_stack([np.cumsum(~follows[places]), events[:, CELLS : CELLS + stream.ordering]]),
            np.column_stack(
                [
                    np.ones(len(places), np.bool_),
                    *(stream.present(events, at) for at in range(stream.ordering)),
                ]
            ),
            self.text,
        )
        keys = [(to_arrow(cells, 0), "ascending")]
        for at in range(stream.ordering):
            column = to_arrow(cells, 1 + at)
            if at in stream.ids and CELLS + at in stream.texts:
                keys += _as_numbers(column)
            keys.append((column, "ascending"))
        table = pa.table({str(number): column for number, (column, _) in enumerate(keys)})
        indices = pc.sort_indices(table, [(str(number), way) for number, (_, way) in enumerate(keys)])
        order = np.frombuffer(indices.buffers()[1], np.int64, len(places))
        self.events[places], self.owners[places] = events.take(order, axis=0), self.owners[places[order]]
        if stream.ties:
            ties = cells.select(list(range(1, 1 + stream.ties))).take(order)
            described = np.column_stack([row_hashes(ties), ties.present])
            differs = (described[1:] != described[:-1]).any(axis=1) & follows[places[1:]]
            self._steps[places[1:][differs]] = _LATER


def _as_numbers(ids: pa.Array) -> list[tuple[pa.Array, str]]:
    """Make the sort keys that put -10 before -9, and 9 before 10, however long. Other text comes after."""
    import pyarrow.compute as pc

    whole = pc.replace_substring_regex(ids, r"\.\d*$", "")
    is_negative, is_positive = (pc.match_substring_regex(ids, start) for start in (r"^-\d", r"^\d"))
    return [
        (pc.if_else(is_negative, pc.binary_length(whole), None), "descending"),
        (pc.if_else(is_negative, ids, None), "descending"),
        (pc.if_else(is_positive, pc.binary_length(whole), None), "ascending"),
    ]


def _by_key_and_time(events: IntGrid) -> Ints:
    keys, numbers = np.empty((len(events) + 1, len(_KEY_FIELDS)), np.int64), np.empty(len(events), np.int64)
    slots = np.zeros(slots_for(len(events)), np.int64)
    in_order = _number_keys(events, slots, keys, numbers)
    del slots
    order = np.empty(len(events), np.int64)
    _place(order[:0] if in_order else np.argsort(events[:, TIME]), numbers, keys, order)
    return order


@on_demand
@kernel
def _number_keys(events: IntGrid, slots: OutInts, keys: OutIntGrid, numbers: OutInts) -> bool:
    """Number the keys from 1, and find each one's first place. Also tells if each one's times rise."""
    count, last, in_order = 0, len(slots) - 1, True
    for i in range(len(events)):
        high, low, time = events[i, HIGH], events[i, MARKS] & LOW, events[i, TIME]
        at = high & last
        while slots[at] and (keys[slots[at], _HIGH] != high or keys[slots[at], _LOW] != low):
            at = (at + 1) & last
        if not slots[at]:
            count = slots[at] = count + 1
            key = keys[count]
            key[_HIGH], key[_LOW], key[_PLACE], key[_NEWEST] = high, low, 0, time
        numbers[i], key = slots[at], keys[slots[at]]
        in_order &= time >= key[_NEWEST]
        key[_PLACE], key[_NEWEST] = key[_PLACE] + 1, time
    total = 0
    for number in range(1, count + 1):
        key = keys[number]
        key[_PLACE], total = total, total + key[_PLACE]
    return in_order


@on_demand
@kernel
def _place(by_time: Ints, numbers: Ints, keys: OutIntGrid, order: OutInts) -> None:
    """With no `by_time`, the events are taken as they come."""
    for at in range(len(numbers)):
        i = by_time[at] if len(by_time) else at
        key = keys[numbers[i]]
        order[key[_PLACE]] = i
        key[_PLACE] += 1


@on_demand
@kernel
def _find_steps(events: IntGrid, steps: OutBytes) -> bool:
    """Say how each event follows the one before, going by key and time. Returns whether any tie."""
    tie = False
    for i in range(len(events)):
        own, before = events[i], events[max(i - 1, 0)]
        same_key = (i > 0) & (own[HIGH] == before[HIGH]) & ((own[MARKS] ^ before[MARKS]) & LOW == 0)
        steps[i] = same_key * (_LATER + (own[TIME] == before[TIME]))
        tie |= steps[i] == _TIED
    return tie


@on_demand
@kernel
def _slide(
    events: IntGrid, steps: Bytes, wanted: Ints, delay: int, over: int, starts: OutInts, stops: OutInts
) -> None:
    """Find the events that come strictly earlier, with a time above `t - delay - over`, to `t - delay`."""
    start = stop = first_tied = done = 0
    for i in range(len(wanted)):
        for at in range(done, wanted[i] + 1):
            start = at if steps[at] == _NEW_KEY else start
            first_tied = first_tied if steps[at] == _TIED else at
        done, end = wanted[i] + 1, events[wanted[i], TIME] - delay
        stop = max(start, stop) if delay else first_tied
        while stop < first_tied and events[stop, TIME] <= end:
            stop += 1
        while start < stop and events[start, TIME] <= end - over:
            start += 1
        starts[i], stops[i] = start, stop


@on_demand
@kernel
def _reach(
    events: IntGrid, steps: Bytes, counted: Bools, end: int, over: int, last: int, reached: OutBytes
) -> None:
    newer = 0
    for i in range(len(events) - 1, -1, -1):
        newer += counted[i] & (events[i, TIME] <= end)
        reached[i] |= counted[i] & (events[i, TIME] > end - over) & (newer <= last)
        newer *= steps[i] != _NEW_KEY
