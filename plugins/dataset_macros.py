"""This deployment's Airflow plugin: macros that hand an announced version to any templated field.

    {{ macros.datasets.uri("demo") }}        the dataset's folder
    {{ macros.datasets.version("demo") }}    the version's number
    {{ macros.datasets.manifest("demo") }}   the URI of its manifest

The name is that of a spec in include/datasets. The version is the newest that started the run, even if a
later one has been published since. In a run that was started by hand, it is `latest`.
"""

from airflow.sdk.plugins_manager import AirflowPlugin
from jinja2 import pass_context


def _announced(context, name):
    # Every Airflow process loads this file, so only a task that uses a macro pays for these imports.
    from shardmill.airflow import Announcement, dataset_asset

    return Announcement.newest(context["triggering_asset_events"], dataset_asset(name))


def uri(name):
    from shardmill.airflow import dataset_asset

    return dataset_asset(name).name


@pass_context
def version(context, name):
    announced = _announced(context, name)
    return announced.version if announced else "latest"


@pass_context
def manifest(context, name):
    announced = _announced(context, name)
    return announced.manifest if announced else f"{uri(name)}/latest.json"


class DatasetMacros(AirflowPlugin):
    name = "datasets"
    macros = [uri, version, manifest]  # noqa: RUF012
