"""A worker's `Past`: a first pass stores its rows as events, and a later one reads the results for them."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from shardmill.catalog.folder import Folder
from shardmill.errors import ProofError
from shardmill.format.events import Block, EventFile
from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import Bools, Ints
from shardmill.rows.rows import Rows
from shardmill.sources.records import Records
from shardmill.transforms.history.aggregates import Cells
from shardmill.transforms.history.event_files import write_events
from shardmill.transforms.history.result_files import read_group
from shardmill.transforms.history.streams import BYTES_PER_RUN, Batch, Stream, rows_at_once, streams_of
from shardmill.transforms.history.transform import Results
from shardmill.transforms.vocabulary.dataset_vocabularies import DatasetVocabularies
from shardmill.transforms.vocabulary.transform import known_ids


class UnitEvents:
    """Counts a unit's good rows, which are the same in each pass, and handles them in runs."""

    def __init__(self, folder: Folder, recipe: Recipe) -> None:
        self._folder, self._recipe, self._streams = folder, recipe, streams_of(recipe)
        self._run_rows = rows_at_once(self._streams)
        self._loaded: dict[str, tuple[Block, list[Cells]]] = {}
        """By stream: the last group of results. The next unit's are often in it too."""
        self._ids: dict[str, tuple[Ints, Ints]] = {}
        """By column: the elements of those lists, and their ids."""
        self.begin_unit("", ())

    @cached_property
    def vocabularies(self) -> DatasetVocabularies:
        return DatasetVocabularies(self._folder, self._recipe)

    def begin_unit(self, source: str, blocks: Sequence[Block]) -> None:
        self._source, self._files = source, list[EventFile]()
        self._blocks = {
            one.name: [b for b in blocks if b.stream == one.name] for one in self._streams if blocks
        }
        self._waiting: list[list[Batch]] = [[] for _ in self._streams]
        self._rows = self._written = self._text = 0
        self._last_call = (-1, 0)
        """The offset of the last records that were asked for, and the rows before them."""

    def results(self, records: Records, good: Rows, places: Mapping[str, int]) -> Results | None:
        if self._recipe.counting and not self._blocks:
            return None
        if len(records.rows):  # the same records come again, in smaller pieces, if an expression is too large
            offset = records.start + records.origin.place(0)[0]
            self._rows = self._last_call[1] if offset == self._last_call[0] else self._rows
            self._last_call = offset, self._rows
        first, self._rows = self._rows, self._rows + len(good)
        results: dict[str, list[Cells]] = {}
        for stream in self._streams:
            parts = list(self._parts(stream, first, self._rows))
            results |= {one.name: [part[at] for part in parts] for at, one in enumerate(stream.windows)}
        return results

    def item_ids(self, field: Field, lists: Cells) -> Ints:
        name = field.column.name
        if name not in self._ids or self._ids[name][0] is not lists.items:
            ids = known_ids(field, lists.text, lists.items.copy(), None, self.vocabularies)
            self._ids[name] = lists.items, ids
        return self._ids[name][1]

    def note(self, rows: Rows, places: Mapping[str, int], stored: Bools) -> None:
        done = 0
        while done < len(rows):
            waiting = self._rows - self._written
            own = slice(done, min(done + self._run_rows - waiting, len(rows)))
            for stream, batches in zip(self._streams, self._waiting, strict=True):
                batches.append(stream.events(rows.take(own), places, stored[own], waiting))
                self._text += len(batches[-1].text)
            done, self._rows = own.stop, self._rows + own.stop - done
            if self._rows - self._written == self._run_rows or self._text > BYTES_PER_RUN:
                self._write()

    def end_unit(self, *, whole: bool) -> tuple[EventFile, ...]:
        """Store the rest of the unit's events, and give all their files: run by run, and stream by stream."""
        if not self._blocks:
            self._write()
        elif whole and any(own[-1].start + own[-1].rows != self._rows for own in self._blocks.values()):
            raise _other_rows()
        return tuple(self._files)

    def _write(self) -> None:
        if self._rows == self._written:
            return
        for stream, batches in zip(self._streams, self._waiting, strict=True):
            file = write_events(self._folder, self._source, stream, stream.joined(batches))
            self._files.append(file.but(start=self._written, rows=self._rows - self._written))
            batches.clear()
        self._written, self._text = self._rows, 0

    def _parts(self, stream: Stream, first: int, stop: int) -> Iterator[list[Cells]]:
        """Give each window's results for some rows, block by block."""
        blocks = self._blocks.get(stream.name, [])
        if stop > sum(block.start + block.rows for block in blocks[-1:]):
            raise _other_rows()
        while first < stop:
            block = blocks[bisect_right(blocks, first, key=lambda one: one.start) - 1]
            end, shift = min(stop, block.start + block.rows), block.before - block.start
            yield [cells.take(slice(first + shift, end + shift)) for cells in self._group(stream, block)]
            first = end

    def _group(self, stream: Stream, block: Block) -> list[Cells]:
        last = self._loaded[stream.name][0] if stream.name in self._loaded else None
        if not last or (last.pieces, last.in_group) != (block.pieces, block.in_group):
            self._loaded.pop(stream.name, None)  # or two would be in memory at once
            self._loaded[stream.name] = block, read_group(self._folder, stream, block)
        return self._loaded[stream.name][1]


def _other_rows() -> ProofError:
    return ProofError(
        "Nothing was published: a file gave other rows than its history was made for. Run again."
    )
