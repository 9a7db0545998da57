"""Converting files on this machine, and approving a build that a gate blocked.

`convert` and `approve` log the notes that their commands print. The commands also draw a progress bar and
print a summary, so they call `prepare_conversion` and `publish_blocked`, as these two do.
"""

import getpass
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from shardmill.api.arguments import Location, size_in_bytes, source_names
from shardmill.api.notes import notes_on_files_left_out, notes_on_version
from shardmill.api.results import VersionInfo, version_info
from shardmill.build.sense import Request, destination
from shardmill.catalog.approvals import blocked_builds
from shardmill.catalog.folder import Folder, folder_at
from shardmill.catalog.versions import latest
from shardmill.errors import NO_SOURCE, UsageError
from shardmill.messages import count, escaped
from shardmill.read.options import whole_number
from shardmill.remedies import FrontEnd
from shardmill.schema.specs import check_expressions, load_spec, parse_spec, spec_for
from shardmill.spec.runners import LocalRunner
from shardmill.spec.spec import Spec

if TYPE_CHECKING:
    from shardmill.build.publish import Outcome
    from shardmill.read.dataset import Dataset

log = logging.getLogger(__name__)


def convert(
    source: Location | Iterable[Location] | None = None,
    to: Location | None = None,
    spec: Mapping[str, Any] | Location | None = None,
    workers: int | None = None,
    *,
    range_size: int | str | None = None,
    rebuild: bool = False,
    resplit: bool = False,
    new_vocabulary: bool = False,
    drop_missing: bool = False,
    retake: bool = False,
    layout: str | None = None,
) -> "Dataset":
    """Convert files on this machine, and publish them as the dataset's next version.

    It does what `shardmill convert` does, whatever the spec's `runner`. Notes on the data are logged as
    warnings, under the logger `shardmill`. Workers are new processes that never import your script, so it
    needs no `__main__` guard, and may have threads or TensorFlow.

    Args:
        source: A file, folder or glob, local or in a bucket, or a list of them. They are converted now,
            whatever the spec's `sense` says. By default, whatever is new in the spec's `source`.
        to: The dataset's folder, local, `gs://` or `s3://`. By default, the spec's `destination`.
        spec: A spec's settings as a dict, or the path or URI of its YAML file. Relative paths start from
            the current folder in a dict, and from its own folder in a file. It replaces the dataset's
            published spec whole, gates included. By default that spec is kept.
        workers: The most worker processes. By default one per 64 MiB of source, as cores and memory allow.
        range_size: Read sources in pieces of this size, such as `65536` or `"64KiB"`. It never changes the
            rows.
        rebuild: Convert the published sources again too, into one new version.
        resplit: Rebuild, and divide all rows into splits anew by the value of their key.
        new_vocabulary: In a rebuild, start every vocabulary afresh, so that any value may get another id.
        drop_missing: Let a rebuild leave out the sources that are gone, where it would stop.
        retake: Take files that were removed or rolled back.
        layout: `rows`, `blocks` or `csv`, in place of the spec's `output.layout`.

    Returns:
        The version that was published, or the newest if nothing was new.

    Raises:
        UsageError: An argument is wrong, or nothing was new and the dataset has no version to return.
        SpecError: The spec is malformed, or does not suit the files or the dataset.
        DataError: A file was refused. In `append` mode the other files have been published.
        GateError: A gate blocked a file. In `append` mode the others have been published. See `approve`.
        ShardmillError: Any other failure. Unless it is a `PermanentError`, calling again may work, and
            finished work is kept.
    """
    request = Request(
        named=() if source is None else source_names(source),
        rebuild=rebuild,
        resplit=resplit,
        new_vocabulary=new_vocabulary,
        drop_missing=drop_missing,
        retake=retake,
        range_size=None if range_size is None else size_in_bytes(range_size),
        workers=None if workers is None else whole_number("workers", workers, least=1),
    )
    settings, request = prepare_conversion(request, to, spec, "python", layout)

    from shardmill.build.driver import run
    from shardmill.read.loading import load

    outcome, folder = run(settings, request), destination(settings)
    manifest = outcome.manifest or latest(folder)
    if outcome.manifest:
        _log_published(folder, version_info(outcome.manifest), notes_on_version(outcome.manifest))
    elif not outcome.blocked:
        log.info("Nothing new to convert for %s.", escaped(folder.uri))
        _log_notes(notes_on_files_left_out(settings, request, manifest, "python"))
    outcome.check()
    if manifest is None:
        raise UsageError(f"There is nothing to convert, and {folder.uri} has no version yet.")
    return load(folder.uri, manifest.version)


def approve(dataset: Location, build: str | None = None) -> VersionInfo | None:
    """Publish a build that a gate blocked, without converting it again unless its vocabularies are stale.

    Returns the new version, or None if the newest version already has the build's files. The gates that
    were overridden are logged as warnings.

    Args:
        dataset: The dataset's folder, local, `gs://` or `s3://`.
        build: The id in the gate's message. By default, all that were blocked last before this call.

    Raises:
        UsageError: No such build is blocked.
        DataError: The build's files have changed, or a later build has superseded it. Also raised, after
            publishing the others, if one of its files was refused.
    """
    folder = folder_at(dataset)
    published = None
    for outcome in publish_blocked(folder, build, asked_at=time.time()):
        if outcome.manifest:
            published = version_info(outcome.manifest)
            _log_published(folder, published, notes_on_version(outcome.manifest))
        outcome.check()
    return published


def prepare_conversion(
    request: Request,
    to: Location | None,
    spec: Mapping[str, Any] | Location | None,
    front_end: FrontEnd,
    layout: str | None = None,
) -> tuple[Spec, Request]:
    """Work out the spec that a conversion on this machine runs under, and complete its request."""
    as_spec, as_to = ("--spec", "--to") if front_end == "cli" else ("spec=", "to=")
    for source in request.named:
        if source.endswith((".yaml", ".yml")):
            raise UsageError(f"{source} is named as a source. If it is the spec, pass it as {as_spec}.")
    if not isinstance(to, str | os.PathLike | None):
        raise UsageError(f"to is the path or the URI of the dataset's folder, not {to!r:.80}.")
    given = _given_spec(spec)
    dataset = to or (given and given.destination)
    if not dataset:
        raise UsageError(f"Name the dataset with {as_to}, or set destination in the spec.")
    overrides = {} if layout is None else {"output": {"layout": layout}}
    settings, rebuild = spec_for(str(dataset), given, **overrides), request.rebuild or request.resplit
    if request.new_vocabulary and not rebuild:
        raise UsageError("A new vocabulary needs a rebuild too, since the published rows hold the old ids.")
    if not (request.named or settings.source or rebuild):
        raise UsageError(NO_SOURCE)
    # A cluster's settings, such as its number of workers, do not apply to this machine.
    runner = settings.runner if isinstance(settings.runner, LocalRunner) else LocalRunner()
    at_once = "sense" not in settings.model_fields_set
    return settings, replace(request, at_once=at_once, rebuild=rebuild, runner=runner)


def publish_blocked(folder: Folder, build: str | None, asked_at: float) -> Iterator["Outcome"]:
    """Publish the blocked build with this id, or else those that were blocked last before `asked_at`.

    Take that time before any slow import, during which a scheduled run could block another build.
    """
    from shardmill.build.driver import approve

    for blocked in blocked_builds(folder, build, asked_at):
        yield approve(replace(blocked, in_one_process=True), by=_user())


def _user() -> str | None:
    """Give the login name. A container's user may have none."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None


def _given_spec(spec: Mapping[str, Any] | Location | None) -> Spec | None:
    if spec is None:
        return None
    if isinstance(spec, Mapping):
        parsed = parse_spec(_with_paths_as_text(spec))
        check_expressions(parsed)
        return parsed
    if isinstance(spec, str | os.PathLike):
        return load_spec(spec)
    raise UsageError(f"spec is a dict of settings or the path of a YAML file, not {spec!r:.80}.")


def _with_paths_as_text(setting: Any) -> Any:
    """Spell each `Path` in a spec's settings as the text that a YAML file would hold."""
    if isinstance(setting, Mapping):
        return {key: _with_paths_as_text(value) for key, value in setting.items()}
    if isinstance(setting, list | tuple):
        return [_with_paths_as_text(value) for value in setting]
    return os.fspath(setting) if isinstance(setting, os.PathLike) else setting


def _log_published(folder: Folder, version: VersionInfo, notes: Iterable[str]) -> None:
    rows, rejects = count(version.rows, "row"), count(version.rejected_rows, "reject")
    log.info("Published version %d of %s: %s, %s.", version.version, escaped(folder.uri), rows, rejects)
    _log_notes(notes)


def _log_notes(notes: Iterable[str]) -> None:
    """Log them as warnings, which Python shows even to a program that has not set up logging."""
    for note in notes:
        log.warning("%s", escaped(note))
