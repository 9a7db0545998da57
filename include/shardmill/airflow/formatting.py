"""Lays out text for Airflow's screens: short lines for logs, and Markdown in which text stays text."""

import re
import textwrap

_WIDTH = 96
"""Beside the time and the level, this much of a line of a log fits on a laptop's screen."""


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


def as_code(line: str) -> str:
    """Do the same for one line within a paragraph."""
    return f"{_fence(line, 1)} {line} {_fence(line, 1)}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
