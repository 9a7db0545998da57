"""Acting at a chosen storage call, on the real stores."""

import threading
from contextlib import contextmanager

import pytest

from shardmill.storage import store_for


class Crash(BaseException):
    """The process is dead: nothing that it tries from here on reaches the store."""


@contextmanager
def intercepted(uri, hook):
    """Call `hook(uri)` before and after each write, but not for the writes that it makes itself."""
    store, inside = type(store_for(uri)), threading.local()

    def wrap(original):
        def method(self, target, *arguments, **options):
            if getattr(inside, "yes", False):
                return original(self, target, *arguments, **options)
            inside.yes = True
            try:
                hook(target)
                result = original(self, target, *arguments, **options)
                hook(target)
                return result
            finally:
                inside.yes = False

        return method

    with pytest.MonkeyPatch.context() as patch:
        for name in ("create", "put", "update", "delete"):
            patch.setattr(store, name, wrap(getattr(store, name)))
        yield


@contextmanager
def crashing(uri, moment):
    """Die at the nth moment before or after a write. Yields a list that is not empty if that came about."""
    moments, crashed = iter(range(10**6)), []

    def hook(target):
        if crashed or next(moments) == moment:
            crashed.append(target)
            raise Crash

    try:
        with intercepted(uri, hook):
            yield crashed
    except Crash:
        pass
