"""Starts a training pod on each new version of the demo dataset.

It is a pattern to copy, and starts paused. Set `IMAGE` to one that holds your trainer, and use a dataset in a
bucket, which the pod can reach. The macros come from `plugins/dataset_macros.py`. Clearing `train` starts a
pod for the same version again.
"""

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import DAG

from shardmill.airflow import dataset_asset
from shardmill.errors import SpecError

IMAGE = "example.com/trainer:1"
try:
    DATASET = dataset_asset("demo")
except SpecError:  # the DAG stays listed, and shardmill_demo shows what is wrong with the spec
    DATASET = None

with DAG(
    "train_pod",
    schedule=DATASET,
    max_active_runs=1,
    is_paused_upon_creation=True,
    tags=["shardmill", "example"],
    doc_md=__doc__,
):
    train = KubernetesPodOperator(
        task_id="train",
        image=IMAGE,
        arguments=[
            "{{ macros.datasets.uri('demo') }}",
            "--version",
            "{{ macros.datasets.version('demo') }}",
        ],
        env_vars={"MANIFEST": "{{ macros.datasets.manifest('demo') }}"},
        deferrable=True,
    )
