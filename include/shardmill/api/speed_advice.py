"""What to change in a dataset that training will read slowly. docs/benchmarks.md has the figures."""

from collections.abc import Iterator

from shardmill.documents.columns import NUMBER_TYPES
from shardmill.documents.manifest import Manifest

_MANY_FEATURES = 10
"""With this many columns or more, training waits for their features to be parsed one by one."""
_MANY_NUMBERS, _MANY_TEXTS = 30, 5
"""From this many, a framework's cost for each tensor or each string outweighs what blocks gain."""


def speed_advice(manifest: Manifest) -> Iterator[str]:
    """Give each change, as a clause."""
    packed = {member for members in manifest.vectors.values() for member in members}
    loose = [column for column in manifest.columns if column.name not in packed]
    numbers = sum(column.type in NUMBER_TYPES for column in loose)
    texts = sum(column.bound and column.type == "string" for column in loose)
    if manifest.layout != "blocks" and len(manifest.columns) >= _MANY_FEATURES:
        yield "set output.layout: blocks"
    if numbers >= _MANY_NUMBERS:
        yield f"group its {numbers:,} number columns in vectors"
    if texts >= _MANY_TEXTS:
        yield f"give those of its {texts:,} text columns that hold ids or categories a hash or a vocabulary"
