"""Notes about what a person would see in the samples, and the scanner has no rule for."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.csv.reader import Parsed
from shardmill.csv.reasons import quoted
from shardmill.formats.build import Field

_ROWS = 30
_DIGITS = r"[-+\u2212]?\d[\d.,\uff0e]*"
_GROUPS = r"[-+\u2212]?\d{1,3}(%s\d{3})+([.,]\d+)?"
_DRESSED_NUMBERS = {
    _GROUPS % r"[ \xa0\u202f]": 'If the spaces separate thousands, set csv.thousands: " ".',
    _GROUPS % "'": """If the apostrophes separate thousands, set csv.thousands: "'".""",
    rf"-?[$€£¥]\s?{_DIGITS}|{_DIGITS}\s?[$€£¥%-]|\({_DIGITS}\)|-?[\uff10-\uff19\uff0e]+": (
        "To have numbers, export them without formatting."
    ),
}
_TOTAL = re.compile(r"(grand\s+)?(totals?|sum):?", re.IGNORECASE)


def dressed_numbers(parsed: Parsed, fields: Sequence[Field]) -> Iterator[str]:
    """Text columns in which every sampled value is a number, some in a spreadsheet's display format."""
    for index, field in enumerate(fields):
        if field.binding == "inferred" and field.column.type == "string":
            records = np.flatnonzero(parsed.rows.present[:, index] & (parsed.faults == 0))[:_ROWS].tolist()
            cells = [parsed.cell(record, index) for record in records]
            odd = [cell for cell in cells if not re.fullmatch(_DIGITS, cell, re.ASCII)]
            for pattern, advice in _DRESSED_NUMBERS.items():
                if odd and all(re.fullmatch(pattern, cell) for cell in odd):
                    name = quoted(field.column.name)
                    yield f"column {name} stays text because of {quoted(odd[0])}. {advice}"


def total_row(last: Parsed) -> Iterator[str]:
    """`last` is the last block of a source."""
    if len(last.faults) > 1 and not last.faults[-1] and _TOTAL.fullmatch(label := last.cell(-1, 0)):
        yield f"its last row starts with {quoted(label)}. If that is no row of data, set csv.skip_footer: 1."
