"""Finds a file's columns: the keys of its sampled lines, with objects flattened."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import filterfalse

import numpy as np
from msgspec import Raw

from shardmill.errors import DataError
from shardmill.messages import quoted
from shardmill.sources.jsonl.cells import Cutter
from shardmill.sources.jsonl.lines import Lines
from shardmill.sources.jsonl.objects import MOST_DEPTH, Path, object_or_none

_OPENING_BRACE, _NULL = ord("{"), Raw(b"null")
_FEW_KEYS = 20
"""So many may be optional fields."""
_STAGES = (16, 512)
"""After so many lines, the keys that are known by then are used to pass over later lines."""


class SeenKeys:
    """The keys of some objects, in the order in which they were first seen."""

    def __init__(self) -> None:
        self._inner: dict[str, SeenKeys] = {}
        self._has_other_values = False
        self._settled: set[str] = set()
        """The keys that are known to be values, so that most lines need no look at each key."""
        self.most = 0
        """The most keys that one of the objects had, with those of the objects inside it."""

    def add_lines(self, lines: Lines) -> None:
        """Take in some lines. Only one that does not fit what was seen before can add to it."""
        for records in filter(len, np.split(np.arange(len(lines.offsets)), _STAGES)):
            seen = dict(self._all())
            values = {path: 0 for path, keys in seen.items() if keys._has_other_values}
            objects = {path: keys.most for path, keys in seen.items() if len(path) < MOST_DEPTH}
            cut = Cutter(values, strict=True, objects=objects).cut(lines.data, lines.offsets[records])
            for record in records[cut.refused].tolist():
                self._add(lines.record(record))

    def _all(self, path: Path = ()) -> Iterable[tuple[Path, "SeenKeys"]]:
        yield path, self
        for key, inner in self._inner.items():
            yield from inner._all((*path, key))

    def _add(self, text: bytes | Raw, depth: int = 0) -> int:
        """Take in an object, and count its keys."""
        found = object_or_none(text) or {}
        count = len(found)
        for key in filterfalse(self._settled.__contains__, found):
            inner, value = self._inner.get(key) or self._inner.setdefault(key, SeenKeys()), found[key]
            if memoryview(value)[0] == _OPENING_BRACE and depth + 1 < MOST_DEPTH:
                count += inner._add(value, depth + 1)
            elif value != _NULL:
                inner._has_other_values = True
                self._settled.add(key)
        self.most = max(self.most, count)
        return count

    def paths(self, whole: set[str], above: Path = ()) -> Iterable[Path]:
        """List the paths to values. A key in `whole`, or one that is not always an object, is a value."""
        for key, inner in self._inner.items():
            path = (*above, key)
            if inner._has_other_values or not inner._inner or ".".join(path) in whole:
                yield path
            else:
                yield from inner.paths(whole, path)

    def under(self, path: Path) -> "SeenKeys":
        """Give what was seen under a key."""
        return (self._inner.get(path[0]) or SeenKeys()).under(path[1:]) if path else self

    @property
    def only_null(self) -> bool:
        return not (self._has_other_values or self._inner)

    @property
    def only_objects(self) -> bool:
        return bool(self._inner) and not self._has_other_values


def maps(keys: SeenKeys, paths: Iterable[Path]) -> list[str]:
    """Name the outermost objects whose keys differ so much from line to line that they must be data."""
    starts = {path[:size] for path in paths for size in range(2, len(path) + 1)}
    sizes = Counter(start[:-1] for start in starts)
    found = {path for path, size in sizes.items() if size > 2 * keys.under(path).most + _FEW_KEYS}
    return sorted(".".join(path) for path in found if found.isdisjoint(path[:at] for at in range(len(path))))


def columns(
    keys: SeenKeys, expected: Sequence[Path], stated: Sequence[Path], unwanted: Iterable[str]
) -> dict[str, Path]:
    """Give each column's path, by its name.

    `expected` are those of the dataset's other files. A key may be absent from any line, and so from all, but
    a file that has none of them is another table. `stated` are those that the spec adds. Objects that are
    `unwanted` are not flattened.
    """
    known = {".".join(path) for path in (*expected, *stated)}
    parents = {name.rsplit(".", cut)[0] for name in known for cut in range(1, name.count(".") + 1)} - known
    found: dict[str, Path] = {}
    for path in keys.paths(known.union(unwanted)):
        name = ".".join(path)
        if name in found:
            raise DataError(f"both a key and a key inside an object would be the column {quoted(name)}.")
        if not (name in parents and keys.under(path).only_null):
            found[name] = path
    taken = {path[:size] for path in found.values() for size in range(1, len(path) + 1)}
    values = set(found.values())
    for path in (*(expected if known & found.keys() else ()), *stated):
        under_a_value = any(path[:size] in values for size in range(1, len(path)))
        if ".".join(path) not in found and path not in taken and not under_a_value:
            found[".".join(path)] = path
            values.add(path)
            taken.update(path[:size] for size in range(1, len(path) + 1))
    return found
