"""What every task wraps around its calls to the steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException, AirflowSkipException

from shardmill.catalog.builds import BuildOverError
from shardmill.catalog.refusals import CORRECT_THE_FILE, RefusedError
from shardmill.errors import ConflictError, PermanentError, ProofError, SourceChangedError, SpecError
from shardmill.extras import naming_missing_extra
from shardmill.format.manifest import AirflowRun
from shardmill.storage.gcs import use_client

Connection = str | Callable[[], str]
"""The id of a connection, or a function that finds it while a task runs."""


@contextmanager
def step_context(google_connection: Connection) -> Iterator[None]:
    """Reach `gs://` through this connection, and fail without retries where a retry cannot help.

    The connection is looked up on first use, so a local dataset needs none.
    """
    try:
        name = google_connection() if callable(google_connection) else google_connection
        with use_client(lambda: storage_client(name)):
            yield
    except BuildOverError as error:
        raise AirflowSkipException(str(error)) from None
    except RefusedError as error:
        raise AirflowFailException(f"{error.worded('airflow')}\n{CORRECT_THE_FILE}") from None
    except PermanentError as error:
        raise AirflowFailException(error.worded("airflow")) from None
    except (ConflictError, ProofError, SourceChangedError) as error:
        # These condemn the build, not the upload, and only a new plan makes a new build.
        raise AirflowFailException(f"{error.worded('airflow')}\nThe next run plans again.") from None


def this_run() -> AirflowRun:
    """Name the running DAG and its run, for a manifest to record."""
    context = get_current_context()
    return AirflowRun(dag_id=context["ti"].dag_id, run_id=context["run_id"])


def storage_client(connection: str) -> Any:
    """Make a Cloud Storage client from a connection. The hook's own methods cannot pin a generation."""
    with naming_missing_extra():
        from airflow.providers.google.cloud.hooks.gcs import GCSHook

    try:
        return GCSHook(gcp_conn_id=connection).get_conn()
    except AirflowNotFoundException:
        raise SpecError(
            f"Airflow has no connection {connection!r}. Add one of type Google Cloud (left empty, it uses "
            "the machine's own identity), or name another in the spec's google_connection."
        ) from None
