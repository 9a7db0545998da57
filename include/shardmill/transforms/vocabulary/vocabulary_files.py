"""A vocabulary's two files: its values, and a hash table whose slots hold their ids.

They are mapped into memory, so that the processes of a machine share them.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import IO

import numpy as np
import pyarrow as pa

from shardmill.catalog.folder import Folder
from shardmill.catalog.mapped import map_whole, mapped
from shardmill.documents import File
from shardmill.format.vocabularies import Vocabulary
from shardmill.kernels import Bytes, Ints, OutInts, kernel, on_demand, prefetch
from shardmill.rows.farmhash import farm_hashes
from shardmill.rows.slices import length_of, slices, start_of
from shardmill.rows.slots import AHEAD, PLACE, same_bytes, same_hash, slots_for
from shardmill.spec.columns import FIRST_ID, MISSING_ID, UNKNOWN_ID
from shardmill.storage.temporary import temporary_file
from shardmill.transforms.vocabulary.dictionary import Values

COLUMN = "value"
"""The one column of a vocabulary's Arrow file."""
_INDEXED_AT_ONCE = 2**18


class StoredVocabulary:
    """Opens a vocabulary's files as they are needed. A bucket's are copied into temporary files first."""

    def __init__(self, folder: Folder, vocabulary: Vocabulary) -> None:
        self._folder, self.vocabulary = folder, vocabulary

    @cached_property
    def texts(self) -> pa.Array:
        """The text of each id, which is null for the first two. The file may have ids past `size`."""
        if self.vocabulary.values is None:
            return pa.nulls(FIRST_ID, pa.large_string())
        return _read_arrow(mapped(self._folder, self.vocabulary.values))

    @cached_property
    def _table(self) -> tuple[Bytes, Ints, Ints]:
        assert self.vocabulary.index
        return *_arrays(self.texts), mapped(self._folder, self.vocabulary.index).view(np.int64)

    def ids(self, text: Bytes, cells: Ints) -> Ints:
        """Give the id of each slice of text. Those from `size` on are unknown, as in an earlier state."""
        if self.vocabulary.size == FIRST_ID:
            return unknown_ids(cells)
        ids = farm_hashes(text, cells)
        _look_up(text, cells, *self._table, self.vocabulary.size, ids)
        return ids

    def extended(self, owner: str, added: Iterable[pa.Array]) -> Vocabulary:
        """Store the vocabulary with more values at its end. It goes through temporary files, not memory."""
        text, offsets = _arrays(self.texts[: self.vocabulary.size])
        with ExitStack() as stack:
            all_text, all_offsets, stored = (stack.enter_context(temporary_file()) for _ in range(3))
            all_text.write(text[: offsets[-1]].data)
            all_offsets.write(offsets.data)
            for values in added:
                text, offsets = _arrays(values)
                all_offsets.write((offsets[1:] - offsets[0] + all_text.tell()).data)
                all_text.write(text[offsets[0] : offsets[-1]].data)
            size = all_offsets.tell() // offsets.itemsize - 1
            if size == self.vocabulary.size and self.vocabulary.values:
                return self.vocabulary
            _write_arrow(stored, size, map_whole(all_text), map_whole(all_offsets))
            data = map_whole(stored)
        file = self._folder.add_file("vocabularies", owner, data.data, ".arrow")
        sha256 = hashlib.sha256(data.data).hexdigest()
        grown = self.vocabulary.but(size=size, sha256=sha256, parent=self.vocabulary.sha256, values=file)
        return grown.but(index=self._new_index(owner, _read_arrow(data)))

    def indexed_again(self, owner: str) -> Vocabulary:
        """Store a new index, in place of one that is damaged."""
        return self.vocabulary.but(index=self._new_index(owner, self.texts))

    def _new_index(self, owner: str, texts: pa.Array) -> File:
        with temporary_file() as file:
            slots = np.memmap(file, np.int64, "w+", shape=slots_for(len(texts)))
        text, offsets = _arrays(texts)
        for first in range(FIRST_ID, len(texts), _INDEXED_AT_ONCE):
            hashes = farm_hashes(text, slices(offsets[first : first + _INDEXED_AT_ONCE + 1]))
            _enter(hashes, first, np.asarray(slots))
        return self._folder.add_file("vocabularies", owner, slots.view(np.uint8).data, ".index")


def unknown_ids(cells: Ints) -> Ints:
    """Give the ids that slices of text have in an empty vocabulary. An empty one is missing."""
    return np.minimum(length_of(cells), UNKNOWN_ID)


def ids_of(values: Values, vocabularies: Sequence[StoredVocabulary]) -> Ints:
    """Look each value up in the vocabulary that has its number."""
    if all(one.vocabulary.size == FIRST_ID for one in vocabularies):
        return unknown_ids(values.slices)
    ids = np.empty_like(values.slices)
    order = np.argsort(values.numbers.astype(np.min_scalar_type(len(vocabularies))), kind="stable")
    ends = np.cumsum(np.bincount(values.numbers)).tolist()
    for vocabulary, start, end in zip(vocabularies, [0, *ends], ends, strict=False):
        if len(own := order[start:end]):
            ids[own] = vocabulary.ids(values.text, values.slices[own])
    return ids


def _arrays(texts: pa.Array) -> tuple[Bytes, Ints]:
    """View an array of large strings as its text and its offsets."""
    _, offsets, text = texts.buffers()
    return np.frombuffer(text or b"", np.uint8), np.frombuffer(
        offsets, np.int64, len(texts) + 1, 8 * texts.offset
    )


def _read_arrow(data: Bytes) -> pa.Array:
    return pa.ipc.open_file(pa.py_buffer(data)).get_batch(0)[COLUMN]


def _write_arrow(file: IO[bytes], size: int, text: Bytes, offsets: Bytes) -> None:
    validity = np.full(size // 8 + 1, 0xFF, np.uint8)
    validity[0] = 0xFF << FIRST_ID & 0xFF
    buffers = [pa.py_buffer(array) for array in (validity, offsets, text)]
    batch = pa.RecordBatch.from_arrays([pa.Array.from_buffers(pa.large_string(), size, buffers)], [COLUMN])
    with pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)


@on_demand
@kernel
def _enter(hashes: Ints, first: int, slots: OutInts) -> None:
    last = len(slots) - 1
    for i in range(len(hashes)):
        prefetch(slots, 8 * (hashes[min(i + AHEAD, len(hashes) - 1)] & last), 0)
        at = hashes[i] & last
        while slots[at]:
            at = (at + 1) & last
        slots[at] = (hashes[i] & ~PLACE) | (first + i)


@on_demand
@kernel
def _look_up(
    text: Bytes, cells: Ints, values: Bytes, offsets: Ints, slots: Ints, size: int, found: OutInts
) -> None:
    """Replace each cell's hash in `found` with its id."""
    last, final = len(slots) - 1, len(cells) - 1
    for i in range(len(cells)):
        if i + AHEAD <= final:  # a large vocabulary misses the cache three times for each value
            prefetch(slots, 8 * (found[i + AHEAD] & last), 0)
            prefetch(offsets, 8 * (slots[found[i + AHEAD // 2] & last] & PLACE), 0)
            prefetch(values, offsets[slots[found[i + AHEAD // 4] & last] & PLACE], 0)
        hash_, length = found[i], length_of(cells[i])
        at, result = hash_ & last, UNKNOWN_ID if length else MISSING_ID
        while length and slots[at]:
            id_ = slots[at] & PLACE
            alike = same_hash(slots[at], hash_) and offsets[id_ + 1] - offsets[id_] == length
            if alike and same_bytes(text, start_of(cells[i]), values, offsets[id_], length):
                result = id_ if id_ < size else UNKNOWN_ID
                break
            at = (at + 1) & last
        found[i] = result
