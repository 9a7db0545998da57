"""Which failures of Cloud Storage are tried again, and for how long."""

import json
import os

import requests
import urllib3
from google.api_core.exceptions import BadRequest, GoogleAPICallError
from google.auth.exceptions import DefaultCredentialsError, RefreshError, TransportError
from google.cloud.storage.exceptions import DataCorruption

from shardmill.storage.retries import WHEN_THROTTLED, Contended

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
