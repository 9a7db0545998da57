"""A first look at a Parquet file: its footer, and the first rows of a few row groups."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.documents.plans import Field, Recipe, SourceTable
from shardmill.documents.sources import Dialect, SourceFile
from shardmill.documents.spec import MiB, Spec
from shardmill.errors import DataError
from shardmill.messages import quoted
from shardmill.sources.parquet.file import Batch, ParquetSource, Path
from shardmill.sources.parquet.reader import BatchReader
from shardmill.sources.records import Records, Transformer

_SAMPLES = 2
"""The row groups that are sampled besides the first. The footer gives the types, so they only show sizes."""
_LEAST_CELLS, _LEAST_BYTES = 2**12, MiB
"""A sample ends with the batch that reaches either."""


class ParquetProbe:
    def __init__(self, file: SourceFile, spec: Spec) -> None:
        self._source = source = ParquetSource(file)
        paths = tuple(path for path, _ in source.columns)
        names = tuple(".".join(path) or f"column_{place}" for place, path in enumerate(paths, 1))
        if len(names) > spec.limits.columns:
            raise DataError(f"it has {len(names):,} columns. To allow that, raise limits.columns.")
        if len(set(names)) < len(names):
            twice = next(name for place, name in enumerate(names) if name in names[:place])
            raise DataError(f"it has two columns called {quoted(twice)}. Write it again with distinct names.")
        self.table = SourceTable(
            file=file,
            format="parquet",
            dialect=Dialect(missing=spec.csv.missing),
            names=names,
            paths=paths,
            end=source.starts[-1],
            row_groups=len(source.starts) - 1,
        )
        filled = np.flatnonzero(np.diff(source.starts))
        chosen = np.unique(np.linspace(0, len(filled) - 1, min(1 + _SAMPLES, len(filled)), dtype=np.int64))
        self._groups: list[int] = filled[chosen].tolist()
        self._batches: dict[tuple[int, tuple[Path, ...]], Batch] = {}

    def head(self, table: SourceTable, recipe: Recipe, transforms: Transformer) -> Iterator[Records]:
        return self._read(self._groups[:1], table, recipe, transforms)

    def samples(self, table: SourceTable, recipe: Recipe, transforms: Transformer) -> Iterator[Records]:
        return self._read(self._groups[1:], table, recipe, transforms)

    def notes(self, sampled: Sequence[Records], fields: Sequence[Field], spec: Spec) -> Iterator[str]:
        return iter(())

    def _read(
        self, groups: Sequence[int], table: SourceTable, recipe: Recipe, transforms: Transformer
    ) -> Iterator[Records]:
        reader = BatchReader(table, [type_ for _, type_ in self._source.columns], recipe, transforms)
        for group in groups:
            key = (group, tuple(reader.paths))
            if key not in self._batches:
                self._batches[key] = self._first_rows(group, reader.paths)
            yield reader.read(*self._batches[key])

    def _first_rows(self, group: int, paths: Sequence[Path]) -> Batch:
        kept, cells, size = list[Batch](), 0, 0
        for count, arrays in self._source.batches(group, paths):
            kept.append((count, arrays))
            cells, size = cells + count * max(len(arrays), 1), size + sum(array.nbytes for array in arrays)
            if cells >= _LEAST_CELLS or size >= _LEAST_BYTES:
                break
        if not kept:
            raise DataError(f"its row group {group + 1} has no rows, though its footer counts some.")
        columns = zip(*(arrays for _, arrays in kept), strict=True)
        return sum(count for count, _ in kept), [pa.concat_arrays(parts) for parts in columns]
