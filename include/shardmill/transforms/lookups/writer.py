"""Writing a lookup table's file. Its rows and its index go through temporary files, not memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO

import numpy as np
from numpy.typing import NDArray

from shardmill.catalog.mapped import map_whole
from shardmill.kernels import Bytes, IntGrid, Ints, OutIntGrid, OutInts, kernel, on_demand, prefetch
from shardmill.rows.arrow import Heaps
from shardmill.rows.rows import Rows
from shardmill.rows.slots import AHEAD, PLACE, slots_for
from shardmill.spec.columns import Column
from shardmill.storage.temporary import temporary_file
from shardmill.transforms.lookups.keys import converted, decimal_code, is_its_own_word, shown, words_of
from shardmill.transforms.lookups.table import (
    WORD,
    Footer,
    Sections,
    detach,
    home_of,
    rows_of,
    slot_for,
    tag_of,
)
from shardmill.transforms.times import as_microseconds

_AT_ONCE = 2**20


class RepeatedKeyError(Exception):
    """Two rows have one key, or with `as_of` one key and time."""

    def __init__(self, key: str, first: int, second: int) -> None:
        self.key, self.rows = key, (first, second)


class TableWriter(ExitStack):
    """Takes rows whose first columns are the key, and then any time."""

    def __init__(self, columns: Sequence[Column], key_parts: int, *, has_time: bool) -> None:
        super().__init__()
        self._footer = Footer(columns=tuple(columns), key_parts=key_parts, has_time=has_time)
        self._compared = list(range(key_parts + has_time))
        self._files = {
            name: self._temporary() for name in ("values", "present", "text", "items", "hashes", "times")
        }
        self._codes: dict[int, str] = {}
        self.rows = 0

    @property
    def size(self) -> int:
        """About the bytes of the file, if no more rows came."""
        return sum(file.tell() for file in self._files.values()) + WORD * slots_for(self.rows)

    def add(self, rows: Rows, good: NDArray[np.bool_]) -> Ints:
        """Add those of the good rows that have a whole key, and give their indexes."""
        key = rows.select(self._compared)
        key.present[~good] = False  # a bad record's cells can hold anything
        key = converted(key, key.types)
        if self._footer.has_time:
            times, finite = as_microseconds(key.values[:, -1], key.types[-1])
            key.present[:, -1] &= finite
        kept = np.flatnonzero(key.present.all(axis=1))
        key, own, files = key.take(kept), rows.take(kept), self._files
        for part in range(self._footer.key_parts):
            if part not in self._codes and (code := decimal_code(key.select([part]))):
                self._codes[part] = code
        own.values[:] *= own.present  # so that equal tables have equal bytes
        heaps = Heaps.after(files["text"].tell(), files["items"].tell() // WORD)
        detach(own, range(len(own.types)), rows, heaps)
        arrays = {"values": own.values, "present": own.present, "text": heaps.text, "items": heaps.items}
        arrays["hashes"] = words_of(key, self._footer.key_parts)
        if self._footer.has_time:
            arrays["times"] = times[kept]
        for name, array in arrays.items():
            files[name].write(array.tobytes())
        self.rows += len(kept)
        return kept

    def finish(self) -> Bytes:
        """Index the rows, and give the file's content. Raises a `RepeatedKeyError` for the first repeat."""
        written = {name: map_whole(file) for name, file in self._files.items()}
        times = written.pop("times").view(np.int64)
        slots, firsts = self._words(slots_for(self.rows)), self._words(self.rows)
        words = written["hashes"].view(np.int64).reshape(self.rows, -1)
        if is_its_own_word([column.type for column in self._footer.columns[: self._footer.key_parts]]):
            written["hashes"] = written["hashes"][:0]  # the rows have them
            if int(words.max()) - (lowest := int(words.min())) < len(slots):
                self._footer = self._footer.but(lowest=lowest)
        repeat = _enter(words, slots, self._footer.lowest is not None, firsts)
        repeated = (int(firsts[repeat]), repeat) if repeat else None
        bounds = timeline = np.empty(0, np.int64)
        if self._footer.has_time:
            bounds, timeline = self._words(self.rows + 1), self._words(2 * self.rows)
            np.cumsum(np.bincount(firsts, minlength=self.rows), out=bounds[1:])
            repeated = _list_by_time(firsts, times, timeline.reshape(-1, 2))
        if repeated:
            rows = rows_of(self._footer.columns, *(written[name] for name in Sections._fields[:4]))
            raise RepeatedKeyError(shown(rows.take(np.array(repeated)).select(self._compared), 0), *repeated)
        index = {"slots": slots, "bounds": bounds, "timeline": timeline}
        return self._joined(Sections(**written, **{name: one.view(np.uint8) for name, one in index.items()}))

    def _joined(self, sections: Sections) -> Bytes:
        file, codes = self._temporary(), dict(sorted(self._codes.items()))
        footer = self._footer.but(decimal_codes=codes, sizes=tuple(map(len, sections))).dump()
        for section in sections:
            file.write(section.data)
            file.write(bytes(-len(section) % WORD))
        file.write(footer + len(footer).to_bytes(WORD, "little"))
        return map_whole(file)

    def _temporary(self) -> IO[bytes]:
        return self.enter_context(temporary_file())

    def _words(self, count: int) -> NDArray[np.int64]:
        """Make an array of zeros that is mapped from a file. It is written, so a full disk raises here."""
        file = self._temporary()
        for start in range(0, count, _AT_ONCE):
            file.write(bytes(WORD * min(_AT_ONCE, count - start)))
        return np.asarray(np.memmap(file, np.int64, "r+", shape=count))


def _list_by_time(firsts: Ints, times: Ints, timeline: OutIntGrid) -> tuple[int, int] | None:
    """List the rows by key and time. Returns the first two that have both the same, if any do."""
    rows = np.lexsort((times, firsts))
    timeline[:, 0], timeline[:, 1] = times[rows], rows
    tied = np.flatnonzero(timeline[:-1, 0] == timeline[1:, 0])
    repeats = tied[firsts[rows[tied]] == firsts[rows[tied + 1]]]
    return (int(rows[repeats[0]]), int(rows[repeats[0] + 1])) if len(repeats) else None


@on_demand
@kernel
def _enter(words: IntGrid, slots: OutInts, dense: bool, firsts: OutInts) -> int:
    """Enter each key, and give each row the first with its key. Returns the first repeat, or 0."""
    repeat = 0
    for i in range(len(words)):
        prefetch(slots, WORD * home_of(words[min(i + AHEAD, len(words) - 1), 0], len(slots), dense), 0)
        at = slot_for(words, i, words, slots, dense)
        if not slots[at]:
            slots[at] = tag_of(words[i, 0]) | (i + 1)
        elif not repeat:
            repeat = i
        firsts[i] = (slots[at] & PLACE) - 1
    return repeat
