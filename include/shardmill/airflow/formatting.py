"""Lays out text for Airflow's screens: short lines for logs, and Markdown in which text stays text."""

import re
import textwrap

from shardmill.messages import escaped

_WIDTH = 80
"""Beside the time and the level, this much of a line of a log fits on a screen of 1,280 pixels."""
_ITEMS_SHOWN = 500


def short_lines(text: str) -> list[str]:
    """Break a text into lines that need no scrolling. A path is never broken, so it can be copied."""
    return [
        short
        for line in text.splitlines()
        for short in textwrap.wrap(
            line, _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    ]


def as_code_block(lines: list[str]) -> str:
    """Write Markdown in which these lines stay text, whatever they hold."""
    text = "\n".join(lines)
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"


def as_list(items: list[str]) -> str:
    """Do the same for a list, which may be very long, with a line for each item."""
    more = [f"… and {len(items) - _ITEMS_SHOWN:,} more"] if len(items) > _ITEMS_SHOWN else []
    return as_code_block([escaped(item, one_line=True) for item in (*items[:_ITEMS_SHOWN], *more)])


def as_code(line: str) -> str:
    """Do the same for one line within a paragraph."""
    return f"{_fence(line, 1)} {line} {_fence(line, 1)}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
