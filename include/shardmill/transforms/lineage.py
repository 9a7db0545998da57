"""`lineage`: storing with each row where it came from."""

from dataclasses import replace

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Recipe
from shardmill.kernels import as_bytes
from shardmill.rows.arrow import Heaps
from shardmill.rows.slices import slice_at
from shardmill.sources.records import Records


class Lineage:
    """Fills in `_source` and `_offset`. They stay missing in rows that come from no file, as in serving."""

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        self._uri = as_bytes(table.file.uri.encode())
        self._places = {field.made: index for index, field in enumerate(recipe.fields)}

    def apply(self, records: Records) -> None:
        if "source" not in self._places or not len(self._uri):
            return
        rows, heaps = records.rows, Heaps(records.rows.text)
        source, offset = self._places["source"], self._places["offset"]
        rows.values[:, source], rows.values[:, offset] = (
            slice_at(heaps.text_size, len(self._uri)),
            records.offsets,
        )
        rows.present[:, [source, offset]] = True
        heaps.add_text(self._uri)
        records.rows = replace(rows, text=heaps.text)
