"""A vocabulary as a Python sequence."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, overload

from shardmill.transforms.vocabulary.vocabulary_files import StoredVocabulary

Value = str | int | None
_READ_AT_ONCE = 2**16


class VocabularyValues(Sequence[Value]):
    """Item `i` is the value of id `i`. The first two, for missing and unknown, are None.

    Its length comes from the manifest. The values are read from the mapped file as they are asked for.
    """

    def __init__(self, stored: StoredVocabulary) -> None:
        self._stored = stored

    def __len__(self) -> int:
        return self._stored.vocabulary.size

    @overload
    def __getitem__(self, index: int) -> Value: ...

    @overload
    def __getitem__(self, index: slice) -> list[Value]: ...

    def __getitem__(self, index: int | slice) -> Value | list[Value]:
        if isinstance(index, slice):
            return self._typed(self._stored.texts[: len(self)][index].to_pylist())
        return self._typed([self._stored.texts[range(len(self))[operator.index(index)]].as_py()])[0]

    def __iter__(self) -> Iterator[Value]:
        for start in range(0, len(self), _READ_AT_ONCE):
            yield from self[start : start + _READ_AT_ONCE]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(other) == len(self) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<vocabulary of {len(self):,} ids>"

    def _typed(self, texts: list[Any]) -> list[Value]:
        if self._stored.vocabulary.type == "string":
            return texts
        return [None if text is None else int(text) for text in texts]
