"""The arguments that several calls take, and the checks that the command line's parser makes of them."""

import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from shardmill.errors import UsageError
from shardmill.spec.values import Size

Location = str | Path
"""A local path, or a `gs://` or `s3://` URI."""


def source_names(source: Location | Iterable[Location]) -> tuple[str, ...]:
    """Turn one source or several into a tuple of texts.

    An empty list raises. It is usually a search that found nothing, and must not mean the spec's sources.
    """
    sources = [source] if isinstance(source, str | os.PathLike) else source
    try:
        names = tuple(map(os.fsdecode, sources))
    except TypeError:
        raise UsageError(f"source is a path, a URI, a glob or a list of them, not {source!r:.80}.") from None
    if not names:
        raise UsageError("The list of sources is empty.")
    return names


def size_in_bytes(size: int | str) -> int:
    """Read a size that is given as a number of bytes, or as a text with a unit."""
    try:
        return int(TypeAdapter(Size).validate_python(size))
    except ValidationError:
        raise UsageError(f"{size} is not a size such as 4096, 64KiB or 8MB.") from None
