"""Where the page is in Airflow, and the button on a task that leads there. DAG files import this."""

from urllib.parse import urlsplit

from airflow.sdk import BaseOperator, BaseOperatorLink, conf
from airflow.sdk.types import TaskInstanceKey

PREFIX = "/shardmill"
VIEW = "shardmill"
APPROVAL = ".approval"
"""Ends the id of the DAG in which a dataset's blocked builds wait. No dataset's name has a dot."""
UNDO = ".undo"
"""Ends the id of the DAG that rolls a dataset back, removes files and takes files back."""
FORM = "shardmill_convert"


def airflow_url() -> str:
    """Read Airflow's own address from its settings. It is empty if none is set."""
    return str(conf.get("api", "base_url", fallback="") or "").rstrip("/")


def page_path() -> str:
    """Give the page's own path on the server, under whatever path Airflow is served at."""
    return f"{urlsplit(airflow_url()).path}{PREFIX}"


def dataset_url(name: str) -> str:
    """Give the address of a dataset's page. It opens in Airflow's UI for those who can see it there."""
    return f"{airflow_url()}{PREFIX}/open/{name}"


class DatasetPageLink(BaseOperatorLink):
    """The button on a task that opens its dataset's page."""

    @property
    def name(self) -> str:
        return "Dataset"

    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        return dataset_url(ti_key.dag_id.removeprefix("shardmill_").partition(".")[0])
