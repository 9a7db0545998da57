"""A build's plan, and the refusals of files that it leaves out."""

import json
from datetime import datetime
from typing import Any, Self

from shardmill.documents import Document, File, digest, unless
from shardmill.errors import ShardmillError
from shardmill.format.claims import Claimant
from shardmill.format.cuts import Cut
from shardmill.format.events import Events
from shardmill.format.lookups import LookupTable
from shardmill.format.older_specs import resolved_from_spec
from shardmill.format.parts import PROTOCOL
from shardmill.format.recipe import Recipe
from shardmill.format.sources import SourceFile
from shardmill.remedies import Remedy
from shardmill.spec.effects import Effect, settings_with
from shardmill.spec.parsing import BadRows
from shardmill.spec.spec import HoldsSpec, Spec


class Obstacle(Document):
    """A published source that must be converted again before a file can be taken, and cannot be."""

    source: str
    uri: str
    found: str | None
    """The generation that its file had at the time. None if it was gone."""


class Refusal(Document):
    """A generation of a file that cannot be converted under one spec."""

    uri: str
    generation: str
    spec: str
    """The `spec_digest` of that spec."""
    reason: str
    remedies: tuple[Remedy, ...] = unless(())
    refused_at: datetime | None = None
    rests_on: tuple[str, str] | None = unless(None)
    """The URI and generation of another file, without which this one could be taken."""
    obstacles: tuple[Obstacle, ...] = unless(())
    """The refusal also ends when one of these changes, or leaves the dataset."""
    unreadable: bool = unless(False)
    """Whether permission to read it was denied. The refusal then also ends once it can be read."""

    @classmethod
    def of(cls, file: SourceFile, spec: dict[str, Any], why: str | ShardmillError) -> Self:
        remedies = () if isinstance(why, str) else why.remedies
        return cls(
            uri=file.uri,
            generation=file.generation,
            spec=spec_digest(spec),
            reason=str(why),
            remedies=remedies,
        )


class Diagnosis(Document):
    """Why a column that looks like numbers, dates or lists is text, and settings that were seen to help."""

    reason: str
    advice: str = ""


class Basis(Document):
    """What a build relies on in the version that it was planned on. gc may expire that while it waits."""

    shape: str
    sources: str
    vocabularies: str
    claims: str
    """Digests. The last is only for a build with `unique`, `history` or vocabularies."""
    namesakes: tuple[str, ...]
    """The ids of the sources that have the URI of one of the build's files."""
    excluded: tuple[str, ...]
    """The ids of those of the build's files that were excluded."""
    tables: tuple[str, ...] = unless(())
    """The digests of the lookup tables."""


class Plan(HoldsSpec):
    """A build. Its id is this document's digest, so planning the same work again finds the same build."""

    protocol: int = PROTOCOL
    release: str
    spec: dict[str, Any]
    resolved: dict[str, Any] = resolved_from_spec()
    """What its version will have as `Manifest.resolved`."""
    base: int
    """The version it was planned on; 0 if there was none."""
    basis: Basis = Basis(shape="", sources="", vocabularies="", claims="", namesakes=(), excluded=())
    """Release 0.2.0 stored none. Its plans are read so that the uploads which it blocked stay set aside."""
    rebuild: bool = False
    widens: bool = unless(False)
    """Whether it is a rebuild that an approval has started, since its files need a wider type."""
    resplit: bool = unless(False)
    new_vocabulary: bool = unless(False)
    retypes: bool = False
    """Whether it replaces every published source, and so may give a published column another type."""
    recipe: Recipe
    """Its inferred types are a first guess."""
    lookups: dict[str, LookupTable] = unless({})
    cuts: tuple[Cut, ...]
    workers: int
    max_rejects: int | None = 0
    published_columns: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    """The URIs of the sources without which nothing may be published."""
    dropped: tuple[str, ...] = ()
    """The ids of published sources that the new version leaves out."""
    missing: tuple[SourceFile, ...] = ()
    """Those of them whose files were gone or had changed."""
    refused: tuple[Refusal, ...] = ()
    notes: tuple[str, ...] = ()
    diagnoses: dict[str, Diagnosis] = unless({})
    """By column: what the samples say of one that is text, though it looks like something else."""
    claimants: tuple[Claimant, ...] = unless(())
    """With `unique`: the published sources that are not dropped."""
    merged: File | None = unless(None)
    """The `merged` of the version that it was planned on."""
    events: dict[str, tuple[str, Events]] = unless({})
    """With `history`: the URI and the events of each published source, by id."""
    again: dict[str, int] = unless({})
    """The published sources that are converted again, each with its number of bad rows."""
    changed_rows: dict[str, int] = unless({})
    """For those of them whose history changes: in how many rows, or 0 if that cannot be told."""
    removes: bool = unless(False)
    """Whether it is the work of `remove`, and converts only the dependents of those dropped."""
    keeps_vocabularies: bool = unless(False)
    """Whether it admits no values, since it only makes published files again."""

    def bad_rows_for(self, file: SourceFile) -> BadRows:
        """Give a file's budget. A published one may have the bad rows that it was published with."""
        if file.id in self.again:
            return BadRows(max=self.again[file.id])
        return self.settings.bad_rows

    @property
    def can_go_on(self) -> bool:
        """Whether this release can run its stages and publish it, since it speaks the same protocol."""
        return self.protocol == PROTOCOL

    @property
    def files(self) -> list[SourceFile]:
        return [cut.table.file for cut in self.cuts]

    @property
    def fits(self) -> bool:
        """Whether it has the steps that add to vocabularies."""
        has_values = bool(self.cuts and self.recipe.vocabulary_rules)
        return self.recipe.counting and has_values and not self.keeps_vocabularies

    @property
    def deduplicates(self) -> bool:
        """Whether it has the steps that find duplicates."""
        return self.recipe.counting and self.recipe.unique is not None

    @property
    def finds_history(self) -> bool:
        """Whether it has the steps that give rows their history."""
        return self.recipe.counting and bool(self.recipe.order_by)

    @property
    def takes_all(self) -> bool:
        """Whether it decides about every source, and so cannot follow a version that changed them."""
        return self.rebuild or self.retypes or self.removes or self.settings.mode == "replace"


def spec_digest(spec: dict[str, Any]) -> str:
    """Hash the settings of a recorded spec that bear on whether a file can be converted."""
    ignored = settings_with(Spec, Effect.OPERATION)
    return digest(
        json.dumps({key: value for key, value in spec.items() if key not in ignored}, sort_keys=True)
    )
