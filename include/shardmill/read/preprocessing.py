"""Keras preprocessing layers made from statistics, where `adapt()` would read the whole dataset."""

from collections.abc import Sequence
from typing import Any

from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest
from shardmill.read.options import warn
from shardmill.rows.types import element_of
from shardmill.spec.columns import FIRST_ID
from shardmill.stats.summary import Summaries, Summary


def normalization(
    statistics: Summaries, manifest: Manifest, columns: str | Sequence[str], **options: Any
) -> Any:
    """Make a `Normalization` layer for one column, or for the last axis of a vector or stacked columns.

    It goes by the values that readers give, so it leaves alone those that `standardize` has scaled. A
    constant column is only shifted, where Keras would multiply any other value by ten million.
    """
    import keras

    asked, vectors = [columns] if isinstance(columns, str) else columns, manifest.vectors
    names = [name for one in asked for name in vectors.get(one, [one])]
    summaries = [_summary(statistics, name, "Normalization", text=False) for name in names]
    scaled = set(manifest.roles.standardize)
    means = [0 if name in scaled else one.mean for name, one in zip(names, summaries, strict=True)]
    stds = [1 if name in scaled else one.std or 1 for name, one in zip(names, summaries, strict=True)]
    variances = [std * std for std in stds]
    if isinstance(columns, str) and columns not in vectors:
        return keras.layers.Normalization(axis=None, mean=means[0], variance=variances[0], **options)
    return keras.layers.Normalization(axis=-1, mean=means, variance=variances, **options)


def string_lookup(statistics: Summaries, column: str, **options: Any) -> Any:
    """Make a `StringLookup` layer, commonest value first. It warns if the vocabulary is cut short."""
    import keras

    summary = _summary(statistics, column, "StringLookup", text=True)
    # Keras says which tokens it keeps for itself, and so how many of `max_tokens` are left.
    reserved = keras.layers.StringLookup(**options | {"name": None}).get_vocabulary()
    counts = summary.commonest
    ranked = sorted(counts, key=lambda value: (counts[value], value), reverse=True)
    values = [value for value in ranked if value not in reserved]
    # Keras drops a value's trailing NULs. It would take one for another, or save a model that cannot load.
    usable = [value for value in values if not str(value).endswith("\0")]
    vocabulary = usable[: options["max_tokens"] - len(reserved)] if options.get("max_tokens") else usable
    if not vocabulary:
        raise UsageError(f'No value of column "{column}" is common enough to list. Try keras.layers.Hashing.')
    if summary.commonest_error or len(vocabulary) < len(values):
        share = sum(summary.commonest[value] for value in vocabulary) / summary.values
        warn(
            f'The vocabulary of "{column}" is cut short: it has {len(vocabulary):,} of '
            f"{'about ' if summary.distinct_error else ''}{summary.distinct:,} values, which cover at least "
            f"{share * 1000 // 1 / 10}% of the cells. The others are out of vocabulary."
            + (" Keras cannot hold a value that ends in a NUL character." if usable != values else "")
        )
    return keras.layers.StringLookup(vocabulary=vocabulary, **options)


def vocabulary_lookup(vocabulary: Sequence[Any], column: str, **options: Any) -> Any:
    """Make a `StringLookup` layer that gives a stored vocabulary's ids. An integer's text is its digits."""
    import keras

    if (options.get("mask_token", ""), options.get("num_oov_indices", 1)) != ("", 1):
        raise UsageError(f'Another mask_token or num_oov_indices would change the ids of "{column}".')
    values = [str(value) for value in vocabulary[FIRST_ID : options.get("max_tokens")]]
    if not values:
        raise UsageError(f'The vocabulary of "{column}" has no values to build a StringLookup layer from.')
    if any(value.endswith("\0") for value in values):
        raise UsageError(
            f'A value of "{column}" ends in a NUL character, which Keras drops. Use parse_records.'
        )
    unknown, taken = "[UNK]", set(values)
    while unknown in taken:
        unknown = f"[{unknown}]"
    return keras.layers.StringLookup(vocabulary=values, **{"mask_token": "", "oov_token": unknown} | options)


def _summary(statistics: Summaries, name: str, layer: str, *, text: bool) -> Summary:
    try:
        summary = statistics[name]
    except KeyError as error:
        raise UsageError(error.args[0]) from None
    if summary.values == summary.not_finite:
        raise UsageError(f'Column "{name}" has no values in these rows to build a {layer} layer from.')
    if element_of(summary.type).is_text != text:
        raise UsageError(f'Column "{name}" is {summary.type}; {layer} needs {"text" if text else "numbers"}.')
    return summary
