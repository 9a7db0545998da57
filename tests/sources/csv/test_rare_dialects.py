"""The scanner for rare dialects, against Python's readers and writers, and against the usual scanner."""

import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.format.sources import Dialect
from shardmill.rows.rows import text_at
from shardmill.sources.csv.scanner import FAULT, Scanner, Syntax

CELLS = st.text(st.sampled_from(list("ab \t,:|\"'\\\r\nNtné")), max_size=6)
TABLES = st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=4)


def scanned(data, dialect, width=3, *, final=True):
    scan = Scanner(data, Syntax.of(dialect, width), final=final).next()
    return [[text_at(scan.text, cell).decode() for cell in row] for row in scan.cells.tolist()], scan


def check(data, dialect, table):
    """It reads the table, and no prefix gives a record that the whole does not."""
    rows, scan = scanned(data, dialect)
    assert (rows, scan.records[:, FAULT].any()) == (table, False)
    for size in range(len(data)):
        early = scanned(data[:size], dialect, final=False)[0] if data[size] & 0xC0 != 0x80 else []
        assert early == table[: len(early)]


@given(TABLES, st.sampled_from(["::", "|~|", "§", "<SEP>", "12345678", "þþþþ"]))
def test_a_long_delimiter_reads_what_pythons_writer_quotes(table, delimiter):
    csv.writer(file := io.StringIO(), delimiter="\x01", quoting=csv.QUOTE_ALL).writerows(table)
    check(file.getvalue().replace("\x01", delimiter).encode(), Dialect(delimiter=delimiter), table)


@given(TABLES)
def test_escaped_characters_read_what_pythons_writer_escapes(table):
    options = {"quoting": csv.QUOTE_NONE, "escapechar": "\\", "lineterminator": "\r\n"}
    csv.writer(file := io.StringIO(), **options).writerows(table)
    check(file.getvalue().encode(), Dialect(escape_sequences=True, trim=False), table)


@given(TABLES)
def test_sequences_read_what_python_escapes(table):
    lines = (
        "\t".join(cell.replace("é", "e").encode("unicode_escape").decode() for cell in row) for row in table
    )
    dialect = Dialect(delimiter="\t", quote="", escape_sequences=True, trim=False)
    check("\n".join(lines).encode(), dialect, [[cell.replace("é", "e") for cell in row] for row in table])


@given(st.text(st.sampled_from("ab,  \t\n"), max_size=30))
def test_whitespace_splits_as_python_does(text):
    rows = scanned(text.encode(), Dialect(delimiter="whitespace", pad_short_rows=True), 16)[0]
    assert [list(filter(None, row)) for row in rows] == list(filter(None, map(str.split, text.splitlines())))


@settings(max_examples=1000)
@given(
    st.lists(st.sampled_from(["a", ",", ",", '"', '"', "\\", " ", "\t", "\n", "\r\n", "#"]), max_size=25),
    st.fixed_dictionaries(
        {"escape": st.sampled_from(["", "\\"]), "comment": st.sampled_from(["", "#"])}
        | dict.fromkeys(["trim", "pad_short_rows", "skip_empty_rows"], st.booleans())
    ),
    st.booleans(),
)
def test_both_scanners_agree_where_both_apply(pieces, choices, final):
    """With no lone CR in the text, `cr_ends_line` only chooses the scanner."""
    data = "".join(pieces).encode()
    (usual_rows, usual), (rare_rows, rare) = (
        scanned(data, Dialect(**choices, cr_ends_line=one), 2, final=final) for one in (True, False)
    )
    assert (rare.records.tolist(), rare.stop, rare.lines) == (usual.records.tolist(), usual.stop, usual.lines)
    sound = [record for record, fault in enumerate(usual.records[:, FAULT]) if not fault]
    assert [rare_rows[record] for record in sound] == [usual_rows[record] for record in sound]
