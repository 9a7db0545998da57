"""This process's place in a job of several, and the refusal of readers that would repeat or lose rows.

Only libraries that the program has imported are asked.
"""

import json
import os
import sys
from types import FrameType
from typing import Any, NamedTuple

from shardmill.errors import UsageError
from shardmill.read.options import Options


class _Job(NamedTuple):
    framework: str
    processes: int
    remedy: str


def torch_shard() -> tuple[int, int]:
    """Give this process's rank and the number of ranks. Until the group starts, they are the launcher's."""
    if distributed := _torch_distributed():
        return distributed.get_rank(), distributed.get_world_size()
    if os.environ.keys() >= {"RANK", "WORLD_SIZE"}:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def accelerate_device() -> Any:
    """Give the device of the program's `Accelerator`, or None if it has none."""
    state = sys.modules.get("accelerate.state")
    return state.PartialState().device if state and state.is_initialized() else None


def is_called_by(*packages: str, function: str | None = None) -> bool:
    """Say whether code of these packages, or a function of this name in them, is among the callers."""
    frame: FrameType | None = sys._getframe()
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in packages and function in (None, frame.f_code.co_name):
            return True
        frame = frame.f_back
    return False


def check_shard(options: Options) -> None:
    """Refuse a reader with no `shard` in a job of several processes, which would all get the same rows."""
    if options.shard is None and (job := _job()) and job.processes > 1:
        raise UsageError(
            f"This is one of {job.processes} processes of {job.framework}, and each would read every row. "
            f"{job.remedy} To read every row here, pass shard=(0, 1)."
        )


def check_torch_dataset(options: Options) -> None:
    """Refuse a dataset that Accelerate would divide again, or whose last batches it would repeat."""
    if options.shard != (0, 1) and accelerate_device() is not None and torch_shard()[1] > 1:
        raise UsageError(
            "Accelerate deals out the batches that the first process reads, so rows would be lost or "
            "repeated. Use data.torch_loader(...), with no shard, in place of a DataLoader."
        )
    check_shard(options)


def check_tf_dataset(options: Options) -> None:
    """Refuse a dataset that would be divided twice, or not at all."""
    if _keras_divides():
        check_keras(options)
    elif not tensorflow_divides(options):
        check_shard(options)


def check_keras(options: Options) -> None:
    """Refuse a dataset that Keras's distribution would divide again, or cannot divide."""
    if _keras_divides() and (options.workers > 1 or not options.drop_remainder):
        raise UsageError(
            "Keras's distribution divides each batch among the processes itself. Pass drop_remainder=True "
            "and no shard. To divide by shard instead, set the distribution's auto_shard_dataset to False."
        )


def tensorflow_divides(options: Options) -> bool:
    """Say whether a `tf_dataset` is left for `tf.distribute` to divide among several workers."""
    by_hand = is_called_by("tensorflow", function="distribute_datasets_from_function")
    return options.shard is None and _tensorflow_workers() > 1 and not by_hand


def _job() -> _Job | None:
    if distributed := _torch_distributed():
        remedy = "Use data.torch_loader(...), or pass shard=(dist.get_rank(), dist.get_world_size())."
        return _Job("torch.distributed", distributed.get_world_size(), remedy)
    if (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
        return _Job("JAX", jax.process_count(), "Pass shard=(jax.process_index(), jax.process_count()).")
    remedy = "Pass shard=(context.input_pipeline_id, context.num_input_pipelines), or this worker's (i, n)."
    return _Job("tf.distribute", _tensorflow_workers(), remedy)


def _torch_distributed() -> Any:
    distributed = sys.modules.get("torch.distributed")
    return (
        distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
    )


def _tensorflow_workers() -> int:
    """Count the workers of the strategy in scope, or else of the cluster that `TF_CONFIG` describes."""
    if not (tf := sys.modules.get("tensorflow")):
        return 1
    if isinstance(strategy := tf.distribute.get_strategy(), tf.distribute.MultiWorkerMirroredStrategy):
        resolver = strategy.cluster_resolver
        cluster, task = resolver.cluster_spec().as_dict(), resolver.task_type
    else:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster, task = config.get("cluster", {}), config.get("task", {}).get("type")
    trainers = ("chief", "worker")
    return sum(len(cluster.get(job, ())) for job in trainers) if task in trainers else 1


def _keras_divides() -> bool:
    distribution = (keras := sys.modules.get("keras")) and keras.distribution.distribution()
    return bool(distribution and distribution.auto_shard_dataset and distribution.num_processes > 1)
