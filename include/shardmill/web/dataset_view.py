"""All that the page shows of one dataset. It reads a bounded number of files, however long the history."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel, PositiveInt

from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.catalog.refusals import refusals
from shardmill.catalog.summaries import read_summaries, vocabulary_figures
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Manifest
from shardmill.web.columns import column_line
from shardmill.web.dropped import dropped_examples
from shardmill.web.history import History
from shardmill.web.ids import id_label
from shardmill.web.rejects import rejects_by_file
from shardmill.web.status import past_builds
from shardmill.web.uploads import compared, newest_upload

T = TypeVar("T")
_COLUMNS_PER_PAGE = 100
"""Each has a chart to work out, so a wide table is shown in pages."""


class Choice(BaseModel):
    """What a page's address asks for."""

    version: str | None = None
    split: str | None = None
    find: str = ""
    page: PositiveInt = 1
    """Which page of columns to show."""
    history: PositiveInt | None = None
    """The newest version to list."""
    rejects: str | None = None
    """The key of the source whose rejects to page through."""
    rejects_page: PositiveInt = 1

    def link(self, **changes: Any) -> str:
        """Write the query of the same page with some choices changed."""
        return "?" + urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True))


def attempt(part: Callable[[], T]) -> T | ShardmillError:
    """Work out one part of the page, or else its error, so that a damaged file spoils only that part."""
    try:
        return part()
    except ShardmillError as error:
        return error


def dataset_view(folder: Folder, choice: Choice, *, every_column: bool = False) -> dict[str, Any]:
    """Gather the values of dataset.html, but for `status`."""
    view = {"uri": folder.uri, "refusals": attempt(lambda: refusals(folder))}
    newest = versions.latest(folder)
    manifest = newest if choice.version is None else versions.resolve(folder, choice.version)
    if manifest is None or newest is None:
        return view | {"manifest": None, "builds": attempt(lambda: past_builds(folder, ()))}
    history, most = History(folder, newest), len(manifest.columns) if every_column else _COLUMNS_PER_PAGE
    upload = newest_upload(history, manifest)
    spoiled = manifest.source_list.with_rejects()
    return view | {
        "manifest": manifest,
        "newest": newest.version,
        "choice": choice,
        "upload": upload,
        "comparison": attempt(lambda: compared(folder, upload, choice.split)) if upload else None,
        "history": attempt(
            lambda: history.lines(choice.history or history.top_of_page_with(manifest.version))
        ),
        "builds": attempt(lambda: past_builds(folder, history.already_read())),
        "versions_per_page": history.per_page,
        "excluded": newest.excluded,
        "dropped_examples": dropped_examples(folder, manifest),
        "spoiled": spoiled,
        "rejects": attempt(
            lambda: rejects_by_file(folder, manifest, spoiled, choice.rejects, choice.rejects_page)
        ),
        "vocabularies": vocabulary_figures(folder, manifest),
        "adds_up": _adds_up(manifest),
        **_columns(folder, manifest, choice, most),
    }


def _columns(folder: Folder, manifest: Manifest, choice: Choice, most: int) -> dict[str, Any]:
    matching = [column for column in manifest.columns if choice.find.strip().lower() in column.name.lower()]
    shown = matching[(choice.page - 1) * most : choice.page * most]
    found = attempt(lambda: read_summaries(folder, manifest, choice.split))
    label = partial(id_label, folder, manifest)
    lines = (
        found
        if isinstance(found, ShardmillError)
        else list(folder.overlapped(partial(column_line, statistics=found, id_label=label), shown))
    )
    return {"columns": shown, "pages": math.ceil(len(matching) / max(most, 1)), "lines": lines}


def _adds_up(manifest: Manifest) -> bool:
    """Tell whether the sources' records are all accounted for, and the shards hold all rows."""
    sources, accounted = (
        manifest.source_list,
        manifest.rows + manifest.rejected_rows + sum(manifest.dropped.values()),
    )
    sources_do = sources.total("records") == accounted and all(source.adds_up for source in sources.recent)
    return sources_do and sum(shard.rows for shard in manifest.shards) == manifest.rows
