"""The Kubernetes manifest of the Indexed Job that runs a round."""

from typing import Any

from shardmill.airflow.runners.jobs import PERMANENT_STATUSES, Work
from shardmill.documents import digest
from shardmill.spec.runners import KubernetesRunner

_KEPT_SECONDS = 24 * 3600
"""How long a finished Job stays. Its pods hold the workers' logs."""
WORKER_USER = 65532
"""The id of the user in the worker image."""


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
    worker = {
        "name": "worker",
        "image": runner.image,
        "command": ["shardmill"],
        "args": ["worker", _literal(round_uri)],
        "env": [{"name": name, "value": _literal(value)} for name, value in runner.env.items()],
        "resources": runner.resources,
        "volumeMounts": list(runner.volume_mounts),
        # The end of the log lands in the pod's status, so Airflow needs no right to read logs.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "restartPolicy": "Never",
        "serviceAccountName": runner.service_account or "default",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "nodeSelector": runner.node_selector,
        "tolerations": list(runner.tolerations),
        "volumes": list(runner.volumes),
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": WORKER_USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [worker],
    }


def _literal(text: str) -> str:
    """Escape a text, since Kubernetes would expand `$(NAME)` in it."""
    return text.replace("$", "$$")
