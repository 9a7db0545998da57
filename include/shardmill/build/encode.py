"""Plan the second pass, which writes the shards of a build whose first pass stored only keys and counts."""

from shardmill.catalog.builds import ENCODED, Build
from shardmill.rounds.parts import parts_of, store_parts
from shardmill.transforms.vocabulary.stages import with_new_ids


def plan_encode(build: Build) -> None:
    """Plan the round that converts the sources without their duplicates, and with the grown vocabularies."""
    counted = build.counted_settlement()
    settlement = counted.but(recipe=with_new_ids(build, counted.recipe).but(counting=False))
    parts = parts_of(build, settlement)
    store_parts(build, "encode", parts)
    reports = tuple(part.digest() for part in parts)
    build.folder.put(build.path(ENCODED), settlement.but(reports=reports, duplicates={}, results={}))
