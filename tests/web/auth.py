"""Airflow's simple auth manager knows only roles. This one keeps one DAG from one user, as others can."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class AnnMayNotSeeTrips(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **request):
        if user.get_name() == "ann" and details and details.id == "shardmill_trips":
            return False
        return super().is_authorized_dag(user=user, details=details, **request)
