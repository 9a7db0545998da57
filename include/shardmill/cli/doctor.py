"""`shardmill doctor`."""

import os
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from shardmill.maintenance.doctor.worker import Checkup
    from shardmill.spec.spec import Spec

commands = typer.Typer()


@commands.command()
def doctor(spec_file: Annotated[str, typer.Argument(help="A YAML spec.", metavar="SPEC")]) -> None:
    """Check a spec's source, destination and runner with one real worker, and say what to change."""
    from shardmill.maintenance.doctor.examination import examine
    from shardmill.schema.specs import load_spec

    spec = load_spec(spec_file)
    examine(spec, partial(_run_worker, spec), lambda finding: print(finding, flush=True))
    print("Nothing failed.")


def _run_worker(spec: "Spec", uri: str, checkup: "Checkup") -> None:
    from shardmill.errors import WorkerError
    from shardmill.maintenance.doctor.worker import run_here

    if spec.runner.kind == "local":
        run_here(uri, checkup)
        return
    try:
        from shardmill.airflow.runners.checkup import run_on_runner

        # Airflow's database is out of a command's reach. An empty connection is this machine's identity.
        os.environ.setdefault(f"AIRFLOW_CONN_{spec.google_connection.upper()}", "google-cloud-platform://")
        run_on_runner(spec, uri, checkup)
    except ModuleNotFoundError as error:
        raise WorkerError(f"The {spec.runner.kind} runner is reached through Airflow. {error}") from None
