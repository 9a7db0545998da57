"""boto3's client for S3, and downloads that take a tenth of its CPU time.

boto3 finds a bucket's address and signs each object's request. The request itself goes through `http.py`.
botocore's private parts are used only in `_sign` and `_host`, which every test that reads from S3 runs.
"""

import re
import time
from functools import lru_cache
from html import unescape
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

import boto3
from botocore import UNSIGNED
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.exceptions import ClientError, NoCredentialsError

from shardmill.errors import UsageError
from shardmill.storage.buckets import CONNECTIONS, longest_silence
from shardmill.storage.http import Host, Reply
from shardmill.storage.identity import Login

_SIGNED_FOR = 60
"""Seconds for which one signature serves all ranges of an object. S3 would take it for five minutes."""
_SIGNATURES_KEPT = 4096
_SMALL_BODY = 2**17
_LONGEST_PARTS_LIST = 2**22
_USUAL_ENDPOINT = re.compile(r"https://s3([.-][a-z0-9-]+)?\.amazonaws\.com")


class _Route(NamedTuple):
    """How boto3 reached a bucket, after any redirection to its region."""

    host: Host
    url: str
    """What comes before the slash and the key."""
    context: dict[str, Any]
    """What botocore signs by."""


class Client:
    """Reaches S3 as one identity, from one process. Nothing is tried twice here."""

    def __init__(self, login: Login | None) -> None:
        login, silence = login or Login(boto3.Session()), longest_silence()
        ours = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=silence,
            read_timeout=silence,
            max_pool_connections=CONNECTIONS,
            request_checksum_calculation="when_required",  # or it would add a CRC32 to our CRC32C
        )
        config = login.config.merge(ours) if login.config else ours
        if config.signature_version is not UNSIGNED and login.session.get_credentials() is None:
            raise NoCredentialsError  # now, since a client that is made without any never looks again
        try:
            self.api = login.session.client(
                "s3", endpoint_url=login.endpoint_url, verify=login.verify, config=config
            )
        except ValueError as error:
            raise UsageError(f"The settings of S3 cannot be used: {error}") from None
        self.api.meta.events.register("after-call.s3.HeadObject", self._note_route)
        self.api.meta.events.register("before-send.s3.PutObject", _send_small_bodies_at_once)
        self.api.meta.events.register("before-send.s3.GetObjectAttributes", _limit_reply)
        self._login = login
        self._routes: dict[str, _Route] = {}
        self._signed = lru_cache(_SIGNATURES_KEPT)(self._sign)

    def close(self) -> None:
        self.api.close()
        for route in self._routes.values():
            route.host.close()

    def environment(self, with_keys: bool) -> dict[str, str]:
        """Give the variables that lead another process to this server, and if asked, to this identity."""
        region = self._login.session.region_name
        found = {"AWS_DEFAULT_REGION": region} if region else {}
        if not _USUAL_ENDPOINT.fullmatch(self.api.meta.endpoint_url):
            found["AWS_ENDPOINT_URL_S3"] = self.api.meta.endpoint_url
        if with_keys and isinstance(self._login.verify, str):
            found["AWS_CA_BUNDLE"] = self._login.verify
        if with_keys and self._login.has_own_keys:
            key, secret, token, *_ = self._login.session.get_credentials().get_frozen_credentials()
            found |= {
                "AWS_ACCESS_KEY_ID": key,
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_SESSION_TOKEN": token or "",
            }
        return found

    def download(
        self, place: dict[str, str], etag: str | None, start: int, stop: int | None, timeout: float
    ) -> Reply:
        """Fetch a range of an object, provided that it has this ETag. A refusal raises as in boto3."""
        bucket, target = place["Bucket"], f"/{quote(place['Key'])}"
        if bucket not in self._routes:
            try:
                self.api.head_object(**place)
            except ClientError:
                if bucket not in self._routes:
                    raise
        signed = self._signed(bucket, target, not start and stop is None, time.time() // _SIGNED_FOR)
        headers = {**signed, "Accept-Encoding": "identity"} | ({"If-Match": f'"{etag}"'} if etag else {})
        reply = self._routes[bucket].host.get(target, headers, timeout, start, stop)
        if reply.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            raise _refusal(reply)
        return reply

    def _sign(self, bucket: str, target: str, is_whole: bool, _period: float) -> dict[str, str]:
        """Give the headers that authorize downloads. Those that are not Amazon's own need no signing."""
        route = self._routes[bucket]
        request = AWSRequest(
            "GET", route.url + target, {"x-amz-checksum-mode": "ENABLED"} if is_whole else {}
        )
        request.context = dict(route.context)
        self.api._request_signer.sign("GetObject", request)
        del request.headers["Host"]  # which the signer of awscrt adds, and `http.py` sends itself
        return dict(request.headers.items())

    def _note_route(self, http_response: Any, context: dict[str, Any], **_: Any) -> None:
        bucket, key = (context["input_params"][name] for name in ("Bucket", "Key"))
        arrived = http_response.status_code in (HTTPStatus.OK, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
        if arrived and bucket not in self._routes:
            url = http_response.url.removesuffix(f"/{quote(key)}")
            self._routes[bucket] = _Route(_host(self.api, url), url, context)


def _send_small_bodies_at_once(request: Any, **_: Any) -> None:
    """Save the round trip of asking first. After an empty body, that also leaves some botocores waiting."""
    if int(request.headers.get("Content-Length", 0)) <= _SMALL_BODY:
        request.headers.pop("Expect", None)


def _limit_reply(request: Any, **_: Any) -> None:
    """Ask for no more than a list of parts can take. A server that lacks this call sends the object."""
    request.headers["Range"] = f"bytes=0-{_LONGEST_PARTS_LIST}"


def _host(api: Any, url: str) -> Host:
    """Share the client's own connections, and so its proxies and certificates."""
    session = api._endpoint.http_session
    manager = session._get_connection_manager(url, session._proxy_config.proxy_url_for(url))
    pool = manager.connection_from_url(url)
    session._setup_ssl_cert(pool, url, session._verify)
    return Host(pool, url)


def _refusal(reply: Reply) -> Exception:
    told = dict(re.findall(r"<(Code|Message)>([^<]*)<", reply.content.decode(errors="replace")))
    error = {name: unescape(text) for name, text in told.items()}
    refusal: Exception = ClientError(
        {"Error": error, "ResponseMetadata": {"HTTPStatusCode": reply.status}}, "GetObject"
    )
    return refusal
