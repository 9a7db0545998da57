"""The same rows, saved in the ways in which different programs save them."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

TEXT_MANNERS = ("plain", "german", "titled", "dump", "gzip")
MANNERS = (*TEXT_MANNERS, "jsonl", "parquet")


def saved(rows, manner, units=False):
    """Give the bytes of a file. With `units`, a text file has a row of units below its header."""
    if manner == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in rows).encode()
    if manner == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
        return file.getvalue()
    lines = [list(rows[0]), *([["unit"] * len(rows[0])] * units)]
    lines += [[_cell(value, manner) for value in row.values()] for row in rows]
    if manner == "dump":
        return "".join("\t".join(line) + "\n" for line in lines).encode()
    text = io.StringIO("Sales report\n\n" * (manner == "titled"))
    text.seek(0, io.SEEK_END)
    csv.writer(text, delimiter=";" if manner == "german" else ",").writerows(lines)
    return gzip.compress(text.getvalue().encode()) if manner == "gzip" else text.getvalue().encode()


def _cell(value, manner):
    if manner == "german" and isinstance(value, float):
        return f"{value:,}".translate(str.maketrans(",.", ".,"))
    if manner == "dump":  # as MySQL escapes it
        return str(value).replace("\\", "\\\\").replace("\n", "\\\n")
    return str(value)
