"""Probes a Parquet file: reads its footer, and the first rows of a few row groups."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.format.sources import Dialect
from shardmill.messages import quoted
from shardmill.sources.base import Probe, ProbeContext
from shardmill.sources.opening import Opened
from shardmill.sources.parquet.file import Batch, ParquetSource, Path, explaining_damage
from shardmill.sources.parquet.reader import CHECKS_TIMES, BatchReader
from shardmill.sources.records import Records
from shardmill.spec.name_ranges import counts_from_the_end
from shardmill.spec.spec import MiB, Spec

_SAMPLES = 2
"""The row groups that are sampled besides the first. The footer gives the types, so they only show sizes."""
_LEAST_CELLS, _LEAST_BYTES = 2**12, MiB
"""A sample ends with the batch that reaches either."""


def is_parquet(start: bytes, _uri: str) -> bool:
    """Look for PAR1 and then a byte that no CSV header has, or for an encrypted file's PARE."""
    return bool(re.match(rb"PAR1[\x00-\x08\x0e-\x1f]|PARE.{0,4}\0", start, re.DOTALL))


class ParquetProbe(Probe):
    def __init__(self, opened: Opened, context: ProbeContext) -> None:
        if opened.content.packing:
            raise DataError("it is a Parquet file that was packed once more. Upload the Parquet file itself.")
        if not opened.start.startswith((b"PAR1", b"PARE")):
            raise DataError("it is not a Parquet file, though the spec says format: parquet.")
        file = opened.content.file
        self._source = source = ParquetSource(file)
        self._spec = spec = context.spec
        self._unread = {
            name: reason
            for name, labels in source.index.items()
            if (reason := _why_not_read(name, labels, source.starts[-1], context))
        }
        index = [(name,) for name in source.index if name not in self._unread]
        paths = (*source.paths, *index)
        names = tuple(".".join(path) or f"column_{place}" for place, path in enumerate(paths, 1))
        if len(names) > spec.limits.columns:
            raise DataError(f"it has {len(names):,} columns. To allow that, raise limits.columns.")
        if len(set(names)) < len(names):
            twice = next(name for place, name in enumerate(names) if name in names[:place])
            raise DataError(f"it has two columns called {quoted(twice)}. Write it again with distinct names.")
        self.table = SourceTable(
            file=file,
            format="parquet",
            revision=context.earlier.revision if context.earlier else CHECKS_TIMES,
            dialect=Dialect(missing=spec.csv.missing, row_names=bool(index)),
            names=names,
            paths=paths,
            end=source.starts[-1],
            row_groups=len(source.starts) - 1,
        )
        filled = np.flatnonzero(np.diff(source.starts))
        chosen = np.unique(np.linspace(0, len(filled) - 1, min(1 + _SAMPLES, len(filled)), dtype=np.int64))
        self._groups: list[int] = filled[chosen].tolist()
        self._batches: dict[tuple[int, tuple[Path, ...]], Batch] = {}

    def read(self, table: SourceTable, recipe: Recipe) -> tuple[list[Records], list[Records]]:
        reader, sampled = BatchReader(table, self._source.types, recipe, self._spec.drop), []
        for group in self._groups:
            key = (group, tuple(reader.paths))
            if key not in self._batches:
                self._batches[key] = self._first_rows(group, reader.paths)
            with explaining_damage():
                sampled.append(reader.read(*self._batches[key]))
        return sampled[:1], sampled[1:]

    def notes(self, sampled: Sequence[Records], fields: Sequence[Field], spec: Spec) -> Iterator[str]:
        for name, reason in self._unread.items():
            yield f"pandas' index {quoted(name)} is left out, since {reason}"

    def _first_rows(self, group: int, paths: Sequence[Path]) -> Batch:
        kept, cells, size = list[Batch](), 0, 0
        for count, arrays in self._source.batches(group, paths, self._source.chunks([group], paths)):
            kept.append((count, arrays))
            cells, size = cells + count * max(len(arrays), 1), size + sum(array.nbytes for array in arrays)
            if cells >= _LEAST_CELLS or size >= _LEAST_BYTES:
                break
        if not kept:
            raise DataError(f"its row group {group + 1} has no rows, though its footer counts some.")
        columns = zip(*(arrays for _, arrays in kept), strict=True)
        with explaining_damage():
            return sum(count for count, _ in kept), [pa.concat_arrays(parts) for parts in columns]


def _why_not_read(name: str, labels: range, rows: int, context: ProbeContext) -> str | None:
    """Say why an index that is only a range in pandas' metadata does not become a column. None if it does."""
    if labels != range(labels.start, labels.start + rows * labels.step, labels.step):
        return "its range does not fit the file's rows. Write the file after reset_index()."
    published, spec = context.published, context.spec
    known = (*published.source_columns, *published.read_columns()) if published else ()
    had_it = context.earlier.dialect.row_names if context.earlier else spec.rename.get(name, name) in known
    if had_it:
        return None
    members = (one for vector in spec.vectors for one in spec.vector(vector).columns)
    if any(map(counts_from_the_end, (*(spec.select or ()), *spec.drop, *spec.split_by, *members))):
        return "the spec counts columns from the end. To add it, name those columns, and rebuild the dataset."
    if published or context.earlier:
        return "the dataset has no such column. To add it, rebuild the dataset."
    return None
