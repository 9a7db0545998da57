"""A DuckDB in memory that can reach no file, network, extension or setting."""

import os
import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SETTINGS: dict[str, Any] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "arrow_large_buffer_size": True,
}
_MEMORY = "512MiB"
_local = threading.local()


def connection() -> "DuckDBPyConnection":
    """Give this thread's connection. A forked process makes its own, and leaves its parent's alone."""
    by_process: dict[int, DuckDBPyConnection] = vars(_local)  # type: ignore[assignment]
    if os.getpid() not in by_process:
        import duckdb

        made = duckdb.connect(config=SETTINGS | {"memory_limit": _MEMORY, "temp_directory": ""})
        made.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")  # in place of the machine's
        made.execute("SET enable_external_access = false; SET lock_configuration = true")
        by_process[os.getpid()] = made
    return by_process[os.getpid()]


def reason_of(error: Exception) -> str:
    """Give the gist of DuckDB's error, without the query, which is not the text that the user wrote."""
    first = str(error).split("\n")[0].partition("Error: ")[2] or str(error)
    return first.removesuffix(" You might need to add explicit type casts.").rstrip(".!")
