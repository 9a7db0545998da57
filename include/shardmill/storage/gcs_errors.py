"""Which failures of Cloud Storage are tried again, and how the others are told.

The client's own messages are never passed on: they hold URLs, and an upload's URL is a credential.
"""

import json
import os
from typing import Any

import requests
import urllib3
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, RefreshError, TransportError

from shardmill.storage.buckets import FEWER_WORKERS, WHEN_THROTTLED, Failure
from shardmill.storage.http import cause_of

_LOG_IN = "Run `gcloud auth application-default login`, or check the service account or Airflow connection."
_ROLES = "Sources need roles/storage.objectViewer, and a dataset needs roles/storage.objectUser."
_ADVICE = {401: _LOG_IN, 403: _ROLES, 404: "Check the bucket's name.", 429: FEWER_WORKERS}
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


def failure_of(error: Exception) -> Failure | None:
    if isinstance(error, GoogleAPICallError):
        return _refusal(error, int(error.code or 0))
    if isinstance(error, GoogleAuthError):
        reason = f"there are no usable Google credentials ({type(error).__name__}). {_LOG_IN}"
        return Failure(reason, _patience_for_credentials(error))
    if isinstance(error, (*_CUT, requests.RequestException)):
        return Failure(f"the connection failed ({cause_of(error)}).", isinstance(error, _CUT))
    return None


def _refusal(error: Any, status: int) -> Failure:
    told = f"Cloud Storage answered {status}{_service_message(error.response)}."
    particular = (advice for words, advice in _ADVICE_BY_WORDS.items() if words in told.lower())
    reason = f"{told} {next(particular, _ADVICE.get(status, ''))}".strip()
    if status in (429, 503):
        return Failure(reason, WHEN_THROTTLED)
    was_damaged = status == 400 and "crc32c" in str(error).lower()
    passes = was_damaged or status in (408, 410) or status >= 500  # 410 is a dropped upload session
    return Failure(reason, passes, is_denial=status == 403)


def _patience_for_credentials(error: Exception) -> float:
    if isinstance(error, RefreshError):  # a token that was refused stays refused
        return bool(error.retryable) or isinstance(error.__cause__, _CUT)
    if isinstance(error, DefaultCredentialsError):
        in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        return _FOR_A_NEW_POD if in_a_pod and "GOOGLE_APPLICATION_CREDENTIALS" not in os.environ else 0
    return isinstance(error, _CUT)


def _service_message(response: Any) -> str:
    """Quote the service's own message, which names the account and the permission that it lacks."""
    try:
        return f" ({json.loads(response.content)['error']['message'].rstrip('.')})"
    except (ValueError, KeyError, TypeError):
        return ""
