"""Trying each reading of a doubtful file on its samples, so that only settings that work are proposed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shardmill.catalog.specs import with_settings
from shardmill.errors import DataError, PermanentError
from shardmill.schema.recipes import Schema
from shardmill.schema.refusals import bad_rows
from shardmill.sources.doubts import DoubtError, Reading
from shardmill.steps.planning.survey import Samples

_MOST_QUESTIONS = 3
"""One answer can raise the next question. Advice answers up to so many at once."""
_MOST_BAD = 0.25
"""Where bad rows stop every reading, those with the fewest still count, unless they have over this share."""


@contextmanager
def advising(schema: Schema, sample: Callable[[Schema], Samples]) -> Iterator[None]:
    """Add to a doubt the settings that resolve it. `sample` reads the file under a changed spec."""
    try:
        yield
    except DoubtError as doubt:
        tried = _tried(doubt, schema, sample, _MOST_QUESTIONS)
        fewest = min((bad for _, bad in tried), default=0)
        doubt.with_advice([reading for reading, bad in tried if bad <= min(2 * fewest, _MOST_BAD)])
        raise


def _tried(
    doubt: DoubtError, schema: Schema, sample: Callable[[Schema], Samples], questions: int
) -> list[tuple[Reading, float]]:
    """Give the readings that get through, complete, each with the share of bad rows that would stop it."""
    found: dict[str, list[tuple[Reading, float]]] = {}
    for reading in doubt.readings:
        try:
            changed = schema.with_spec(with_settings(schema.spec, reading.settings))
            if changed.spec == schema.spec:  # it is set already, and led to this doubt
                continue
            own = [(reading, _share_that_stops(sample(changed)))]
        except DoubtError as further:
            answers = _tried(further, changed, sample, questions - 1) if questions > 1 else []
            own = [(further.after(reading, one, alone=len(answers) == 1), bad) for one, bad in answers]
        except PermanentError:
            continue
        known = found.get(reading.phrase)
        if own and (not known or len(own[0][0].settings) < len(known[0][0].settings)):
            found[reading.phrase] = own
    return [one for own in found.values() for one in own]


def _share_that_stops(samples: Samples) -> float:
    if not samples.records:
        return 0
    try:
        samples.judge()
    except DataError as error:
        spans, findings = samples.head
        if isinstance(error, DoubtError) or not bad_rows(findings):
            raise
        return bad_rows(findings) / spans.records
    return 0
