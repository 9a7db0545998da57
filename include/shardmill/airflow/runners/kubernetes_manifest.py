"""The Kubernetes manifest of the Indexed Job that runs a round."""

from pathlib import Path
from typing import Any

from shardmill.airflow.runners.jobs import PERMANENT_STATUSES, Work
from shardmill.documents import digest
from shardmill.spec.runners import KubernetesRunner
from shardmill.storage import store_for

_KEPT_SECONDS = 24 * 3600
"""How long a finished Job stays. Its pods hold the workers' logs."""
WORKER_USER = 65532
"""The id of the user in the worker image, and of its group."""
_TEMPORARY = {"name": "shardmill-temporary", "mountPath": "/tmp"}


def job_manifest(runner: KubernetesRunner, round_uri: str, work: Work) -> dict[str, Any]:
    """Describe the Job. Its name follows from the round, so the cluster itself refuses a second one."""
    labels = {
        **runner.labels,
        "app.kubernetes.io/name": "shardmill",
        "app.kubernetes.io/component": work.name,
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": f"shardmill-{work.name.replace('_', '-')}-{digest(round_uri)[:16]}",
            "labels": labels,
            "annotations": {"shardmill/round": round_uri},
        },
        "spec": {
            "completionMode": "Indexed",
            "completions": work.workers,
            "parallelism": runner.at_once(work.workers),
            "backoffLimitPerIndex": runner.retries,
            "podFailurePolicy": {
                "rules": [
                    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                    {
                        "action": "FailJob",
                        "onExitCodes": {
                            "containerName": "worker",
                            "operator": "In",
                            "values": [*PERMANENT_STATUSES],
                        },
                    },
                ]
            },
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {
                "metadata": {"labels": labels, "annotations": runner.annotations},
                "spec": _pod(runner, round_uri),
            },
        },
    }


def _pod(runner: KubernetesRunner, round_uri: str) -> dict[str, Any]:
    """Describe a worker's pod. It meets the `restricted` Pod Security Standard."""
    volumes, mounts = list(runner.volumes), list(runner.volume_mounts)
    if not any(Path(mount.get("mountPath", "")) == Path(_TEMPORARY["mountPath"]) for mount in mounts):
        volumes.append({"name": _TEMPORARY["name"], "emptyDir": {}})
        mounts.append(_TEMPORARY)
    worker = {
        "name": "worker",
        "image": runner.image,
        "command": ["shardmill"],
        "args": ["worker", _literal(round_uri)],
        "env": [{"name": name, "value": _literal(value)} for name, value in runner.env.items()],
        "resources": runner.resources,
        "volumeMounts": mounts,
        # The end of the log lands in the pod's status, so Airflow needs no right to read logs.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    return {
        "restartPolicy": "Never",
        "serviceAccountName": runner.service_account or "default",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "nodeSelector": runner.node_selector,
        "tolerations": list(runner.tolerations),
        "volumes": volumes,
        "securityContext": {
            "runAsNonRoot": True,
            **_identity(round_uri),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [worker],
    }


def _identity(round_uri: str) -> dict[str, int]:
    """Choose the pods' user and group. In a shared folder they are those of Airflow's files.

    Root is not allowed, so its folder must be open to its group.
    """
    if store_for(round_uri).is_remote:
        return {"runAsUser": WORKER_USER, "runAsGroup": WORKER_USER}
    written = Path(round_uri).stat()
    return {"runAsUser": written.st_uid or WORKER_USER, "runAsGroup": written.st_gid}


def _literal(text: str) -> str:
    """Escape a text, since Kubernetes would expand `$(NAME)` in it."""
    return text.replace("$", "$$")
