"""CSV uploads of any size to versioned, proven TFRecord datasets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardmill.training.dataset import Dataset, load, wait_for_version

__all__ = ["Dataset", "__version__", "load", "wait_for_version"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Every worker, DAG file and command imports this module, and most never read a dataset.
    if name in __all__:
        return getattr(import_module("shardmill.training.dataset"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
