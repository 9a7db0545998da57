"""How failures of Cloud Storage are told.

The client's own messages are never passed on: they hold URLs, and an upload's URL is a credential.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EACCES
from typing import Any

import requests
from google.api_core.exceptions import Forbidden, GoogleAPICallError
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage.exceptions import DataCorruption

from shardmill.errors import StorageError
from shardmill.storage.http import AlteredDownload, ConnectionFailed
from shardmill.storage.retries import Contended, GaveUp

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
        return "it arrived unpacked or whole. A proxy may be dropping the Accept-Encoding or Range header."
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
