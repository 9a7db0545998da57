"""Airflow's simple auth manager knows only roles. This one keeps one DAG from one user, as others can."""

from airflow.api_fastapi.auth.managers.models.resource_details import AccessView
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class AnnMayNotSeeTrips(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **request):
        if user.get_name() == "ann" and details and details.id == "shardmill_trips":
            return False
        return super().is_authorized_dag(user=user, details=details, **request)

    def is_authorized_view(self, *, access_view, user, **request):
        """Like FAB's Viewer and User, she may not list plugins either."""
        if user.get_name() == "ann" and access_view == AccessView.PLUGINS:
            return False
        return super().is_authorized_view(access_view=access_view, user=user, **request)
