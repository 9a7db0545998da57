"""Packed blocks: the `blocks` layout with `compression: packed`. See docs/internals/shard-format.md."""
