"""The spec's `runner`: where workers run. Nothing here changes the rows."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from shardmill.documents import Setting, unless

CLOUD_RUN_LONGEST = 7 * 24 * 3600
"""The longest timeout that Cloud Run allows a task, in seconds."""
WORKERS_AT_ONCE = 64
"""A worker makes up to 70 reads a second, and a new bucket takes about 5,000."""


class BaseRunner(Setting):
    stall_timeout: PositiveInt = unless(1800)
    """Seconds in which no worker makes progress, after which a round is stopped and says why."""


class LocalRunner(BaseRunner):
    """Processes on the machine that runs the command or the Airflow task."""

    kind: Literal["local"] = "local"
    workers: PositiveInt | None = None
    """The most workers to start. By default it follows the work, as far as cores and memory allow."""


class CloudRunner(BaseRunner):
    workers: PositiveInt | None = Field(default=None, le=10_000)
    """The most workers to start. By default one per GiB of source, up to 1,000, or 64 on Cloud Run."""
    env: dict[str, str] = Field(default={}, exclude=True)
    """Environment variables for the workers. They are never written to a plan or a manifest."""


class KubernetesRunner(CloudRunner):
    """One Indexed Job per round."""

    kind: Literal["kubernetes"]
    image: str
    """A worker image, built from the same shardmill release as Airflow's."""
    namespace: str = "default"
    service_account: str | None = None
    """The pods' account, through which they reach the buckets."""
    resources: dict[str, dict[str, str]] = {"requests": {"cpu": "1", "memory": "1Gi"}}
    """A container's `requests` and `limits`."""
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, Any], ...] = ()
    labels: dict[str, str] = {}
    """For the Job and its pods."""
    annotations: dict[str, str] = {}
    """For the pods."""
    volumes: tuple[dict[str, Any], ...] = ()
    """A pod's `volumes`, such as a Secret with a key, or a shared file system."""
    volume_mounts: tuple[dict[str, Any], ...] = ()
    """A container's `volumeMounts`."""
    parallelism: PositiveInt | None = None
    """The most pods at one time. By default 64, which suits a new bucket."""
    retries: int = Field(default=3, ge=0)
    """Retries per worker. An eviction uses none."""
    start_timeout: PositiveInt = 1800
    """Seconds to wait while no pod can run, before the task fails and says what kept it."""
    connection: str = "kubernetes_default"
    """The Airflow connection to the cluster."""

    def at_once(self, workers: int) -> int:
        return min(self.parallelism or WORKERS_AT_ONCE, workers)


class CloudRunRunner(CloudRunner):
    """One execution of an existing Cloud Run job per round."""

    kind: Literal["cloud_run"]
    project: str
    region: str
    job: str = "shardmill-worker"
    """A job made from deploy/cloud-run-job.yaml. It holds the image, account, memory and retries."""
    timeout: PositiveInt | None = Field(default=None, le=CLOUD_RUN_LONGEST)
    """Seconds that one worker may take. By default it is fitted to the work."""


Runner = Annotated[LocalRunner | KubernetesRunner | CloudRunRunner, Field(discriminator="kind")]
