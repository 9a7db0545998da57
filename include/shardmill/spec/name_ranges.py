"""Short ways to name many columns: `I{1..13}` for names, and `2..14` for positions."""

import re
from collections.abc import Iterable

_NAMES = re.compile(r"(.*?)\{(\d{1,6})\.\.(\d{1,6})\}(.*)", re.DOTALL | re.ASCII)
_POSITIONS = re.compile(r"(-?[1-9]\d{0,8})(?:\.\.|-)(-?[1-9]\d{0,8})", re.ASCII)


def names_in(text: str) -> list[str]:
    """Spell out a range of names, as a shell does: `f{08..10}` is f08, f09 and f10. Other text is itself."""
    if not (found := _NAMES.fullmatch(text)):
        return [text]
    before, first, last, after = found.groups()
    width = max(len(end) if end.startswith("0") else 1 for end in (first, last))
    return [f"{before}{number:0{width}d}{after}" for number in _from_to(int(first), int(last))]


def all_names_in(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for text in texts for name in names_in(text))


def counts_from_the_end(selector: str | int) -> bool:
    """Tell whether a selector is a position such as -1, or a range that has one."""
    return bool(re.fullmatch(r"-\d+|-\d+\.\.-?\d+|\d+\.\.-\d+", str(selector)))


def positions_in(text: str, width: int) -> range | None:
    """Give the indexes of a range of positions among `width` columns. None if the text is no such range.

    Positions count from 1, or back from -1. A range that reaches past either end is empty.
    """
    if not (found := _POSITIONS.fullmatch(text)):
        return None
    first, last = (int(end) - 1 if int(end) > 0 else width + int(end) for end in found.groups())
    return _from_to(first, last) if min(first, last) >= 0 and max(first, last) < width else range(0)


def _from_to(first: int, last: int) -> range:
    return range(first, last + 1) if first <= last else range(first, last - 1, -1)
