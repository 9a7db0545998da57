"""The kernel by which `unpacking` decodes columns of text and of lists, into cells and their heaps."""

import numpy as np

from shardmill.kernels import (
    Bytes,
    IntGrid,
    Ints,
    OutBytes,
    OutInts,
    append,
    inline,
    kernel,
    load32,
    load64,
    on_demand,
    outlined,
    prefetch,
    store8,
    store32,
    store64,
)
from shardmill.rows.slices import LONGEST, length_of, slice_at, start_of
from shardmill.shards.packed import spans
from shardmill.shards.packed.column import (
    DAMAGED,
    LIST,
    TEXT,
    Footer,
    Sections,
    bits_at,
    cell_of,
    end_if_filled,
    entry_of,
    is_whole,
    located,
    text_end,
)
from shardmill.shards.packed.spans import FLAG, FORM, SOURCE, START, WIDTH


@on_demand
@kernel
def unpack_slices(
    data: Bytes,
    ends: Ints,
    count: int,
    rows: Ints,
    places: Ints,
    out: OutBytes,
    gaps: OutBytes,
    targets: IntGrid,
    work: OutBytes,
    text: OutBytes,
    text_size: int,
    items: OutInts,
    item_count: int,
) -> tuple[int, int]:
    """Decode columns of text and of lists. Returns how much of each heap is then in use, or `DAMAGED`.

    What does not fit in a heap is only counted.
    """
    span = spans.span_of(rows)
    for target in range(len(targets)):
        spans.prefetch_lines(data, work, 0, spans.look_ahead(data, ends, count, targets, target, span, work))
        end, form = end_if_filled(data, ends[targets[target, SOURCE]]), targets[target, FORM]
        start, flag, width = targets[target, START], targets[target, FLAG], targets[target, WIDTH]
        if not end:
            for place in places:
                store64(out, start + 8 * place * width, 0)
                store8(gaps, flag + place * width, 1)
            continue
        footer, column = located(data, end, count)
        if column.missing < 0 or not is_whole(data, footer, column, form):
            return DAMAGED, 0
        size = text_end(data, footer, column, footer.entries) if form & TEXT else 0
        if not 0 <= size <= min(column.missing >> 3, LONGEST):
            return DAMAGED, 0
        for at in range(len(rows) if footer.missing_bits else 0):
            store8(gaps, flag + places[at] * width, bits_at(data, column.missing, rows[at], 1))
        can_be_staged = form == TEXT and 8 * len(rows) <= spans.STAGING_BYTES
        if can_be_staged and spans.unpack_span(data, end, footer, column, span, work, True):
            if not _find_texts(data, footer, column, span, rows, size, work):
                return DAMAGED, 0
            text_size = _copy_texts(data, work, places, out, start, 8 * width, text, text_size)
            continue
        for at in range(len(rows)):
            first, stop, cell = rows[at], rows[at] + 1, 0
            if form & LIST:
                first = bits_at(data, column.ends, rows[at] - 1, footer.end_bits) if rows[at] else 0
                stop = bits_at(data, column.ends, rows[at], footer.end_bits)
                if not first <= stop <= footer.elements:
                    return DAMAGED, 0
            for element in range(first, stop):
                entry = entry_of(data, footer, column, element)
                if entry >= footer.entries:
                    return DAMAGED, 0
                if form & TEXT:
                    begin, past = (
                        text_end(data, footer, column, entry),
                        text_end(data, footer, column, entry + 1),
                    )
                    if not 0 <= begin <= past <= size:
                        return DAMAGED, 0
                    cell = _copied(data, (column.missing >> 3) - size + begin, past - begin, text, text_size)
                    text_size += past - begin
                else:
                    cell = cell_of(footer.base + bits_at(data, column.values, entry, footer.value_bits), form)
                if form & LIST:
                    if item_count < len(items):
                        items[np.uint64(item_count)] = cell
                    item_count += 1
            cell = slice_at(item_count - (stop - first), stop - first) if form & LIST else cell
            store64(out, start + 8 * places[at] * width, cell)
    return text_size, item_count


@inline
def _find_texts(
    data: Bytes,
    footer: Footer,
    column: Sections,
    span: tuple[int, int],
    rows: Ints,
    size: int,
    work: OutBytes,
) -> bool:
    """Stage a slice of `data` for each row of an unpacked span. Returns whether all are within its text.

    They are all found before any is copied, so that they are on their way into the cache together.
    """
    origin, text_start = spans.GROUP_BYTES - 4 * span[0], (column.missing >> 3) - size
    store32(work, spans.DICTIONARY_AT - 4, 0)  # what comes before the first entry
    for at in range(len(rows)):
        entry = rows[at] if footer.entries == footer.elements else load32(work, origin + 4 * rows[at])
        if entry >= footer.entries:
            return False
        before = load32(work, spans.DICTIONARY_AT + 4 * entry - 4)
        begin = entry * footer.base + before
        length = footer.base + load32(work, spans.DICTIONARY_AT + 4 * entry) - before
        if length < 0 or begin + length > size:
            return False
        prefetch(data, text_start + begin, 1)
        store64(work, spans.STAGING_AT + 8 * at, slice_at(text_start + begin, length))
    return True


@outlined
def _copy_texts(
    data: Bytes, work: OutBytes, places: Ints, out: OutBytes, start: int, step: int, text: OutBytes, end: int
) -> int:
    """Copy the staged slices into a heap of text, and their cells into their places. Returns its new end."""
    for at in range(len(places)):
        found = load64(work, spans.STAGING_AT + 8 * at)
        store64(out, start + places[at] * step, _copied(data, start_of(found), length_of(found), text, end))
        end += length_of(found)
    return end


@inline
def _copied(data: Bytes, start: int, length: int, text: OutBytes, at: int) -> int:
    """Copy some text into a heap, if it fits. Returns its slice of that heap."""
    if at + length <= len(text):
        append(text, at, data, start, length)
    cell: int = slice_at(at, length)
    return cell
