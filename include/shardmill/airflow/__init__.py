"""What DAG files need: shardmill's DAGs, and the Asset that announces each new version.

The names in `__all__` are public. All else in this package is private. Nothing heavy is imported until a
task runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from shardmill.extras import naming_missing_extra

if TYPE_CHECKING:
    from shardmill.airflow.assets import Announcement, dataset_asset
    from shardmill.airflow.convert import convert_dag
    from shardmill.airflow.datasets import dataset_dags
    from shardmill.airflow.doctor import doctor_dag
    from shardmill.airflow.maintenance import maintenance_dag
    from shardmill.maintenance.problems import Problem

with naming_missing_extra():
    import_module("airflow.sdk")

__all__ = [
    "Announcement",
    "Problem",
    "convert_dag",
    "dataset_asset",
    "dataset_dags",
    "doctor_dag",
    "maintenance_dag",
]

# Every Airflow process imports this package for the plugin, so a name's own module is imported on first use.
_EXPORTS = {
    "shardmill.airflow.assets": ("Announcement", "dataset_asset"),
    "shardmill.airflow.convert": ("convert_dag",),
    "shardmill.airflow.datasets": ("dataset_dags",),
    "shardmill.airflow.doctor": ("doctor_dag",),
    "shardmill.airflow.maintenance": ("maintenance_dag",),
    "shardmill.maintenance.problems": ("Problem",),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelled name

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
