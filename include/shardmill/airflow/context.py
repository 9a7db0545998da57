"""What every task wraps around its calls to the steps."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from airflow.sdk import Context, get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from shardmill.airflow.connections import Connections, connected
from shardmill.airflow.links import FORM
from shardmill.catalog.builds import BuildOverError
from shardmill.catalog.refusals import CORRECT_THE_FILE, RefusedError
from shardmill.errors import ConflictError, PermanentError, ProofError, SourceChangedError
from shardmill.format.manifest import AirflowRun
from shardmill.remedies import FrontEnd


@contextmanager
def step_context(connections: Connections) -> Iterator[None]:
    """Reach buckets through these connections, and fail without retries where a retry cannot help."""
    try:
        with connected(connections):
            yield
    except BuildOverError as error:
        raise AirflowSkipException(str(error)) from None
    except RefusedError as error:
        raise AirflowFailException(f"{error.worded(front_end())}\n{CORRECT_THE_FILE}") from None
    except PermanentError as error:
        raise AirflowFailException(error.worded(front_end())) from None
    except (ConflictError, ProofError, SourceChangedError) as error:
        # These condemn the build, not the upload, and only a new plan makes a new build.
        raise AirflowFailException(f"{error.worded(front_end())}\nThe next run plans again.") from None


def front_end(context: Context | None = None) -> FrontEnd:
    """Choose the wording of remedies. The form's dataset may have no spec, and so no DAGs of its own."""
    with suppress(RuntimeError):  # a trigger has no context
        if (context or get_current_context())["ti"].dag_id == FORM:
            return "form"
    return "airflow"


def this_run() -> AirflowRun:
    """Name the running DAG and its run, for a manifest to record."""
    context = get_current_context()
    return AirflowRun(dag_id=context["ti"].dag_id, run_id=context["run_id"])
