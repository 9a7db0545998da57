"""The one way to propose a setting: list the candidates, try each, and word those that work.

Whoever finds a problem knows the candidates, and what to try them on: the records around a bad one, a
column's sampled cells, or a whole file's samples.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, Self

from shardmill.errors import DataError
from shardmill.messages import settings

Settings = Mapping[str, Any]
"""Changes to a spec, by keys such as `csv.header`."""


class Candidate(NamedTuple):
    """Settings that may help, with the words that tell a person when they are the right ones."""

    phrase: str
    settings: Settings


def propose(
    candidates: Iterable[Candidate], works: Callable[[Settings], bool], most: int | None = None
) -> str:
    """Write a sentence for each of the first `most` candidates that work, as in `If it is a row, set …`."""
    working = (candidate for candidate in candidates if works(candidate.settings))
    return " ".join(f"{phrase}, set {settings(changes)}." for phrase, changes in islice(working, most))


class AmbiguityError(DataError):
    """A file can be read in several ways. Each candidate's phrase finishes the sentence that says so.

    Trying one takes the file's samples under another spec, which the code that raises this cannot make. So
    the message names no setting until `advice/ambiguities.py` has tried them.
    """

    def __init__(
        self, beginning: str, *candidates: Candidate, topic: str = "", first_line: Sequence[str] = ()
    ) -> None:
        phrases = dict.fromkeys(candidate.phrase for candidate in candidates)
        self._ending = f" {' or '.join(phrases)}." if phrases else ""
        super().__init__(beginning + self._ending)
        self.candidates, self.topic = candidates, topic
        self.first_line = tuple(first_line)
        """The first line's cells, where the question is whether those are names."""

    def proposing(self, working: Sequence[Candidate]) -> Self:
        """End the message with the candidates that work, and their settings."""
        choices = " or ".join(f"{phrase} (set {settings(changes)})" for phrase, changes in working)
        ending = f" {choices}." if working else f"{self._ending} No setting that was tried reads it."
        self.args, self._ending = (self.args[0].removesuffix(self._ending) + ending,), ending
        return self
