"""Logging in to each scheme's buckets with an Airflow connection."""

from contextlib import AbstractContextManager
from typing import Any

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from shardmill.errors import SpecError
from shardmill.extras import naming_missing_extra
from shardmill.spec.spec import Spec
from shardmill.storage.identity import Login, use_identity

Connections = dict[str, str]
"""The id of a connection for each scheme, as `Spec.connections` gives them."""


def connected(connections: Connections) -> AbstractContextManager[None]:
    """Reach buckets through these connections. Each is looked up on first use, so a disk needs none."""
    logins = {"gs": _google_client, "s3": _aws_login}
    return use_identity(lambda scheme: logins[scheme](connections[scheme]))


def _google_client(connection: str) -> Any:
    """Make a Cloud Storage client. The hook's own methods cannot pin a generation."""
    with naming_missing_extra():
        from airflow.providers.google.cloud.hooks.gcs import GCSHook

    try:
        return GCSHook(gcp_conn_id=connection).get_conn()
    except AirflowNotFoundException:
        raise _no_connection(connection, "Google Cloud", "google_connection") from None


def _aws_login(connection: str) -> Login | None:
    """Read a connection as Amazon's provider does. Only the default one may be absent."""
    try:
        BaseHook.get_connection(connection)
    except AirflowNotFoundException:
        if connection == Spec().aws_connection:
            return None
        raise _no_connection(connection, "Amazon Web Services", "aws_connection") from None
    try:
        from airflow.providers.amazon.aws.hooks.base_aws import AwsBaseHook
    except ModuleNotFoundError:
        advice = "pip install apache-airflow-providers-amazon"
        raise SpecError(f"The connection {connection!r} needs Amazon's provider: {advice}") from None
    hook = AwsBaseHook(aws_conn_id=connection, client_type="s3")
    found = hook.conn_config
    return Login(
        hook.get_session(hook.region_name),
        endpoint_url=found.get_service_endpoint_url("s3"),
        verify=hook.verify,
        config=hook.config,
        has_own_keys=bool(found.aws_access_key_id or found.role_arn or found.profile_name),
    )


def _no_connection(connection: str, kind: str, setting: str) -> SpecError:
    return SpecError(
        f"Airflow has no connection {connection!r}. Add one of type {kind} (left empty, it uses "
        f"the machine's own identity), or name another in the spec's {setting}."
    )
