import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.kernels import as_bytes
from shardmill.rows.slices import slices
from shardmill.sources import kinds
from shardmill.sources.text.cells import (
    AS_FLOAT,
    AS_INTEGER,
    AS_PLAIN_TEXT,
    AS_TEXT,
    AS_TIME,
    USUAL_MARKERS,
    CellParser,
    CellRule,
)

TARGETS = (AS_INTEGER, AS_FLOAT, AS_TEXT)
PARSER = CellParser([CellRule(0, target) for target in TARGETS])
# A marker that looks like a number turns the short cut off. No cell here is that long.
FULL_PARSER = CellParser([CellRule(0, target, missing=("\\N", "9" * 40)) for target in TARGETS])
CELLS = st.from_regex(r"-?[0-9]{0,9}(\.[0-9]{0,9}0{0,5})?|-?[0-9]{8,17}", fullmatch=True) | st.text(
    "0019.-+ eNA\\é", max_size=6
)


def laid_end_to_end(cells):
    encoded = [cell.encode() for cell in cells]
    return as_bytes(b"".join(encoded)), slices(np.cumsum([0, *map(len, encoded)]))[:, None]


@settings(max_examples=500)
@given(st.lists(CELLS, min_size=1, max_size=20), st.sampled_from([1, 2, 30]))
def test_the_short_cut_reads_what_the_full_parser_reads(cells, repeats):
    text, places = laid_end_to_end(cells * repeats)
    values, found = FULL_PARSER.parse(text, places)
    short_values, short_found = PARSER.parse(text, places)
    assert short_found.tolist() == found.tolist()
    numbers = found[:, 0] & kinds.NUMBER != 0
    assert short_values[numbers].tolist() == values[numbers].tolist()
    assert short_values[:, 2].tolist() == places[:, 0].tolist()


def test_short_floats_are_rounded_as_python_rounds_them():
    random = np.random.default_rng(0)
    digits = zip(random.integers(0, 8, 50_000).tolist(), random.integers(0, 9, 50_000).tolist(), strict=True)
    cells = [f"{random.uniform(-1, 1) * 10**whole:.{places}f}" for whole, places in digits]
    values, _ = PARSER.parse(*laid_end_to_end(cells))
    assert values[:, 1].tolist() == np.array(list(map(float, cells))).view(np.int64).tolist()


@given(st.lists(st.sampled_from(["", " ", "NA", " NA", "\\N", "NB", "a ", "é"]), min_size=1))
def test_plain_text_is_kept_whole_unless_it_is_empty_or_a_marker(cells):
    text, places = laid_end_to_end(cells)
    values, found = CellParser([CellRule(0, AS_PLAIN_TEXT)]).parse(text, places)
    special = {"": kinds.MISSING, "\\N": kinds.MISSING, " ": kinds.MARKER | kinds.BLANK}
    assert found[:, 0].tolist() == [
        special.get(cell, kinds.MARKER if cell.strip() in USUAL_MARKERS else kinds.TEXT) for cell in cells
    ]
    assert values.tolist() == places.tolist()


def altered(cell, place, byte):
    return cell[:place] + byte + cell[place + 1 :] if byte else cell


@settings(max_examples=300)
@given(
    st.lists(
        st.builds(
            altered,
            st.from_regex(
                r"(0000|1969|2024|2100)-(0[0-2]|1[23])-(0[01]|2[89]|3[01])"
                r"([ T](0[09]|2[34]):[056]9:[056]0(\.[0-9]{0,8})?(Z| UTC|[-+]0[05]:?30| PM)?)?",
                fullmatch=True,
            ),
            st.integers(0, 27),
            st.sampled_from([None] * 6 + ["", *"7:-/. ;Té"]),
        ),
        min_size=1,
        max_size=20,
    )
)
def test_the_short_cut_for_times_reads_what_the_full_parser_reads(cells):
    text, places = laid_end_to_end([*cells, "", "1" * 30])
    values, found = FULL_PARSER.parse(text, places)
    short_values, short_found = CellParser([CellRule(0, AS_TIME)]).parse(text, places)
    assert short_found[:, 0].tolist() == found[:, 0].tolist()
    dates = found[:, 0] & kinds.DATES != 0
    assert short_values[dates, 0].tolist() == values[dates, 0].tolist()
