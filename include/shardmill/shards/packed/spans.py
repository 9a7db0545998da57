"""What the kernels that decode scattered rows share: their targets, their working memory, and spans.

A *span* runs from the first wanted row of a block to the last. Its bytes are prefetched, and its integers
are unpacked together, in *groups* of eight, which take whole bytes.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from shardmill.kernels import (
    Bytes,
    IntGrid,
    Ints,
    OutBytes,
    inline,
    load64,
    outlined,
    prefetch,
    store32,
    store64,
)
from shardmill.kernels.numba_internals import byte_address, emit_call, processor_of
from shardmill.shards.packed.column import (
    FOOTER,
    TEXT,
    Footer,
    Sections,
    located,
)

# The fields of a target. A column's value for place `p` goes to byte `START + p * WIDTH * SIZE` of the
# output, and its flag to `FLAG + p * WIDTH`. SOURCE is its place in `Block.ends`. If it is in a *run* of
# neighbouring columns, STAGED is the run's size in bytes, and SLOT is its own offset in that.
FIELDS = SOURCE, FORM, START, FLAG, WIDTH, SIZE, STAGED, SLOT = range(8)
CACHE_LINE = 64
TILE = 1024
"""Rows whose output stays in the cache while their columns are decoded one by one."""
_AHEAD = 2
"""Columns."""
_SPARSEST = 16
"""Prefetching and unpacking a whole span of rows pay if one in this many is wanted."""
_LEAST_SPAN = 256
"""What a dictionary costs, as rows of a span."""
_MOST_UNPACKED, _WIDEST = _SPARSEST * TILE, 32
"""The most integers that are unpacked together, and their most bits."""
GROUP_BYTES, _OVERRUN = 32, 40
"""The bytes of a group once it is unpacked, and how many may be read from the start of a packed one."""
DICTIONARY_AT = 4 * _MOST_UNPACKED + 3 * GROUP_BYTES
STAGING_AT, STAGING_BYTES = 2 * DICTIONARY_AT, TILE * CACHE_LINE
_LINES_AT, _MOST_LINES = STAGING_AT + STAGING_BYTES, 1024
WORK_BYTES = _LINES_AT + 8 * _MOST_LINES
"""Working memory has a span, as many entries, a tile's runs or texts, and the cache lines to prefetch."""

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_EIGHT = ir.VectorType(_I32, 8)


@inline
def span_of(rows: Ints) -> tuple[int, int]:
    """Find the first of some rows and the one after the last, if that span is worth unpacking and fits."""
    low = high = rows[0] if len(rows) else 0
    for at in range(len(rows)):
        low, high = min(low, rows[at]), max(high, rows[at])
    most = min(len(rows) * _SPARSEST, _MOST_UNPACKED)
    return (low, high + 1) if max(high - low, _LEAST_SPAN) < most else (0, 0)


@outlined
def look_ahead(
    data: Bytes, ends: Ints, count: int, targets: IntGrid, target: int, span: tuple[int, int], work: OutBytes
) -> int:
    """List the cache lines that a coming column needs for a span of rows. Returns how many there are.

    A lane's block has long left the cache, and its rows come in no order that the processor could foresee.
    """
    (low, high), lines = span, 0
    for ahead in range(target + 2 * _AHEAD if target else 0, min(target + 2 * _AHEAD + 1, len(targets))):
        prefetch(data, ends[targets[ahead, SOURCE]] - FOOTER, FOOTER)
    for ahead in range(
        target + _AHEAD if target else 0, min(target + _AHEAD + 1, len(targets)) if high else 0
    ):
        end = ends[targets[ahead, SOURCE]]
        footer, column = located(data, end, count)
        if column.missing < 0 or footer.elements != count:
            continue
        start, width = column.missing, footer.missing_bits
        lines = _list_lines(start + low * width, start + high * width, work, lines)
        start, width = column.values, footer.value_bits
        if footer.entries != count or targets[ahead, FORM] & TEXT:
            lines = _list_lines(start, 8 * end, work, lines)
            start, width = column.codes, footer.code_bits
        lines = _list_lines(start + low * width, start + high * width, work, lines)
    return lines


@inline
def _list_lines(start: int, stop: int, work: OutBytes, lines: int) -> int:
    """Add the cache lines of some bits to the list, as far as it has room. Returns its new length."""
    first = start >> 3 & -CACHE_LINE
    added = min(((stop >> 3) - first) // CACHE_LINE + 1, _MOST_LINES - lines)
    for line in range(added):
        store64(work, _LINES_AT + 8 * (lines + line), first + line * CACHE_LINE)
    return lines + added


@inline
def prefetch_lines(data: Bytes, work: OutBytes, first: int, stop: int) -> None:
    for line in range(first, stop):
        prefetch(data, load64(work, _LINES_AT + 8 * line), 1)


@inline
def unpack_span(
    data: Bytes,
    end: int,
    footer: Footer,
    column: Sections,
    span: tuple[int, int],
    work: OutBytes,
    is_text: bool,
) -> bool:
    """Unpack a span of a column's rows, if that can be done and pays. Says if it was.

    The entries of a dictionary or of text are all unpacked too.
    """
    low, high = span
    if not high or footer.value_bits > _WIDEST or end - FOOTER + _OVERRUN > len(data):
        return False
    start, width = column.values, footer.value_bits
    if footer.entries != footer.elements or is_text:
        if footer.entries > _MOST_UNPACKED:
            return False
        _unpack_groups(data, start >> 3, width, 0, footer.entries, work, DICTIONARY_AT)
        start, width = column.codes, footer.code_bits
    _unpack_groups(data, start >> 3, width, low, high, work, GROUP_BYTES)
    return True


@inline
def _unpack_groups(data: Bytes, at: int, width: int, start: int, stop: int, out: OutBytes, to: int) -> None:
    """Unpack the groups that hold some of the integers at byte `at`.

    Each goes to `out` as four bytes, and the integer `start` to byte `to`. So there must be room for a
    group before that, and for one after the last.
    """
    for group in range(start >> 3, (stop + 7) >> 3):
        _unpack_group(data, at + group * width, width, out, to + GROUP_BYTES * group - 4 * start)


def _portable(data: Bytes, at: int, width: int, out: OutBytes, to: int) -> None:
    for index in range(8):
        bit = index * width
        store32(out, to + 4 * index, load64(data, at + (bit >> 5 << 2)) >> (bit & 31) & (1 << width) - 1)


def _typed_unpack(_typing: Any, data: Any, _at: Any, _width: Any, out: Any, _to: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        triple, features = processor_of(context)
        if not (triple.startswith("x86_64") and "+avx2" in features):
            return emit_call(context, builder, _portable, signature, args)

        def address(type_: Any, array: Any, at: Any) -> Any:
            found = byte_address(context, builder, type_, array, at, _I64(GROUP_BYTES))
            return builder.bitcast(found, _EIGHT.as_pointer())

        def repeated(number: Any) -> Any:
            first = builder.insert_element(_EIGHT(None), builder.trunc(number, _I32), _I32(0))
            return builder.shuffle_vector(first, first, _EIGHT(None))

        # An integer lies in one word and the next. Each lane picks those two, and shifts them together.
        shape = ir.FunctionType(_EIGHT, [_EIGHT] * 2)
        pick = builder.module.declare_intrinsic("llvm.x86.avx2.permd", fnty=shape)
        words, one = builder.load(address(data, args[0], args[1]), align=1), _EIGHT([1] * 8)
        bits = builder.mul(repeated(args[2]), _EIGHT(list(range(8))))
        word, shift = builder.lshr(bits, _EIGHT([5] * 8)), builder.and_(bits, _EIGHT([31] * 8))
        low = builder.lshr(builder.call(pick, [words, word]), shift)
        high = builder.shl(builder.call(pick, [words, builder.add(word, one)]), one)
        both = builder.or_(low, builder.shl(high, builder.sub(_EIGHT([31] * 8), shift)))
        mask = repeated(builder.sub(builder.shl(_I64(1), args[2]), _I64(1)))
        builder.store(builder.and_(both, mask), address(out, args[3], args[4]), align=1)
        return context.get_dummy_value()

    return types.void(data, types.int64, types.int64, out, types.int64), emit


# By vector instructions where the compiler's target has them, which takes a third off a reader's time.
_unpack_group = cast(Callable[[Bytes, int, int, OutBytes, int], None], intrinsic(_typed_unpack))
