"""From views to HTML. Every value is escaped, and the only script that may run is the page's own."""

import base64
import hashlib
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from rich.filesize import decimal

from shardmill.catalog.folder import Folder
from shardmill.errors import ShardmillError, UsageError
from shardmill.messages import clipped, count, duration, short_names
from shardmill.remedies import with_remedies
from shardmill.stats.wording import percent
from shardmill.web.dataset_view import Choice, attempt, dataset_view
from shardmill.web.rejects import MOST_REJECTS
from shardmill.web.sample import sample_rows
from shardmill.web.status import status
from shardmill.web.trends import trend
from shardmill.web.uploads import MOST_COLUMNS, NOTABLE, SEVERE


def render(template: str, **values: Any) -> str:
    """Fill in one of the templates."""
    return _environment().get_template(template).render(now=datetime.now(UTC), **values)


def render_report(folder: Folder, version: str | None) -> str:
    """Write one dataset's page as a single file, with all of its columns and no links."""
    view = dataset_view(folder, Choice(version=version), every_column=True)
    view["status"] = status(folder)
    manifest = view["manifest"]
    if not (manifest or view["status"].builds or view["refusals"]):
        raise UsageError(f"{folder.uri} has no published version.")
    sample = attempt(lambda: sample_rows(folder, manifest)) if manifest else None
    points = attempt(lambda: trend(folder)) if manifest else None
    name = folder.uri.rpartition("/")[2]
    parts = {"sample": sample, "points": points, "shown_version": manifest and manifest.version}
    return render(
        "dataset.html", name=name, root=None, entry=None, may_undo=False, front_end="cli", **parts, **view
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("shardmill.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = (files("shardmill.web") / "templates/page.js").read_text()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"script": Markup(script), "script_hash": digest, "with_remedies": with_remedies}
    environment.globals |= {"NOTABLE": NOTABLE, "SEVERE": SEVERE, "MOST_COLUMNS": MOST_COLUMNS}
    environment.globals["MOST_REJECTS"] = MOST_REJECTS
    environment.tests["trouble"] = lambda value: isinstance(value, ShardmillError)
    environment.filters |= {
        "clipped": clipped,
        "counted": count,
        "duration": duration,
        "literal": repr,
        "number": "{:,}".format,
        "percent": percent,
        "short_names": short_names,
        "size": decimal,
    }
    environment.globals["parts"] = environment.get_template("parts.html").module
    return environment
