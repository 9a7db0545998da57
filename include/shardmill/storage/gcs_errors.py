"""Which failures of Cloud Storage are tried again, and how the others are told.

The client's own messages are never passed on: they hold URLs, and an upload's URL is a credential.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EACCES
from typing import Any

import requests
import urllib3
from google.api_core.exceptions import BadRequest, Forbidden, GoogleAPICallError
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, RefreshError, TransportError
from google.cloud.storage.exceptions import DataCorruption

from shardmill.errors import StorageError
from shardmill.storage.http import AlteredDownload, ConnectionFailed
from shardmill.storage.retries import WHEN_THROTTLED, Contended, GaveUp

_LOG_IN = "Run `gcloud auth application-default login`, or check the service account or Airflow connection."
_ROLES = "Sources need roles/storage.objectViewer, and a dataset needs roles/storage.objectUser."
_FEWER = "The bucket takes no more requests. Run fewer workers at once."
_ADVICE = {401: _LOG_IN, 403: _ROLES, 404: "Check the bucket's name.", 429: _FEWER}
_ADVICE_BY_WORDS = {
    "requester pays": "Name the project that pays in GOOGLE_CLOUD_QUOTA_PROJECT, and grant "
    "roles/serviceusage.serviceUsageConsumer on it.",
    "retention": "A dataset needs a bucket with no retention policy.",
}
"""For refusals that no role on the bucket would end."""
_CUT = (
    ConnectionError,
    TransportError,
    json.JSONDecodeError,  # a reply that ended early
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.JSONDecodeError,
    urllib3.exceptions.HTTPError,
)
_FOR_A_NEW_POD = 1 / 6
"""Of the usual patience. On GKE a pod has no identity in its first seconds."""


def share_of_patience(error: Exception) -> float:
    """Say for how long trying again could help, as a multiple of the patience. 0 if it cannot."""
    if isinstance(error, BadRequest):  # the bytes were damaged on the way up
        return "crc32c" in str(error).lower()
    if isinstance(error, GoogleAPICallError):
        if error.code in (429, 503):
            return WHEN_THROTTLED
        return error.code in (408, 410) or (error.code or 0) >= 500  # 410 is a dropped upload session
    if isinstance(error, RefreshError):  # a token that was refused stays refused
        return bool(error.retryable) or isinstance(error.__cause__, _CUT)
    if isinstance(error, DefaultCredentialsError):
        in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        return _FOR_A_NEW_POD if in_a_pod and "GOOGLE_APPLICATION_CREDENTIALS" not in os.environ else 0
    return isinstance(error, (*_CUT, DataCorruption, Contended))


@contextmanager
def explained(verb: str, uri: str) -> Iterator[None]:
    """Turn the client's errors into a `StorageError` that says what to do."""
    try:
        yield
    except GaveUp as error:
        raise StorageError(f"Cannot {verb} {uri}, even after retries: {_reason(error.cause)}") from None
    except (GoogleAPICallError, GoogleAuthError, requests.RequestException, AlteredDownload) as error:
        denial = PermissionError(EACCES, "Forbidden", uri) if isinstance(error, Forbidden) else None
        raise StorageError(f"Cannot {verb} {uri}: {_reason(error)}") from denial


def _reason(error: Any) -> str:
    if isinstance(error, GoogleAPICallError):
        told = f"Cloud Storage answered {int(error.code or 0)}{_service_message(error.response)}."
        particular = (advice for words, advice in _ADVICE_BY_WORDS.items() if words in told.lower())
        return f"{told} {next(particular, _ADVICE.get(error.code, ''))}".strip()
    if isinstance(error, GoogleAuthError):
        return f"there are no usable Google credentials ({type(error).__name__}). {_LOG_IN}"
    if isinstance(error, DataCorruption):
        return "the bytes that arrived do not match their checksum."
    if isinstance(error, AlteredDownload):
        return "it arrived unpacked or as another range. A proxy may be dropping Accept-Encoding or Range."
    if isinstance(error, Contended):
        return "other writers keep changing it."
    cause = error if isinstance(error, ConnectionFailed) else type(error).__name__
    return f"the connection failed ({cause})."


def _service_message(response: Any) -> str:
    """Quote the service's own message, which names the account and the permission that it lacks."""
    try:
        return f" ({json.loads(response.content)['error']['message'].rstrip('.')})"
    except (ValueError, KeyError, TypeError):
        return ""


def refuse_empty_reply(response: requests.Response, **_options: Any) -> None:
    """Raise, as a response hook, if a listing or a description was cut off before its first byte."""
    if response.status_code == 200 and response.request.method == "GET" and not response.content:
        raise requests.ConnectionError("The reply is empty.")
