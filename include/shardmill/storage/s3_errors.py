"""Which failures of S3 are tried again, and how the others are told."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from botocore import exceptions
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from shardmill.storage.buckets import FEWER_WORKERS, WHEN_THROTTLED, Failure
from shardmill.storage.http import cause_of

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
_ADVICE = {403: _RIGHTS, 404: "Check the bucket's name, and AWS_ENDPOINT_URL.", 503: FEWER_WORKERS}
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


def status_of(error: ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


def code_of(error: ClientError) -> str:
    """Give S3's name for a refusal, such as `NoSuchKey`."""
    return str(error.response.get("Error", {}).get("Code", ""))


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Go on after the block if S3 answers with one of these."""
    try:
        yield
    except ClientError as error:
        if status_of(error) not in statuses:
            raise


def failure_of(error: Exception) -> Failure | None:
    """Word a failure. One about credentials is only named, since it may quote a program's output."""
    if isinstance(error, ClientError):
        return _refusal(error)
    if isinstance(error, exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return Failure("the server's certificate is not trusted. Name its authority's in AWS_CA_BUNDLE.", 0)
    if isinstance(error, _CUT):
        advice = "Check AWS_ENDPOINT_URL, or the Airflow connection's."
        return Failure(f"the connection failed ({cause_of(error)}). {advice}")
    if isinstance(error, exceptions.ParamValidationError):
        return Failure("that is not the name of a bucket and an object.", 0)
    if isinstance(error, BotoCoreError):
        return Failure(f"there are no usable AWS credentials ({type(error).__name__}). {_LOG_IN}", 0)
    return None


def _refusal(error: ClientError) -> Failure:
    status, message = status_of(error), (error.response.get("Error", {}).get("Message") or "").rstrip(".")
    advice = _ADVICE_BY_CODE.get(code_of(error)) or _ADVICE.get(status, "")
    reason = f"S3 answered {status}{f' ({message})' if message else ''}. {advice}".strip()
    if status in (429, 503):
        return Failure(reason, WHEN_THROTTLED)
    # 409 says that another conditional write was under way, and not which of the two has won.
    passes = status in (408, 409) or (status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED)
    passes = passes or code_of(error) in ("RequestTimeout", "NoSuchUpload", *_DAMAGED_ON_THE_WAY)
    return Failure(reason, passes, is_denial=status == 403)
