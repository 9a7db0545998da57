"""Reads the specs that older formats recorded: that time's defaults, and the layout of their digest."""

from collections.abc import Mapping
from typing import Any

import pydantic

from shardmill.spec.columns import for_stored_values
from shardmill.spec.effects import Effect, settings_with
from shardmill.spec.spec import Spec

_OUTPUT = {
    "layout": "rows",
    "compression": "none",
    "shard_size": 128 * 2**20,
    "shuffle": True,
    "seed": 0,
    "block_rows": 256,
}

# How format 2 laid out the digest `Source.settings`. These never change: later settings follow by name.
_DIGESTED_BY_PLACE = ("rename", "select", "drop", "path_columns", "vectors", "sample", "derive")
_DIGESTED_BY_NAME = ("where", "unique", "downsample", "lineage", "zip_members")
_RECORDED_APART = ("columns", "splits", "split_by")


def resolved_from_spec() -> Any:
    """Declare the field `resolved`. Where it is absent, the spec and the defaults of that time give it."""
    return pydantic.Field(default_factory=lambda fields: _resolved(fields["spec"]))


def _resolved(spec: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "output": _OUTPUT | spec.get("output", {}),
        "fold_history": spec.get("fold_history", False),
        "path_columns": spec.get("path_columns", []),
        "finds_partitions": False,
    }


def digested_settings(spec: Mapping[str, Any]) -> list[Any]:
    """List the settings of a recorded spec that affect values, so that stored digests of them still match."""
    known = (*_DIGESTED_BY_PLACE, *_DIGESTED_BY_NAME, *_RECORDED_APART)
    later = sorted(key for key in settings_with(Spec, Effect.VALUES) if key not in known)
    rules = for_stored_values(spec.get("columns", {}))
    return [
        *(spec.get(key) for key in _DIGESTED_BY_PLACE),
        spec.get("csv", {}).get("names"),
        spec.get("output", {}).get("seed"),
        *((key, spec[key]) for key in (*_DIGESTED_BY_NAME, *later) if key in spec),
        *((name, rule) for name, rule in rules.items() if rule),
    ]
