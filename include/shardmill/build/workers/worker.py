"""A worker: one index of one round."""

import json
from contextlib import nullcontext, suppress

from shardmill import __version__
from shardmill.build.stages import Workers, rounds
from shardmill.build.workers.heartbeat import Heartbeat
from shardmill.catalog.builds import Build
from shardmill.errors import FormatError, NotFoundError, ShardmillError, StorageError, UsageError, WorkerError
from shardmill.format.parts import PROTOCOL, Failure, Round
from shardmill.kernels import expecting, usual_kernels
from shardmill.rows.recycler import keep_freed_memory
from shardmill.storage import absolute


def work(round_uri: str, index: int) -> None:
    """Do one worker's part of a round. A failure is also stored, for whoever started the worker."""
    build = Build.at(round_uri)
    round_ = _compatible_round(build, absolute(round_uri))
    if not 0 <= index < round_.workers:
        raise UsageError(f"The index is {index}, but this round has workers 0 to {round_.workers - 1}.")
    index = round_.indexes[index] if round_.indexes else index
    failure = build.worker_path(round_.name, "failures", index)
    build.folder.delete(failure)
    try:
        _do_part(build, rounds()[round_.name], index)
    except Exception as error:  # a pod's log can be lost with its node, so a defect is stored too
        known = (
            error if isinstance(error, ShardmillError) else WorkerError(f"{type(error).__name__}: {error}")
        )
        with suppress(StorageError):
            message = known.worded("airflow")  # only Airflow's runners read it
            build.folder.put(failure, Failure(index=index, message=message, exit_status=known.exit_status))
        raise


def _compatible_round(build: Build, uri: str) -> Round:
    """Read a round, and refuse one whose protocol this release does not speak."""
    try:
        data = build.folder.store.read(uri)
    except NotFoundError:
        raise UsageError(f"There is no plan at {uri}.") from None
    with suppress(ValueError, AttributeError):
        stored = json.loads(data)
        if stored.get("protocol") != PROTOCOL or stored.get("name") not in rounds():
            raise FormatError(
                f"{uri} has protocol {stored.get('protocol')} and is a round of {stored.get('name')}, which "
                f"this worker (shardmill {__version__}) does not know. Run workers of the planner's release."
            )
    return Round.parse(data, uri)


def _do_part(build: Build, stage: Workers, index: int) -> None:
    function = stage.load()
    keep_freed_memory()
    with (
        Heartbeat(build, build.worker_path(stage.name, "progress", index)) as heartbeat,
        expecting(usual_kernels()) if stage.loads_kernels else nullcontext(),
    ):
        function(build, build.worker_path(stage.name, "parts", index), heartbeat.advance)
