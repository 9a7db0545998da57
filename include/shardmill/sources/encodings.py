"""Checks that bytes are text in the stated encoding, and advises where not. No encoding is ever guessed."""

import re

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.messages import quoted
from shardmill.spec.spec import KiB

_ENCODINGS = [
    *("utf_8", "cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949", "big5", "euc_jp"),
    *("cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
]
"""What spreadsheets and databases write. Of those that fit equally well, the earlier is proposed first."""
_WITH_ZEROS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_SAMPLE_SIZE, _MOST_PROPOSED = 32 * KiB, 3
_CELL = re.compile(r'[^,;|"\t\r\n\ufeff]+')
_LINE_WITH_NO_ZERO = re.compile(rb"[^\0\r\n\xfe\xff]+[\r\n][^\0]")
_BYTES_TO_A_ZERO = 200
"""In UTF-16, a delimiter or a line end has a zero byte, and comes within so many."""


def is_text(data: bytes | memoryview, encoding: str = "utf-8") -> bool:
    """Tell whether bytes decode. Arrow checks UTF-8 several times as fast as Python does."""
    try:
        if encoding == "utf-8":
            buffers = [None, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(data)]
            pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
        else:
            str(data, encoding)
    except (pa.ArrowInvalid, UnicodeDecodeError):
        return False
    return True


def advice_on_lines(data: bytes) -> str:
    """Propose encodings for the lines that are not ASCII. `data` starts at the first that did not decode."""
    sample = b"\n".join(line for line in data[: 8 * _SAMPLE_SIZE].splitlines() if not line.isascii())
    if len(sample) > _SAMPLE_SIZE:
        sample = sample[:_SAMPLE_SIZE].rsplit(b"\n", 1)[0]
    return _advice(_decodings(sample, _ENCODINGS))


def check_no_zeros(start: bytes, encoding: str) -> None:
    """Refuse UTF-16 and binary files, since their zero bytes would decode. A cell of text may hold some."""
    if b"\0" not in start[:_BYTES_TO_A_ZERO] or _LINE_WITH_NO_ZERO.match(start):
        return
    whole = (end for end in range(_SAMPLE_SIZE, 0, -4) if start[end - 1 : end].isascii())
    decodings = _decodings(start[: next(whole, _SAMPLE_SIZE)], _WITH_ZEROS)  # no character is cut in two
    if wide := {name: text for name, text in decodings.items() if name != "utf-8" and _CELL.sub("", text)}:
        raise DataError(f"it is not {encoding} text. {_advice(wide)}")
    if start.startswith(b"\0") or not decodings:
        raise DataError("it is not text. Upload CSV, JSON Lines or Parquet.")


def _decodings(sample: bytes, encodings: list[str]) -> dict[str, str]:
    """Give the text under each encoding that fits, best first."""
    from charset_normalizer import from_bytes  # only a file in trouble waits for the import

    ranked = sorted(
        (match.chaos, -match.coherence, min(map(encodings.index, match.could_be_from_charset)), str(match))
        for match in from_bytes(sample, cp_isolation=encodings)
    )
    return {encodings[place].replace("_", "-"): text for _, _, place, text in ranked}


def _advice(decodings: dict[str, str]) -> str:
    """Show one cell under each of the best decodings: the first in which they differ."""
    cells = {name: _CELL.findall(text) for name, text in list(decodings.items())[:_MOST_PROPOSED]}
    places = list(zip(*cells.values(), strict=False))
    if not places:
        return "Save it as UTF-8, or name its encoding in csv.encoding."
    shown = max(places, key=lambda place: (len(set(place)), not place[0].isascii()))
    return " ".join(
        f"Set csv.encoding: {name} if {quoted(cell, 30)} is right."
        for name, cell in zip(cells, shown, strict=True)
    )
