"""Proving bytes that are read in any order against a checksum other than a whole file's CRC32C.

A CRC is linear, and so is a CRC of parts' CRCs. So each run of bytes has a *share* in the checksum, which
follows from those bytes and their offset alone. The shares of runs that tile the file XOR to its checksum.
"""

from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

Algorithm = Literal["crc32", "crc32c", "crc64nvme"]
_SHARE_BITS = 2**63 - 1
"""Shares are kept in arrays of int64, so one bit of a CRC64 goes unchecked."""
_PART_CRC_BYTES = 4  # S3 has no composite CRC64


class OtherChecksum(NamedTuple):
    """The CRC that S3 has of another program's upload."""

    algorithm: Algorithm
    value: int
    parts: tuple[tuple[int, int], ...]
    """The sizes of the parts that it was taken of, each with how many in a row have that size."""
    is_composite: bool = False
    """Whether it is the CRC of the parts' CRCs. Otherwise the whole file is the one part."""

    def share(self, start: int, data: bytes | memoryview) -> int:
        """Give the share of the bytes at this offset."""
        crc, combine = _functions(self.algorithm)
        ends, rest, share = _ends(self.parts), memoryview(data), 0
        while rest:
            part = bisect_right(ends, start)
            piece, rest = rest[: ends[part] - start], rest[ends[part] - start :]
            start += len(piece)
            found = combine(crc(piece), 0, ends[part] - start)
            if self.is_composite:
                found = crc(found.to_bytes(_PART_CRC_BYTES)) ^ crc(bytes(_PART_CRC_BYTES))
                found = combine(found, 0, _PART_CRC_BYTES * (len(ends) - 1 - part))
            share ^= found
        return share & _SHARE_BITS

    def is_met_by(self, shares: int) -> bool:
        """Tell whether this is the XOR of the shares of all the file's bytes."""
        if self.is_composite:  # a CRC of zeros is not 0, and is in no share
            crc, _ = _functions(self.algorithm)
            shares ^= crc(bytes(_PART_CRC_BYTES * len(_ends(self.parts))))
        return shares == self.value & _SHARE_BITS


def _functions(algorithm: Algorithm) -> tuple[Callable[..., int], Callable[[int, int, int], int]]:
    """Give a CRC, and the function that joins two of its values, given the size of the second's bytes."""
    from awscrt import checksums  # it is in the s3 extra

    return getattr(checksums, algorithm), getattr(checksums, f"combine_{algorithm}")


@lru_cache(maxsize=16)
def _ends(parts: tuple[tuple[int, int], ...]) -> list[int]:
    return list(accumulate(size for size, count in parts for _ in range(count)))
