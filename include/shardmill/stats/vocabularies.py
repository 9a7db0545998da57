"""What a manifest says of its vocabularies: their size, their growth, and each upload's unknowns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source
from shardmill.format.vocabularies import by_column
from shardmill.spec.columns import FIRST_ID


@dataclass(frozen=True)
class UploadFigures:
    """What a vocabulary made of one column of one upload."""

    uri: str
    version: int
    """That added the upload."""
    vocabulary: int
    """How many values the vocabulary then had."""
    values: int
    """The upload's values that are not missing, in all splits."""
    unknown: int

    @property
    def unknown_share(self) -> float:
        return self.unknown / self.values if self.values else 0.0


@dataclass(frozen=True)
class VocabularyFigures:
    values: int
    """The ids for missing and unknown come on top."""
    before: int
    """How many values it had before the newest of `uploads` came, as far as the kept versions tell."""
    uploads: tuple[UploadFigures, ...]
    """The oldest first."""
    added: int | None = None
    """How many values came with the newest of them. None if the version before that has expired."""

    @property
    def unknown_share(self) -> float:
        return sum(one.unknown for one in self.uploads) / max(sum(one.values for one in self.uploads), 1)

    @classmethod
    def of(cls, manifest: Manifest, previous: Manifest | None, new: Sequence[Source]) -> dict[str, Self]:
        """Describe, by column, what a build with these new sources does to the previous version's."""
        earlier = {one.origin: one.size for one in previous.vocabularies.values()} if previous else {}
        return {
            name: cls(one.size - FIRST_ID, earlier.get(one.origin, FIRST_ID) - FIRST_ID, _uploads(new, name))
            for name, one in by_column(manifest.columns, manifest.vocabularies).items()
        }

    @classmethod
    def of_version(cls, manifest: Manifest, find: Callable[[int], Manifest | None]) -> dict[str, Self]:
        """Describe the vocabulary of each column, with all the version's uploads. `find` reads others."""
        figures = {}
        for name, vocabulary in by_column(manifest.columns, manifest.vocabularies).items():
            uploads = _uploads(manifest.read_sources(), name)
            before = _values_in(uploads[-1].version - 1 if uploads else 0, vocabulary.origin, uploads, find)
            added = uploads[-1].vocabulary - before if uploads and before is not None else None
            if before is None:
                before = max(
                    (one.vocabulary for one in uploads if one.version < uploads[-1].version), default=0
                )
            figures[name] = cls(vocabulary.size - FIRST_ID, before, uploads, added)
        return figures


def _values_in(
    version: int, origin: str, uploads: Sequence[UploadFigures], find: Callable[[int], Manifest | None]
) -> int | None:
    """Count a vocabulary's values in one version. Values stay in it when their uploads leave."""
    if not version:
        return 0
    if own := [one.vocabulary for one in uploads if one.version == version]:
        return max(own)
    if (then := find(version)) is None:
        return None
    return next((one.size - FIRST_ID for one in then.vocabularies.values() if one.origin == origin), 0)


def _uploads(sources: Sequence[Source], column: str) -> tuple[UploadFigures, ...]:
    return tuple(
        UploadFigures(source.uri, source.added_in, counts.size - FIRST_ID, counts.values, counts.unknown)
        for source in sorted(sources, key=lambda source: source.added_in)
        if (counts := source.ids.get(column))
    )
