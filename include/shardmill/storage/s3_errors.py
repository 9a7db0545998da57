"""Which failures of S3 are tried again, and how the others are told."""

from collections.abc import Iterator
from contextlib import contextmanager
from errno import EACCES
from http import HTTPStatus

from botocore import exceptions
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from shardmill.errors import StorageError
from shardmill.storage.http import AlteredDownload, ConnectionFailed
from shardmill.storage.retries import WHEN_THROTTLED, Contended, GaveUp

_LOG_IN = "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or check the Airflow connection."
_RIGHTS = (
    "Check the keys. Sources need s3:ListBucket and s3:GetObject, and a dataset also needs s3:PutObject, "
    "s3:DeleteObject and s3:AbortMultipartUpload."
)
_EXPIRED_OR_ELSEWHERE = "Renew keys that have expired, or set AWS_DEFAULT_REGION to the server's region."
_ADVICE_BY_CODE = dict.fromkeys(
    ("400", "ExpiredToken", "InvalidToken", "AuthorizationHeaderMalformed"), _EXPIRED_OR_ELSEWHERE
)
"""The refusal of a HEAD has no body, so its code is only its status."""
_ADVICE = {
    403: _RIGHTS,
    404: "Check the bucket's name, and AWS_ENDPOINT_URL.",
    503: "The bucket takes no more requests. Run fewer workers at once.",
}
_CUT = (
    ConnectionError,
    ResponseParserError,  # a reply that ended early
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)
_DAMAGED_ON_THE_WAY = (
    "BadDigest",
    "InvalidDigest",
    "XAmzContentChecksumMismatch",
    "XAmzContentSHA256Mismatch",
)


class Damaged(Exception):
    """The bytes that arrived do not have the object's checksum."""


def status_of(error: Exception) -> int:
    """Give the HTTP status of a refusal, or 0 for another failure."""
    return error.response["ResponseMetadata"]["HTTPStatusCode"] if isinstance(error, ClientError) else 0


def code_of(error: Exception) -> str:
    """Give S3's name for a refusal, such as `NoSuchKey`."""
    return error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else ""


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Go on after the block if S3 answers with one of these."""
    try:
        yield
    except ClientError as error:
        if status_of(error) not in statuses:
            raise


def share_of_patience(error: Exception) -> float:
    """Say for how long trying again could help, as a multiple of the patience. 0 if it cannot."""
    if status := status_of(error):
        if status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
            return WHEN_THROTTLED
        # 409 says that another conditional write was under way, and not which of the two has won.
        passes = status in (408, 409) or (status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED)
        return passes or code_of(error) in ("RequestTimeout", "NoSuchUpload", *_DAMAGED_ON_THE_WAY)
    return isinstance(error, (*_CUT, Contended, Damaged)) and not _is_untrusted(error)


@contextmanager
def explained(verb: str, uri: str) -> Iterator[None]:
    """Turn the client's errors into a `StorageError` that says what to do."""
    try:
        yield
    except GaveUp as error:
        raise StorageError(f"Cannot {verb} {uri}, even after retries: {_reason(error.cause)}") from None
    except (BotoCoreError, ClientError, AlteredDownload) as error:
        denial = PermissionError(EACCES, "Forbidden", uri) if status_of(error) == 403 else None
        raise StorageError(f"Cannot {verb} {uri}: {_reason(error)}") from denial


def _is_untrusted(error: Exception) -> bool:
    return isinstance(error, exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error)


def _reason(error: Exception) -> str:
    """Word a failure. One about credentials is only named, since it may quote a program's output."""
    if isinstance(error, ClientError):
        status, message = status_of(error), (error.response.get("Error", {}).get("Message") or "").rstrip(".")
        advice = _ADVICE_BY_CODE.get(code_of(error)) or _ADVICE.get(status, "")
        return f"S3 answered {status}{f' ({message})' if message else ''}. {advice}".strip()
    if _is_untrusted(error):
        return "the server's certificate is not trusted. Name its authority's in AWS_CA_BUNDLE."
    if isinstance(error, _CUT):
        cause = error if isinstance(error, ConnectionFailed) else type(error).__name__
        return f"the connection failed ({cause}). Check AWS_ENDPOINT_URL, or the Airflow connection's."
    if isinstance(error, exceptions.ParamValidationError):
        return "that is not the name of a bucket and an object."
    if isinstance(error, BotoCoreError):
        return f"there are no usable AWS credentials ({type(error).__name__}). {_LOG_IN}"
    if isinstance(error, Damaged):
        return "the bytes that arrived do not match their checksum."
    if isinstance(error, AlteredDownload):
        return "another range of it arrived. A proxy may be dropping or changing the Range header."
    return "other writers keep changing it."
