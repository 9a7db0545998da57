"""Parses lines with msgspec, which checks them and finds each value's text. No number is converted here."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw
from msgspec.structs import astuple

from shardmill.messages import quoted
from shardmill.sources.records import Explanation

Path = tuple[str, ...]
"""The keys that lead to a value."""

# Faults.
NOT_JSON, NOT_AN_OBJECT, UNKNOWN_KEY, UNDECODABLE, LONE_SURROGATE = range(1, 6)
MOST_DEPTH = 16
"""An object that lies deeper stays JSON text."""
_CELLS_AT_ONCE = 4096
"""So few objects of Python's stay in a core's cache, and one bad line slows only its neighbours."""
_ENCODER = msgspec.json.Encoder()
_NULL = Raw(b"null")
_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_ERRORS = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)
_PYTHONS_FLOATS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|NaN|Infinity')
_ESCAPES = re.compile(rb"(?i)\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w)|.)")
"""Its group is a surrogate that is not one of a pair."""
_INFINITY = b"9.87654321e99999"
"""It stands in for Infinity while a line is parsed."""


def as_object(text: bytes | Raw) -> dict[str, Raw]:
    """Parse one object. Python writes NaN and Infinity, though they are no JSON, and so they are taken."""
    try:
        return _OBJECT.decode(text)
    except msgspec.DecodeError:
        spellings = {b"NaN": b"null", b"Infinity": _INFINITY}
        return _OBJECT.decode(
            _PYTHONS_FLOATS.sub(lambda found: spellings.get(found[0], found[0]), bytes(text))
        )


def object_or_none(text: bytes | Raw) -> dict[str, Raw] | None:
    with suppress(*_ERRORS):
        return as_object(text)
    return None


def why_not_an_object(line: bytes) -> str | None:
    """Say what is wrong with a line. None if it is an object."""
    try:
        as_object(line)
    except msgspec.ValidationError:
        return "another JSON value"
    except _ERRORS as error:
        return _malformed(line, error)[1].reason
    return None


def _malformed(text: bytes, error: Exception) -> tuple[int, Explanation]:
    if lone := next(filter(None, _ESCAPES.findall(text)), None):
        cause = "a lone surrogate"
        return LONE_SURROGATE, Explanation(cause, f"{cause}, \\{lone.decode()}, which is half a character")
    detail = str(error).removeprefix("JSON is malformed: ")
    return NOT_JSON, Explanation("not JSON", f"not JSON: {detail[:1].lower()}{detail[1:]}")


@dataclass
class Parsed:
    arrays: dict["ObjectParser", bytearray] = field(default_factory=dict)
    """For each parser: one JSON array of its values, row by row."""
    faults: dict[int, tuple[int, Explanation]] = field(default_factory=dict)
    """By record."""
    unknown_keys: dict[str, None] = field(default_factory=dict)
    mended: bool = False
    """Whether Infinity may have been replaced."""

    def text(self) -> bytearray:
        """Give the arrays end to end."""
        first, *others = [*self.arrays.values()] or [bytearray()]
        text = bytearray().join([first, *others]) if others else first
        return text.replace(_INFINITY, b"Infinity") if self.mended else text


class ObjectParser:
    """Finds the values under some keys. The objects inside have parsers of their own."""

    def __init__(self, positions: Mapping[Path, int], *, strict: bool, above: Path = ()) -> None:
        """`strict` makes a fault of any other key that has a value."""
        self._strict, self._above = strict, above
        inner: dict[str, dict[Path, int]] = {}
        for path, position in positions.items():
            inner.setdefault(path[0], {})[path[1:]] = position
        self._keys = list(inner)
        self.positions = np.array([paths.get((), -1) for paths in inner.values()], np.int64)
        """Each key's place in a record, or -1 for an object."""
        self._inner = {
            place: ObjectParser(paths, strict=strict, above=(*above, key))
            for place, (key, paths) in enumerate(inner.items())
            if () not in paths
        }
        self._nulls = (_NULL,) * len(self._keys)
        self._decoder: Any = None
        with suppress(ValueError):  # a struct's keys cannot hold quotes, so those go the slow way
            names = {f"field{place}": key for place, key in enumerate(self._keys)}
            fields: Any = [(name, Raw, _NULL) for name in names]
            struct = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=strict, gc=False)
            self._decoder = msgspec.json.Decoder(struct)

    def parse(self, texts: Sequence[bytes], parsed: Parsed) -> None:
        """Add the values of some objects to `parsed`. One that cannot be parsed has only nulls."""
        count = max(_CELLS_AT_ONCE // len(self._keys), 1)
        for first in range(0, len(texts), count):
            self._parse(texts[first : first + count], first, parsed)

    def _parse(self, texts: Sequence[bytes | Raw], first: int, parsed: Parsed) -> None:
        values = None
        if self._decoder:
            with suppress(*_ERRORS):
                values = list(chain.from_iterable(map(astuple, map(self._decoder.decode, texts))))
        if values is None:
            values = [
                value for record, text in enumerate(texts, first) for value in self._one(record, text, parsed)
            ]
        for place, inner in self._inner.items():
            objects = values[place :: len(self._keys)]
            inner._parse([b"{}" if text == _NULL else text for text in objects], first, parsed)
            values[place :: len(self._keys)] = [_NULL] * len(objects)
        array = parsed.arrays.setdefault(self, bytearray())
        if end := len(array):  # the comma takes the place of both brackets
            _ENCODER.encode_into(values, array, end - 1)
            array[end - 1] = ord(",")
        else:
            _ENCODER.encode_into(values, array)

    def _one(self, record: int, text: bytes | Raw, parsed: Parsed) -> Sequence[Any]:
        if self._decoder:
            try:
                return astuple(self._decoder.decode(text))
            except _ERRORS:
                pass
        where = f"{quoted('.'.join(self._above))} is " if self._above else ""
        try:
            found = as_object(text)
        except msgspec.ValidationError:
            fault = NOT_AN_OBJECT, Explanation(f"{where}not a JSON object", f"{where}not a JSON object")
        except _ERRORS as error:
            fault = _malformed(bytes(text), error)
        else:
            parsed.mended = True
            values = [found.pop(key, _NULL) for key in self._keys]
            others = [name for key, value in found.items() for name in _leaves((*self._above, key), value)]
            if others and self._strict:
                parsed.unknown_keys |= dict.fromkeys(others)
                cause = "a key that no sampled line has"
                parsed.faults.setdefault(
                    record, (UNKNOWN_KEY, Explanation(cause, f"{cause}: {quoted(others[0])}"))
                )
            return values
        parsed.faults.setdefault(record, fault)
        return self._nulls


def _leaves(path: Path, value: Raw) -> list[str]:
    """Name the keys that have a value, at or under a path."""
    inner = object_or_none(value) if bytes(value).startswith(b"{") and len(path) < MOST_DEPTH else None
    if inner is None:
        return [] if value == _NULL else [".".join(path)]
    return [name for key, one in inner.items() for name in _leaves((*path, key), one)]
