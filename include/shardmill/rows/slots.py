"""The hash table of a vocabulary: an array of slots with linear probing, a power of two long.

    a slot:  | the high 32 bits of a hash | 32 bits that say where the value is |      0 if it is free

A value starts probing at the low bits of its hash, and is found only if its bytes are equal too.
"""

from shardmill.kernels import Bytes, inline, load8, load64

PLACE = 2**32 - 1
"""The bits of a slot that say where the value is."""
AHEAD = 16
"""How many values ahead a slot is prefetched. What the slot points at is prefetched half as far ahead."""


def slots_for(values: int) -> int:
    """Choose a number of slots of which these values fill at most two thirds."""
    return 1 << (3 * values // 2).bit_length()


@inline
def same_hash(slot: int, hash_: int) -> bool:
    return (slot ^ hash_) & ~PLACE == 0


@inline
def same_bytes(one: Bytes, start: int, other: Bytes, other_start: int, size: int) -> bool:
    if size < 8:
        differences = 0
        for at in range(size):
            differences |= load8(one, start + at) ^ load8(other, other_start + at)
        return differences == 0
    for at in range(0, size - 8, 8):
        if load64(one, start + at) != load64(other, other_start + at):
            return False
    return load64(one, start + size - 8) == load64(other, other_start + size - 8)
