"""Which store holds a location. To add a store, implement `Store` and give it a row in `_REMOTE_STORES`."""

from collections.abc import Callable
from pathlib import Path

from shardmill.errors import UsageError
from shardmill.storage import s3
from shardmill.storage.base import Store
from shardmill.storage.identity import lazy_client
from shardmill.storage.local import LocalStore


def _open_gcs() -> Store:
    from shardmill.storage.gcs_client import Client  # only here, since Google's client is slow to import
    from shardmill.storage.gcs_objects import GcsStore

    return GcsStore(lazy_client("gs", Client, ["STORAGE_EMULATOR_HOST"]))


_REMOTE_STORES: dict[str, Callable[[], Store]] = {"gs": _open_gcs, "s3": s3.open_store}
"""From the scheme of `SCHEME://BUCKET/NAME` to what opens its store. A location with none is a local path."""

URI_PATTERN = f"^(/|{'|'.join(f'{scheme}://' for scheme in _REMOTE_STORES)}|file:///)"
"""A regular expression for the start of an absolute location in any store."""


def store_for(uri: str) -> Store:
    """Open the store that holds a location. An unknown scheme is a `UsageError`."""
    scheme = _scheme_of(uri)
    return _REMOTE_STORES[scheme]() if scheme else LocalStore()


def absolute(uri: str | Path, base: str | None = None) -> str:
    """Give the one spelling of a location: `SCHEME://bucket/name`, or a real path.

    `base` anchors a relative path.
    """
    text = str(uri).removeprefix("file://")
    if _scheme_of(str(uri)):
        return text.rstrip("/")
    path = Path(text).expanduser()
    if base and _scheme_of(base) and not path.is_absolute():
        return f"{base}/{path}"
    path = Path(base or "", path)
    # A linked file keeps its own name, which may be the only one that matches a glob.
    resolve = LocalStore().resolve
    return resolve(str(path)) if path.is_dir() else str(Path(resolve(str(path.parent)), path.name))


def _scheme_of(uri: str) -> str | None:
    """Give a remote location's scheme, or None for a local path. Refuse whatever is neither."""
    scheme, separator, rest = uri.removeprefix("file://").partition("://")
    if not separator:
        return None
    if scheme not in _REMOTE_STORES or not rest.partition("/")[0]:
        forms = " or ".join(f"{known}://BUCKET/" for known in _REMOTE_STORES)
        raise UsageError(f"{uri} is neither a local path nor a {forms} URI.")
    return scheme
