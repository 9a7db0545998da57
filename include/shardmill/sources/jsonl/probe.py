"""Probes JSON Lines: finds the keys of the first lines, and of samples from all over the rest."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Field, Recipe
from shardmill.format.sources import Dialect, SourceFile
from shardmill.messages import few, quoted, settings
from shardmill.remedies import REBUILD
from shardmill.sources import byte_ranges
from shardmill.sources.base import Hints, Probe, ProbeContext
from shardmill.sources.jsonl import recognition
from shardmill.sources.jsonl.keys import SeenKeys, columns, maps
from shardmill.sources.jsonl.lines import Lines, runs
from shardmill.sources.jsonl.objects import Path
from shardmill.sources.jsonl.reader import LineReader
from shardmill.sources.opening import Content, Opened, member_starts, with_header
from shardmill.sources.packing.streams import LongRecordError, extended
from shardmill.sources.partitions import partition_values
from shardmill.sources.records import Records
from shardmill.spec.columns import Column
from shardmill.spec.spec import KiB, Spec
from shardmill.storage import overlapped

_SAMPLES, _SAMPLE_SIZE = 24, 64 * KiB
_HEAD_RUNS, _SAMPLE_RUNS = 3, 1
"""Keys are taken from all the sampled bytes. Only so many runs of them are read as rows."""


@dataclass
class JsonLinesProbe(Probe):
    table: SourceTable
    first: tuple[Lines, ...] = ()
    later: tuple[Lines, ...] = ()
    absent: tuple[str, ...] = ()
    """The dataset's columns for which no sampled line has a key."""
    is_brief: bool = False

    def read(self, table: SourceTable, recipe: Recipe) -> tuple[list[Records], list[Records]]:
        read = LineReader(table, recipe).read
        return list(map(read, self.first)), list(map(read, self.later))

    def notes(self, sampled: Sequence[Records], fields: Sequence[Field], spec: Spec) -> Iterator[str]:
        if self.absent:
            yield f"no sampled line has {few(list(map(quoted, self.absent)), 5)}, which the dataset has."


def probe(opened: Opened, context: ProbeContext) -> JsonLinesProbe:
    content, spec = opened.content, context.spec
    file, begin = content.file, len(BOM_UTF8) * opened.start.startswith(BOM_UTF8)
    dialect = Dialect(
        encoding=(content.packing and content.packing.encoding) or "utf-8", missing=spec.csv.missing
    )
    table = SourceTable(file=file, format="jsonl", dialect=dialect, names=())
    recognition.check_start(opened.start[begin:])
    head, ended = _head(opened, context)
    head = head[begin:]
    if ended and not head.strip() and not (content.packing and len(content.packing.members) > 1):
        return JsonLinesProbe(byte_ranges.without_records(table))
    expected, stated = _expected(context, file.uri), [tuple(name.split(".")) for name in spec.jsonl.keys]
    if b"\n" not in head.strip() and not context.earlier:
        recognition.check_only_line(head, file.uri, _known(context).union(map(".".join, expected)))
    samples = [] if ended or content.stream else _samples(content, begin + len(head))
    keys, has_members = SeenKeys(), content.stream and content.packing and len(content.packing.members) > 1
    starts = (
        [start[:_SAMPLE_SIZE] for _, start in member_starts(content, _SAMPLE_SIZE)] if has_members else []
    )
    keys.add_lines(Lines(b"\n".join([head, *samples, *starts, b""])))
    dropped = [name for name in spec.drop if isinstance(name, str)]
    paths = columns(keys, expected, stated, dropped)
    if _selects_by_name(spec) and len(paths) - keys.most > spec.limits.sparse_keys:
        selected = " ".join(map(str, (*(spec.select or ()), *spec.rename)))
        dropped += [name for name in maps(keys, paths.values()) if f"{name}." not in selected]
        paths = columns(keys, expected, stated, dropped)
    if not paths:
        raise recognition.without_objects(head)
    if not context.earlier:
        _check_first_objects(keys, context)
        _check_sparse(keys, paths, context)
    if len(paths) > spec.limits.columns:
        raise DataError(f"it has {len(paths):,} keys. To allow that, raise limits.columns.")
    seen = set(keys.paths(set(paths)))
    table = table.but(
        names=tuple(name or f"column_{place}" for place, name in enumerate(paths, 1)),
        paths=tuple(paths.values()),
        stated_keys=spec.jsonl.keys,
        unseen_keys=tuple(place for place, path in enumerate(paths.values()) if path not in seen),
        ignores_other_keys=_selects_by_name(spec),
        packing=with_header(content, begin, 0),
    )
    table = byte_ranges.between(table, opened.start[:begin], b"")
    seen.update(stated)
    return JsonLinesProbe(
        table,
        _first_runs(head, table, spec, _HEAD_RUNS),
        tuple(run for data in samples for run in _first_runs(data, table, spec, _SAMPLE_RUNS)),
        tuple(name for name, path in paths.items() if path not in seen and context.published),
    )


def hints(
    tables: Sequence[SourceTable], refused: Mapping[SourceFile, DataError], _version: Manifest | None
) -> dict[SourceFile, Hints]:
    """Give each file the keys of the others, since any key may be absent from all its lines."""
    paths: dict[Path, None] = dict.fromkeys(path for table in tables for path in table.paths)
    parents = {path[:size] for path in paths for size in range(1, len(path))}
    leaves = tuple(path for path in paths if path not in parents)
    lacking = [table.file for table in tables if table.names and set(table.paths) != set(leaves)]
    lacking += [
        file
        for file, error in refused.items()
        if leaves and isinstance(error, recognition.TableDocumentError)
    ]
    return dict.fromkeys(lacking, Hints(part=tables[0].but(paths=leaves))) if lacking else {}


def _head(opened: Opened, context: ProbeContext) -> tuple[bytes, bool]:
    """Read on until there is a whole line. Gives the whole lines, and whether they are all."""
    data, ended, limit = opened.start, opened.ended, context.spec.limits.record_size
    while not ended and b"\n" not in data.lstrip():
        if len(data) > limit:
            too_long = f"its first line is longer than limits.record_size ({limit:,} bytes)."
            raise recognition.without_objects(opened.start.removeprefix(BOM_UTF8), too_long)
        if context.before_growing:
            context.before_growing()
        data, ended = extended(data, opened.rest, len(data))
    return (data if ended else data[: data.rfind(b"\n") + 1]), ended


def _samples(content: Content, first: int) -> list[bytes]:
    """Take whole lines from all over the rest. A small file is taken whole, so that no key is missed."""
    size, end = _SAMPLE_SIZE, content.size
    if end - first <= _SAMPLES * size:
        return [content.read(first, end)]

    def sample(origin: int) -> bytes:
        data = content.read(origin - 1, origin + size)
        start = data.find(b"\n") + 1 or len(data)
        return data[start : len(data) if origin + size >= end else data.rfind(b"\n") + 1]

    origins = np.linspace(first, end - size, _SAMPLES, dtype=np.int64).tolist()
    return list(overlapped(sample, origins, content.parallel_requests))


def _first_runs(data: bytes, table: SourceTable, spec: Spec, most: int) -> tuple[Lines, ...]:
    found: list[Lines] = []
    with suppress(LongRecordError):  # converting says where it is
        found.extend(islice(runs(iter([data]), len(table.names), spec.limits.record_size), most))
    return tuple(found)


def _expected(context: ProbeContext, uri: str) -> list[Path]:
    """List the paths of the dataset's other files, as the sources spell them, except its own partitions."""
    partitions = partition_values(uri).keys() & context.spec.path_columns
    shared = context.hints.part.paths if context.hints.part else ()
    paths = [path for path in shared if ".".join(path) not in partitions]
    return paths + [tuple(name.split(".")) for name in _published(context)]


def _published(context: ProbeContext) -> dict[str, Column]:
    """Give the published columns that are read from files, by their names there."""
    spec, read = context.spec, context.published.read_columns() if context.published else {}
    in_source = {name: source for source, name in spec.rename.items()}
    named = {in_source.get(name, name): column for name, column in read.items()}
    return {name: column for name, column in named.items() if name not in spec.path_columns}


def _known(context: ProbeContext) -> set[str]:
    """Name the keys that the dataset has had, kept or not, and those that the spec adds."""
    last = context.published.source_columns if context.published else ()
    return {*_published(context), *last, *context.spec.jsonl.keys}


def _check_first_objects(keys: SeenKeys, context: ProbeContext) -> None:
    """Refuse objects under a key that has only been null. One build would have flattened them."""
    for name, column in _published(context).items():
        if column.bound or not keys.under(tuple(name.split("."))).only_objects:
            continue
        if name not in context.spec.jsonl.keys and column.name not in context.spec.columns:
            raise DataError(
                f"{quoted(name)} holds objects, but had no value in the published files. To give each of "
                "their keys a column, rebuild the dataset. To keep them as JSON text, set "
                f"{settings({'jsonl.keys': [*context.spec.jsonl.keys, name]})}.",
                REBUILD,
            )


def _check_sparse(keys: SeenKeys, paths: Mapping[str, Path], context: ProbeContext) -> None:
    """Refuse far more columns than any line has values. Each column costs time in every row."""
    spec = context.spec
    extra = len(paths.keys() - _known(context)) - keys.most
    if extra <= spec.limits.sparse_keys:
        return
    advice = ""
    if found := maps(keys, paths.values()):
        advice = (
            f" The keys under {few(list(map(quoted, found)), 5)} differ from line to line. To keep such an "
            f"object as JSON text in one column, set {settings({'jsonl.keys': [*spec.jsonl.keys, *found]})}"
            f"{', and rebuild the dataset' * bool(context.published)}."
        )
    raise DataError(
        f"it would have {len(paths):,} columns, though no sampled line has more than {keys.most:,} keys."
        f"{advice} To give every key a column, which is slow, raise limits.sparse_keys to {extra:,} or more.",
        *([REBUILD] if advice and context.published else []),
    )


def _selects_by_name(spec: Spec) -> bool:
    """Tell whether `select` has only plain names, so that it leaves out any key which turns up later."""
    return spec.select is not None and all(
        isinstance(one, str) and not re.search(r"[*?\[]|\.\.", one) for one in spec.select
    )
