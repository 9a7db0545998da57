"""What Airflow learns of shardmill as a provider. Airflow asks while it starts, so this cannot import it."""

from typing import Any

from shardmill import __version__


def get_provider_info() -> dict[str, Any]:
    """Describe the provider. The page comes from the entry point `airflow.plugins`."""
    specs_folder = {
        "description": "The folder of dataset specs. A relative path starts above, or in, the DAGs' bundle.",
        "version_added": "0.1.0",
        "type": "string",
        "example": "/opt/airflow/include/datasets",
        "default": "include/datasets",
    }
    return {
        "package-name": "shardmill",
        "name": "shardmill",
        "description": "Turns uploads of any size into versioned, proven TFRecord datasets.",
        "versions": [__version__],
        "extra-links": ["shardmill.airflow.links.DatasetPageLink"],
        "config": {
            "shardmill": {"description": "Settings of shardmill.", "options": {"specs_folder": specs_folder}}
        },
    }
