"""Opening S3. boto3 is optional and slow to import, so it is loaded on first use."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from shardmill.errors import UsageError
from shardmill.storage.identity import lazy_client

if TYPE_CHECKING:
    from shardmill.storage.s3_objects import S3Store

_VARIABLES = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_DEFAULT_REGION",
    "AWS_CA_BUNDLE",
    "AWS_PROFILE",
    "AWS_SECRET_ACCESS_KEY",
)


def open_store() -> "S3Store":
    try:
        import awscrt  # noqa: F401 (a build would miss it only when it first meets a checksum)

        from shardmill.storage.s3_client import Client
        from shardmill.storage.s3_objects import S3Store
    except ModuleNotFoundError as error:
        if error.name not in ("awscrt", "boto3", "botocore"):
            raise
        advice = 'Install shardmill with its s3 extra: pip install "shardmill[s3]"'
        raise UsageError(f"An s3:// location needs {error.name}. {advice}") from None
    return S3Store(lazy_client("s3", Client, _VARIABLES))


def environment(locations: Iterable[str], *, with_keys: bool) -> dict[str, str]:
    """Give the variables with which a worker reaches S3 as this process does, if a location is there."""
    uri = next((uri for uri in locations if uri.startswith("s3://")), None)
    return open_store().environment(uri, with_keys) if uri else {}
