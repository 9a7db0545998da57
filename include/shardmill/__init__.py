"""Turn uploads of any size into versioned, proven TFRecord datasets, and read them for training.

    data = shardmill.convert("trips.csv", to="datasets/trips")
    for features, label in data.batches(label="fare"):
        ...

These are public, and later releases keep them working:

- the names in this module's `__all__`, with their methods and attributes that have no leading underscore;
- the exceptions and the warning in `shardmill.errors`;
- the names in `shardmill.airflow.__all__`, and `shardmill.web.plugin.ShardmillPlugin`.

Every other module and name is private, and can change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from shardmill import errors

if TYPE_CHECKING:
    from shardmill.api.conversion import approve, convert
    from shardmill.api.exporting import export
    from shardmill.api.history import remove, rollback, tag, untag, versions
    from shardmill.api.maintenance import compact, gc, repair, verify
    from shardmill.api.results import ExportResult, GcResult, Repair, VersionInfo
    from shardmill.read.dataset import Dataset
    from shardmill.read.loading import load, wait_for_version

__all__ = [
    "Dataset",
    "ExportResult",
    "GcResult",
    "Repair",
    "VersionInfo",
    "__version__",
    "approve",
    "compact",
    "convert",
    "errors",
    "export",
    "gc",
    "load",
    "remove",
    "repair",
    "rollback",
    "tag",
    "untag",
    "verify",
    "versions",
    "wait_for_version",
]
__version__ = "0.3.0"

# Every worker, DAG file and command imports this module, so a name's own module is imported on first use.
_EXPORTS = {
    "shardmill.api.conversion": ("approve", "convert"),
    "shardmill.api.exporting": ("export",),
    "shardmill.api.history": ("remove", "rollback", "tag", "untag", "versions"),
    "shardmill.api.maintenance": ("compact", "gc", "repair", "verify"),
    "shardmill.api.results": ("ExportResult", "GcResult", "Repair", "VersionInfo"),
    "shardmill.read.dataset": ("Dataset",),
    "shardmill.read.loading": ("load", "wait_for_version"),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelled name

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
