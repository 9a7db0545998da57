"""Lays out text for Airflow's screens: short lines for logs, and Markdown in which text stays text."""

import re
import textwrap
from collections.abc import Mapping
from os.path import commonprefix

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


def section(heading: str, items: list[str]) -> list[str]:
    """Write the paragraphs of a heading and its list, which may be very long. An empty list gets none."""
    more = [f"… and {len(items) - _ITEMS_SHOWN:,} more"] if len(items) > _ITEMS_SHOWN else []
    lines = [escaped(item, one_line=True) for item in (*items[:_ITEMS_SHOWN], *more)]
    return [f"**{heading}**", as_code_block(lines)] if lines else []


def files_section(heading: str, details: Mapping[str, str]) -> list[str]:
    """List files under the folder that they share, or a long path would push their names off the screen."""
    folder = "".join(commonprefix(list(details)).rpartition("/")[:2])  # noqa: RUF071  it is cut at a slash
    names = [f"  {uri.removeprefix(folder)} ({detail})" for uri, detail in details.items()]
    return section(heading, [folder, *names] if names else [])


def as_code(line: str) -> str:
    """Write Markdown in which one line stays text, within a paragraph."""
    return f"{_fence(line, 1)} {line} {_fence(line, 1)}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
