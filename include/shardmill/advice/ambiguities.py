"""Tries each way to read an ambiguous file on its samples, so that only settings that work are proposed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from shardmill.candidates import AmbiguityError, Candidate
from shardmill.errors import PermanentError
from shardmill.schema.recipes import Schema
from shardmill.schema.specs import with_settings

_MOST_QUESTIONS = 3
"""One answer can raise the next question. Advice answers up to so many at once."""
_MOST_BAD = 0.25
"""Where bad rows stop every candidate, those with the fewest still count, up to this share of bad rows."""


class Sampled(Protocol):
    def share_that_stops(self) -> float:
        """Give the share of bad rows if they would stop the file, or else 0. Any other obstacle is raised."""


@contextmanager
def advising(schema: Schema, sample: Callable[[Schema], Sampled]) -> Iterator[None]:
    """Add to an `AmbiguityError` the settings that resolve it. `sample` reads the file under another spec."""
    try:
        yield
    except AmbiguityError as error:
        tried = _tried(error, schema, sample, _MOST_QUESTIONS)
        fewest = min((bad for _, bad in tried), default=0)
        error.proposing([candidate for candidate, bad in tried if bad <= min(2 * fewest, _MOST_BAD)])
        raise


def _tried(
    error: AmbiguityError, schema: Schema, sample: Callable[[Schema], Sampled], questions: int
) -> list[tuple[Candidate, float]]:
    """Give the candidates that get through, each with the share of bad rows that would stop it.

    Of several with one phrase, that with the fewest settings is kept.
    """
    found: dict[str, list[tuple[Candidate, float]]] = {}
    for candidate in error.candidates:
        try:
            changed = schema.with_spec(with_settings(schema.spec, candidate.settings))
            if changed.spec.recorded() == schema.spec.recorded():  # it is set already, and led to this error
                continue
            own = [(candidate, sample(changed).share_that_stops())]
        except AmbiguityError as further:
            answers = _tried(further, changed, sample, questions - 1) if questions > 1 else []
            own = [(_joined(candidate, one, further.topic, len(answers) == 1), bad) for one, bad in answers]
        except PermanentError:
            continue
        known = found.get(candidate.phrase)
        if own and (not known or len(own[0][0].settings) < len(known[0][0].settings)):
            found[candidate.phrase] = own
    return [one for own in found.values() for one in own]


def _joined(first: Candidate, answer: Candidate, topic: str, is_only_answer: bool) -> Candidate:
    """Add to a candidate an answer to the question that it raised. An only answer needs no words."""
    words = f", taking {topic} for {answer.phrase}" if topic else f", and {answer.phrase}"
    return Candidate(first.phrase + ("" if is_only_answer else words), {**first.settings, **answer.settings})
