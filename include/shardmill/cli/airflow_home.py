"""`shardmill init`: the few files that put shardmill into an Airflow home."""

from pathlib import Path
from typing import Annotated

import typer

from shardmill.cli.display import say
from shardmill.storage import absolute, store_for

commands = typer.Typer()

_FILES = {
    "dags/shardmill_dags.py": '''\
"""shardmill's Airflow DAGs: one for each spec in include/datasets, a form, the doctor and maintenance."""

from shardmill.airflow import convert_dag, dataset_dags, doctor_dag, maintenance_dag

dataset_dags()
convert_dag()
doctor_dag()
maintenance_dag(schedule="@daily")
''',
    "include/datasets/example.yaml": """\
# This file is the DAG shardmill_example. Relative paths start from this folder.
source: ../../uploads/example/*.csv      # or gs://BUCKET/FOLDER/*.csv
destination: ../../datasets/example      # or gs://BUCKET/FOLDER
splits: {train: 0.9, eval: 0.1}
""",
    "uploads/example/.gitkeep": "",
}


@commands.command()
def init(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="An Airflow home, or a folder to become one.")
    ],
) -> None:
    """Set up an Airflow home with a DAG file and an example spec. No file is overwritten."""
    for path, text in _FILES.items():
        uri = absolute(folder / path)
        existed = store_for(uri).stat(uri)
        store_for(uri).create(uri, text.encode())
        say(f"{'Kept ' if existed else 'Wrote'} {folder / path}")
    say(
        f"\nWith shardmill[airflow] installed, start Airflow with AIRFLOW_HOME={absolute(folder)},\n"
        f"switch on the DAG shardmill_example, which starts paused,\n"
        f"and put CSV files in {folder / 'uploads/example'}."
    )
