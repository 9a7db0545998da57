"""What manifests of formats 1 and 2 leave unsaid."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

_OUTPUT = {
    "layout": "rows",
    "compression": "none",
    "shard_size": 128 * 2**20,
    "shuffle": True,
    "seed": 0,
    "block_rows": 256,
}


def resolved_from_spec() -> Any:
    """Declare the field `resolved`. Where it is absent, the spec and the defaults of that time give it."""
    return Field(default_factory=lambda fields: _resolved(fields["spec"]))


def _resolved(spec: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "output": _OUTPUT | spec.get("output", {}),
        "fold_history": spec.get("fold_history", False),
        "path_columns": spec.get("path_columns", []),
        "finds_partitions": False,
    }
