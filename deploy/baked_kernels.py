"""Lets Numba load the worker image's kernels from a folder that the worker cannot write to.

Numba's own locators pass over such a folder, and then every worker compiles again, or fails.
"""

from contextlib import suppress

from numba.core.caching import UserProvidedCacheLocator


class Locator(UserProvidedCacheLocator):
    def ensure_cache_path(self) -> None:
        with suppress(OSError):
            super().ensure_cache_path()
