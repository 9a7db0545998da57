"""The Airflow plugin. Every Airflow process imports this, so it leaves the page itself to the API server."""

from functools import cached_property
from typing import Any
from urllib.parse import quote

from airflow.sdk.plugins_manager import AirflowPlugin

from shardmill.airflow import run_notes
from shardmill.airflow.links import PREFIX, VIEW, page_path


def _icon(colour: str) -> str:
    return "data:image/svg+xml," + quote(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="{colour}" '
        'stroke-width="2"><rect x="3" y="4" width="18" height="16" rx="2"/>'
        '<path d="M3 9.5h18M3 15h18M9 4v16"/></svg>'
    )


class ShardmillPlugin(AirflowPlugin):
    """Adds the Datasets page to Airflow's UI, and notes to runs. Installing shardmill registers it."""

    name = "shardmill"
    listeners = [run_notes]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Datasets",
            "href": f"{page_path()}/",
            "url_route": VIEW,
            "destination": "nav",
            "nav_top_level": True,
            "icon": _icon("#7389a6"),
            "icon_dark_mode": _icon("#c7cfd8"),
        }
    ]

    @cached_property
    def fastapi_apps(self) -> list[Any]:  # type: ignore[override]
        """Give the page's app. The API server asks as it starts, so no visitor waits for these imports."""
        from shardmill.web.routes import app

        return [{"name": "shardmill", "app": app, "url_prefix": PREFIX}]

    @cached_property
    def fastapi_root_middlewares(self) -> list[Any]:  # type: ignore[override]
        from shardmill.web.undo_access import UndoAccess

        return [{"name": "shardmill", "middleware": UndoAccess}]
