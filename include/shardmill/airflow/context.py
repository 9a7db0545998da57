"""What every task wraps around its calls to the steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from shardmill.airflow.connections import Connections, connected
from shardmill.catalog.builds import BuildOverError
from shardmill.catalog.refusals import CORRECT_THE_FILE, RefusedError
from shardmill.errors import ConflictError, PermanentError, ProofError, SourceChangedError
from shardmill.format.manifest import AirflowRun

FindConnections = Connections | Callable[[], Connections]
"""A spec's connections, or a function that finds them while a task runs."""


@contextmanager
def step_context(connections: FindConnections) -> Iterator[None]:
    """Reach buckets through these connections, and fail without retries where a retry cannot help."""
    try:
        with connected(connections() if callable(connections) else connections):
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
