"""The changes that a dataset's `.undo` DAG can make, and what a person is shown of each beforehand."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from typing import Any

from shardmill.airflow.formatting import as_code_block, files_section, section, short_lines
from shardmill.api.wording import lookup_table, size
from shardmill.build.sense import Request, changes, destination
from shardmill.catalog import history, versions
from shardmill.catalog.history import Confirmation, Difference
from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source
from shardmill.maintenance.problems import spec_change
from shardmill.maintenance.remove import check_removable, remove
from shardmill.messages import count, few, quoted, short_name, short_names, suggestion
from shardmill.spec.columns import Column
from shardmill.spec.spec import Spec

_STAY_OUT = "No file is deleted. Those whose rows go stay out until they are overwritten or taken back."
_VERSIONS_SEARCHED = 50
"""For the rows that a file had before it was taken out."""


@dataclass(frozen=True)
class Change:
    title: str
    version: int
    """The version that it would publish."""
    effects: list[str]
    """Paragraphs of Markdown."""
    publish: Callable[[Confirmation], Manifest]
    tagged: int | None = None
    """The version to roll back to, if a tag names it. A tag can move while the question waits."""

    @property
    def choice(self) -> str:
        """The answer that confirms it. It says what was shown, so that nothing else is done."""
        again = f" {self.tagged} again, as version" if self.tagged else ""
        return f"Publish version{again} {self.version}"


def change_asked_for(spec: Spec, form: Mapping[str, Any]) -> Change:
    """Work out what a filled-in form would do, and raise if it cannot be done. This writes nothing."""
    version = (form["rollback"] or "").strip()
    leaving, returning = (
        [name for name in form[key] or () if str(name).strip()] for key in ("remove", "retake")
    )
    if sum(map(bool, (version, leaving, returning))) != 1:
        raise UsageError("Fill in just one of Roll back to, Remove files and Take files back.")
    if version:
        return _rollback(spec, version)
    return _removal(spec, leaving) if leaving else _retake(spec, returning)


def _rollback(spec: Spec, version: str) -> Change:
    folder = destination(spec)
    target, newest = versions.resolve(folder, version), history.newest_or_stand_in(folder)
    assert newest
    if target.version == newest.version:
        raise UsageError(f"Version {target.version} is the newest, so there is nothing to roll back.")
    after = history.rolled_back(folder, target, newest)
    now, then = ({one.key: one for one in manifest.read_sources()} for manifest in (newest, target))
    altered = {
        one.uri: f"{count(now[key].rows, 'row')} to {one.rows:,}"
        for key, one in then.items()
        if key in now and one.added_in != now[key].added_in
    }
    columns = [*map(_column, Difference.between(newest, target).columns)]
    tables = [
        f"{name}: {lookup_table(one)}"
        for name, one in target.lookups.items()
        if newest.lookups.get(name) != one
    ]
    effects = [
        f"Version {after.version} would have the **{count(target.rows, 'row')}** of version "
        f"{target.version}. Version {newest.version} has {newest.rows:,}.",
        *_rows("go", [one for key, one in now.items() if key not in then]),
        *_rows("come back", [one for key, one in then.items() if key not in now]),
        *files_section("These files' rows go back to how they were converted then", altered),
        *section("These columns go back to their old types and settings", columns),
        *section("These lookup tables come back, and later ones stay out until they change", tables),
    ]
    if error := spec_change(spec, after).error:
        effects += [
            "**No upload is taken afterwards, until you change the spec back or rebuild**",
            as_code_block(short_lines(error)),
        ]
    publish = partial(history.rollback, folder, target.version)
    title, tagged = f"roll back to version {target.version}", None if version.isdigit() else target.version
    return Change(title, after.version, [*effects, _STAY_OUT], publish, tagged)


def _removal(spec: Spec, names: Sequence[str]) -> Change:
    folder = destination(spec)
    newest = versions.resolve(folder)
    published = [source.uri for source in newest.read_sources()]
    uris = _named(names, published, f"file of version {newest.version}")
    check_removable(folder, newest, uris)
    leaving = newest.source_list.named(uris)
    again = list(_converted_again(newest, leaving))
    rows = count(newest.rows - sum(source.rows for source in leaving), "row")
    effects = [
        f"Version {newest.version + 1} would have {'about ' * bool(again)}**{rows}**. "
        f"Version {newest.version} has {newest.rows:,}.",
        *_rows("go", leaving),
        *again,
        _STAY_OUT,
    ]
    return Change(f"remove {_titled(uris)}", newest.version + 1, effects, partial(remove, folder, uris))


def _retake(spec: Spec, names: Sequence[str]) -> Change:
    folder = destination(spec)
    newest = versions.resolve(folder)
    uris = _named(names, {one.uri for one in newest.excluded}, "removed, rolled back or discarded file")
    excluded = {(one.uri, one.generation) for one in newest.excluded if one.uri in uris}
    found = changes(spec, Request(at_once=True), history.taken_back(uris, newest), to_prove=False)
    coming = [*found.new, *(file for table in found.tables.values() for file in table)]
    files = [file for file in coming if (file.uri, file.generation) in excluded]
    if lost := sorted(set(uris) - {file.uri for file in files}):
        raise UsageError(
            f"The spec's source has no such upload any more: {few(lost, 5)}. "
            "A file that was overwritten is a new upload, and needs no taking back."
        )
    searched = islice(history.history(folder), _VERSIONS_SEARCHED)
    rows = {one.key: one.rows for earlier in searched for one in earlier.source_list.named(uris)}
    sizes = {
        file.uri: f"had {count(rows[file.id], 'row')}" if file.id in rows else size(file.bytes)
        for file in files
    }
    replaced = [*newest.source_list.named(uris), *found.gone]
    effects = [
        f"Version {newest.version + 1} would stop keeping these files out. The next run of the dataset's DAG "
        "then converts them under today's spec and gates, with any new uploads.",
        *files_section("These files come back", sizes),
        *_rows("go", replaced),
        *_converted_again(newest, replaced),
    ]
    if newest.settings.history:
        effects.append("Files with later events are converted again where their history changes.")
    publish = partial(history.retake, folder, uris)
    return Change(f"take back {_titled(uris)}", newest.version + 1, effects, publish)


def _named(names: Sequence[str], uris: Collection[str], what: str) -> list[str]:
    """Find the URIs that names stand for. Each is a URI, the end of just one URI, or a glob."""
    found = []
    for entered in map(str, names):
        name = entered if entered in uris else entered.strip()
        own = [name] if name in uris else sorted(uri for uri in uris if uri.endswith(f"/{name}"))
        if len(own) > 1:
            raise UsageError(f"{quoted(name)} could be {few(own, 5)}. Enter more of its path.")
        own = own or sorted(uri for uri in uris if fnmatchcase(uri, name) or fnmatchcase(uri, f"*/{name}"))
        if not own:
            meant = suggestion(short_name(name), short_names(uris).values(), quoted)
            raise UsageError(f"No {what} is called {quoted(name, 200)}.{meant}")
        found += own
    return list(dict.fromkeys(found))


def _converted_again(newest: Manifest, leaving: Sequence[Source]) -> Iterator[str]:
    """Name the sources whose rows depend on those that leave. Only converting tells whose history changes."""
    keys = {source.key for source in leaving}
    duplicates = {
        one.uri: f"unique dropped {one.dropped.get('unique', 0):,}" for one in newest.dependents(keys)
    }
    yield from files_section(
        "These files are converted again, to bring back duplicates of the rows that go", duplicates
    )
    if starts := [source.events.first for source in leaving if source.events]:
        later = {
            one.uri: count(one.rows, "row")
            for one in newest.read_sources()
            if one.key not in keys and one.events and one.events.last >= min(starts)
        }
        yield from files_section("These files are converted again where their history changes", later)


def _rows(verb: str, sources: Sequence[Source]) -> list[str]:
    heading = f"Rows that {verb}: {sum(source.rows for source in sources):,}"
    return files_section(heading, {source.uri: count(source.rows, "row") for source in sources})


def _column(pair: tuple[Column | None, Column | None]) -> str:
    now, then = (column.model_dump(exclude_defaults=True) if column else {} for column in pair)
    name = quoted((now or then)["name"])
    if not (now and then):
        return f"{name} {'goes' if now else 'comes back'}"
    changed = (key for key in now | then if now.get(key) != then.get(key))
    return f"{name}: " + ", ".join(
        f"{key} {now.get(key, 'unset')} to {then.get(key, 'unset')}" for key in changed
    )


def _titled(uris: Sequence[str]) -> str:
    return few([short_name(uri) for uri in uris], 2)
