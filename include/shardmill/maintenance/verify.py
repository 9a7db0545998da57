"""Verify: check that a version's files and bookkeeping are as written, and that ids and `unique` hold."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow.compute as pc

from shardmill.catalog import versions
from shardmill.catalog.damage import damaged_files, miscounts
from shardmill.catalog.folder import Folder
from shardmill.catalog.scan import scan
from shardmill.errors import FormatError
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source
from shardmill.format.vocabularies import SlicedIndex, Vocabulary, by_column, origin_of
from shardmill.maintenance import bookkeeping
from shardmill.maintenance.bookkeeping import Fault
from shardmill.messages import count, few, quoted
from shardmill.remedies import REBUILD, Remedy
from shardmill.rows.arrow import to_arrow
from shardmill.spec.columns import is_list
from shardmill.transforms.dedup.first_rows import FirstRows
from shardmill.transforms.dedup.key_files import BYTES_PER_KEY, read_keys
from shardmill.transforms.vocabulary.vocabulary_files import StoredVocabulary

_KEY_BYTES_AT_ONCE = 96 * 2**20


def verify(folder: Folder, *, deep: bool = False, version: int | str | None = None) -> Manifest:
    """Raise a `FormatError` that names every damaged file. `deep` also checks every record, id and key."""
    manifest = versions.resolve(folder, version)
    faults = [*miscounts(manifest), *damaged_files(folder, manifest, deep=deep).values()]
    heading = f"Version {manifest.version} of {folder.uri} is damaged:"
    if deep and not faults and (wrong := list(violations(folder, manifest))):
        advice = dict.fromkeys(fault.remedy for fault in wrong)
        raise FormatError(
            "\n".join([heading, *(f"  {fault.problem}" for fault in wrong), *advice]),
            *dict.fromkeys(fault.by_hand for fault in wrong if fault.by_hand),
        )
    if not faults:
        heading = f"Version {manifest.version} is whole, but the metadata of {folder.uri} is damaged:"
    faults += (fault.problem for fault in bookkeeping.faults(folder, with_builds=False))
    if faults:
        raise FormatError("\n  ".join([heading, *faults]), Remedy("check", folder.uri))
    return manifest


def violations(folder: Folder, manifest: Manifest) -> Iterator[Fault]:
    """Find ids that have no meaning or another one, and duplicates that `unique` should have dropped."""
    for problem in (*_ids_out_of_range(folder, manifest), *_changed_ids(folder, manifest)):
        yield Fault(
            problem,
            "Rebuild the dataset. If a header changed, give it a spec whose rename has both names.",
            by_hand=REBUILD,
        )
    for problem in _wrong_duplicates(folder, manifest):
        yield Fault(problem, "Rebuild the dataset.", by_hand=REBUILD)


def _ids_out_of_range(folder: Folder, manifest: Manifest) -> Iterator[str]:
    places = [place for place, column in enumerate(manifest.columns) if column.vocabulary]
    shards, highest = manifest.shards if places else (), Counter[str]()
    for rows in scan(folder, manifest, shards, columns=places):
        for index, column in enumerate(manifest.columns[place] for place in places):
            ids = to_arrow(rows, index)
            found = pc.max(ids.flatten() if is_list(column.type) else ids).as_py() or 0
            highest[column.name] = max(highest[column.name], int(found))
    for name, vocabulary in by_column(manifest.columns, manifest.vocabularies).items():
        if (found := highest[name]) >= (size := vocabulary.size):
            yield f"Column {quoted(name)} holds the id {found:,}, but its vocabulary ends at {size - 1:,}."


def _changed_ids(folder: Folder, manifest: Manifest) -> Iterator[str]:
    """Compare each vocabulary with the ones that the sources' rows were written with."""
    names = {column.name: column.vocabulary_name for column in manifest.columns if column.vocabulary}
    arrivals: dict[int, list[Source]] = {}
    for source in manifest.read_sources() if names else ():
        arrivals.setdefault(source.added_in, []).append(source)
    earlier = {number: _vocabularies_of(folder, number) for number in arrivals}
    for column, name in names.items():
        now, changed = StoredVocabulary(folder, manifest.vocabularies[name]), []
        # An origin tells when a vocabulary began, which still holds once the versions have expired.
        bases = {origin_of(name, base): base for base in range(manifest.version)}
        began_after = bases.get(now.vocabulary.origin, -1)
        others = {bases.get(one.origin) for one in manifest.vocabularies.values()} - {began_after}
        for number, sources in arrivals.items():
            if then := earlier[number].get(name):
                is_kept = _begins_with(folder, now, then)
            else:
                is_kept = began_after < number and number - 1 not in others
            if not is_kept:
                changed += [source.uri for source in sources if _has_ids(source, column)]
        if changed:
            yield f"The ids of {quoted(column)} in the rows of {few(changed, 5)} are from another vocabulary."


def _vocabularies_of(folder: Folder, number: int) -> dict[str, Vocabulary]:
    manifest = versions.find_readable(folder, number)
    return manifest.vocabularies if manifest else {}


def _begins_with(folder: Folder, now: StoredVocabulary, then: Vocabulary) -> bool:
    if then.sha256 == now.vocabulary.sha256:
        return True
    try:
        return bool(now.texts[: then.size].equals(StoredVocabulary(folder, then).texts[: then.size]))
    except FormatError:  # only the older version is damaged by that
        return then.origin == now.vocabulary.origin


def _has_ids(source: Source, column: str) -> bool:
    counts = source.ids.get(column)
    return counts is not None and counts.values > counts.unknown


def _wrong_duplicates(folder: Folder, manifest: Manifest) -> Iterator[str]:
    if not manifest.settings.unique:
        return
    sources = sorted(manifest.read_sources(), key=lambda source: source.rank)
    repeats = _repeated_keys(folder, sources)
    for rank, source in enumerate(sources):
        if repeats[rank] != (dropped := source.dropped.get("unique", 0)):
            yield f"{source.uri} has {count(repeats[rank], 'duplicate')}, but unique dropped {dropped:,}."


def _repeated_keys(folder: Folder, sources: Sequence[Source]) -> Counter[int]:
    """Count, by the place of their source, the stored keys that an earlier row has too."""
    files = [
        (rank, file)
        for rank, source in enumerate(sources)
        if source.claims
        for file in folder.read_document(source.claims.index, SlicedIndex).files
    ]
    size, repeats = sum(file.bytes for _, file in files), Counter[int]()
    buckets = 1 << (size // _KEY_BYTES_AT_ONCE).bit_length()
    for bucket in range(buckets):
        first_rows = FirstRows(size // BYTES_PER_KEY // buckets)
        for rank, file in files:  # in order, so every earlier key is in the table
            keys = read_keys(folder, file, bucket, buckets)
            before = len(first_rows)
            first_rows.add(keys, rank)
            repeats[rank] += len(keys) - (len(first_rows) - before)
    return repeats
