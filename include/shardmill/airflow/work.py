"""Whether a run of a dataset's DAG would have anything to do."""

import json
from dataclasses import dataclass
from itertools import chain

from shardmill.build.sense import Changes, destination, sense
from shardmill.catalog.versions import newest_number
from shardmill.catalog.waiting import waiting_builds
from shardmill.documents import digest
from shardmill.maintenance.problems import problems, spec_change, unreported
from shardmill.messages import count
from shardmill.spec.spec import Spec


@dataclass(frozen=True)
class Work:
    keys: list[str]
    """A name for the build that is due, and one for each problem to report. Empty if there is neither."""
    reason: str
    """For the event that starts the run."""
    retry_may_help: bool = True
    """False while only a person can let the build through."""
    unfinished: bool = False
    """Whether some file may still be being written."""


def work_of(spec: Spec) -> Work:
    """List the uploads, and find what to build and what to report."""
    found, current = sense(spec), problems(spec)
    new_problems = unreported(spec, current)
    keys, reasons = [problem.cause for problem in new_problems], [one.title for one in new_problems[:3]]
    if (found or spec_change(spec).makes_version) and not _already_blocked(spec, found):
        files = sorted(file.id for file in (*found.new, *found.gone, *chain(*found.tables.values())))
        keys.append(digest(newest_number(destination(spec)), json.dumps(spec.recorded()), *files))
        reasons.append(describe(found))
    stuck = not new_problems and any(problem.kind == "rebuild" for problem in current)
    return Work(keys, " ".join(reasons), not stuck, bool(found.unfinished))


def describe(found: Changes) -> str:
    if not found:
        return "The spec has changed."
    gone = f", and {count(len(found.gone), 'file')} gone" if found.gone else ""
    tables = f" Changed lookup tables: {', '.join(found.tables)}." if found.tables else ""
    return f"{count(len(found.new), 'file')} new or changed{gone}.{tables}"


def _already_blocked(spec: Spec, found: Changes) -> bool:
    """Tell whether these very changes wait for approval, as after a gate on the number of rows."""
    new, gone = {file.id for file in found.new}, {source.key for source in found.gone}
    return spec.can_block and any(
        waiting.was_judged_under(spec)
        and new <= {file.id for file in waiting.files}
        and bool(found or not waiting.files)
        and all(files == waiting.build.plan.lookups[name].sources for name, files in found.tables.items())
        and gone == set(waiting.build.plan.dropped)
        for waiting in waiting_builds(destination(spec))
    )
