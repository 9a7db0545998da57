"""Trying a request to a store again, for as long as that may help."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

WHEN_THROTTLED = 5
"""Times the usual patience. A bucket takes some minutes to adapt to a higher rate."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 20


class Contended(Exception):
    """Another writer came between a read and a write."""


class GaveUp(Exception):
    """No retry helped. `cause` is the last failure."""

    def __init__(self, cause: Exception) -> None:
        super().__init__()
        self.cause = cause


def retried(
    attempt: Callable[[], T],
    share_of_patience: Callable[[Exception], float],
    patience: float,
    progress: Callable[[], int] = lambda: 0,
) -> T:
    """Call `attempt` until it works, with jittered exponential backoff between failures that may pass.

    `share_of_patience` says for how long a failure is worth retrying, as a multiple of `patience` seconds,
    or 0 if it cannot pass. The time counts from when `progress` last grew, and ends with `GaveUp`.
    The backoff also meets a limit of one write a second to a name.
    """
    failing_since, furthest, pause = 0.0, -1, _FIRST_PAUSE
    while True:
        try:
            return attempt()
        except Exception as error:
            if not (share := share_of_patience(error)):
                raise
            if progress() > furthest:
                failing_since, furthest, pause = time.monotonic(), progress(), _FIRST_PAUSE
            if time.monotonic() - failing_since > share * patience:
                raise GaveUp(error) from None
        time.sleep(random.uniform(0, min(pause, patience)))
        pause = min(2 * pause, _LONGEST_PAUSE)
