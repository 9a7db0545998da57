"""Which texts a version is known to hold. That settles how a value was spelled in its sources."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.compiled import as_bytes
from shardmill.documents.manifest import Manifest
from shardmill.documents.plans import Field
from shardmill.documents.statistics import Statistics
from shardmill.documents.vocabularies import UNKNOWN_ID
from shardmill.ids.farmhash import hashed_ids
from shardmill.table.slices import slices_of
from shardmill.transforms.vocabulary.dataset_vocabularies import DatasetVocabularies


class HeldValues:
    """Asks a column's label table, its vocabulary, or the values that its statistics list."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self.vocabularies = DatasetVocabularies(folder, manifest.vocabularies)

    def has(self, field: Field, text: str) -> bool:
        name, labels = field.column.name, field.rule.labels
        if isinstance(labels, Mapping) and (text in labels or field.rule.labels_all):
            return text in labels
        if field.expr or not field.stored:  # what is stored says nothing of the cell
            return False
        data = text.encode()
        heap, cells = as_bytes(data), slices_of([data])
        if field.output.vocabulary:
            return bool(self.vocabularies.stored[name].lookup.ids(heap, cells)[0] > UNKNOWN_ID)
        if field.output.hash:
            text = str(hashed_ids(heap, cells[None], np.array([field.output.hash]))[0, 0])
        tallies = (split.columns.get(name) for split in self._statistics.splits.values())
        return any(tally and text in tally.counts for tally in tallies)

    @cached_property
    def _statistics(self) -> Statistics:
        file = self._manifest.statistics
        return self._folder.read_document(file, Statistics) if file else Statistics()
