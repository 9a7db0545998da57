"""Finding the checksum of an S3 object in the headers that describe it."""

import base64
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import get_args

from shardmill.storage.checksums import Algorithm, OtherChecksum

OUR_CRC32C = "shardmill-crc32c"
"""The metadata key that holds the CRC32C on a server that keeps none, and has checked an MD5 instead."""


def etag_in(headers: Mapping[str, str]) -> str:
    return headers.get("etag", "").strip('"')


def crc32c_in(headers: Mapping[str, str]) -> int | None:
    """Find the CRC32C of a whole object."""
    stated = headers.get("x-amz-checksum-crc32c")
    if not (stated and _is_of_the_whole(stated, headers)):
        stated = headers.get(f"x-amz-meta-{OUR_CRC32C}")
    return _number(stated) if stated else None


def other_checksum_in(
    headers: Mapping[str, str], part_sizes: Callable[[], Sequence[int]]
) -> OtherChecksum | None:
    """Find any CRC of an object. A hash, such as the MD5 in an ETag, cannot be put together from ranges."""
    size = int(headers["content-length"])
    for algorithm in get_args(Algorithm):
        if stated := headers.get(f"x-amz-checksum-{algorithm}"):
            if _is_of_the_whole(stated, headers):
                return OtherChecksum(algorithm, _number(stated), ((size, 1),))
            value, _, count = stated.partition("-")
            sizes = part_sizes() if count else ()
            # MinIO gives a copy the checksum of the original's parts, although it has only one.
            if sizes and sum(sizes) == size and count == str(len(sizes)):
                parts = tuple((one, len(list(same))) for one, same in groupby(sizes))
                return OtherChecksum(algorithm, _number(value), parts, is_composite=True)
    return None


def _is_of_the_whole(stated: str, headers: Mapping[str, str]) -> bool:
    """Tell a checksum of the bytes from one of the parts' checksums. A hyphen marks a count of parts."""
    usual = "COMPOSITE" if "-" in etag_in(headers) else "FULL_OBJECT"
    return "-" not in stated and headers.get("x-amz-checksum-type", usual) == "FULL_OBJECT"


def _number(stated: str) -> int:
    return int.from_bytes(base64.b64decode(stated))
