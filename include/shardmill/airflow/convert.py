"""Converts files once, from a form. Trigger it, and fill in the source and the destination.

It does what `shardmill convert` does: it takes the files at once, and adds them to the dataset if there is
one. An option left empty or on auto keeps the published setting, or is worked out from the files. `publish`
emits an event for the Asset named by the destination.

Workers run on this Airflow's own machines. For a huge file, choose under **Settings and runner from** a spec
whose runner is Kubernetes or Cloud Run. All of that spec's settings then apply, under those of the form.

The failed task's log ends with what is wrong, where, and what to do. Trigger it again with the mended form or
file: finished work is kept. For regular uploads or other options, write a spec.
"""

import re
from collections.abc import Mapping
from typing import Any, get_args

from airflow.sdk import DAG, AssetAlias, Param, get_current_context

from shardmill.airflow.context import step_context
from shardmill.airflow.links import FORM
from shardmill.airflow.requests import request_params
from shardmill.airflow.specs import configured_specs, spec_named
from shardmill.airflow.task_log import task_defaults
from shardmill.airflow.tasks import plan_and_publish
from shardmill.build.sense import Request, destination
from shardmill.catalog.versions import latest
from shardmill.errors import UsageError
from shardmill.format.plans import spec_digest
from shardmill.messages import few, quoted
from shardmill.schema.specs import parse_spec, spec_for
from shardmill.spec.effects import Trait, settings_with
from shardmill.spec.spec import Compression, Layout, Spec
from shardmill.storage import URI_PATTERN

_AUTO = "auto"


def convert_dag(*, default_args: Mapping[str, Any] | None = None) -> DAG:
    """Make the DAG `shardmill_convert`, a form that converts files once. Call it in a DAG file.

    Args:
        default_args: Airflow's default arguments for every task.
    """
    with DAG(
        FORM,
        description="Convert files once, from a form.",
        doc_md=__doc__,
        schedule=None,
        default_args=task_defaults(default_args),
        params=_form(),
        tags=["shardmill"],
    ) as dag:
        plan_and_publish(_chosen, _asked, AssetAlias(FORM), if_nothing_new=_check_nothing_changed)
    return dag


def _form() -> dict[str, Param]:
    reading, writing = "Reading", "Writing"
    specs = {
        entry.name: f"{entry.name} ({entry.spec.runner.kind})" for entry in configured_specs() if entry.spec
    }
    return {
        # The UI checks no pattern or open range, and shows the server's refusal raw. So `plan` does.
        "source": Param(
            type="string", title="Source", description="A file, folder or glob: /path, gs:// or s3://."
        ),
        "destination": Param(
            type="string", title="Destination", description="The dataset's folder: /path, gs:// or s3://."
        ),
        "spec": Param(
            None,
            type=["string", "null"],
            enum=[None, *specs],
            values_display={"null": "no spec", **specs},
            title="Settings and runner from",
            description="A configured spec. By default the published settings, and this Airflow's workers.",
        ),
        "delimiter": _option(reading, "Delimiter", "One character, or tab.", "string"),
        "header": _choice(reading, "Header", "Whether the first row holds names.", "yes", "no"),
        "encoding": _option(reading, "Encoding", "Such as latin-1. By default utf-8.", "string"),
        "missing": _option(reading, "Missing markers", "Cells that mean missing, one a line.", "array"),
        "max_bad_rows": _option(
            reading, "Bad rows", "How many each file may have. By default none.", "integer", minimum=0
        ),
        "layout": _choice(
            writing,
            "Layout",
            "rows: an Example per row. blocks: faster to train on. csv: text.",
            *get_args(Layout),
        ),
        "compression": _choice(writing, "Compression", "Of the shards.", *get_args(Compression)),
        "eval_share": _option(writing, "Share for eval", "Such as 0.1; the rest is train.", "number"),
        "split_by": _option(
            writing, "Split by", "Columns, one a line. Rows that agree in them share a split.", "array"
        ),
        "shard_size": _option(writing, "Shard size", "Uncompressed. By default 128MiB.", "string"),
        "range_size": _option(
            writing, "Range size", "Read sources in pieces of this size, such as 64KiB.", "string"
        ),
        **request_params(section="A dataset that exists"),
    }


def _option(section: str, title: str, description: str, kind: str, **schema: Any) -> Param:
    return Param(None, type=[kind, "null"], section=section, title=title, description=description, **schema)


def _choice(section: str, title: str, description: str, *values: str) -> Param:
    return Param(
        _AUTO, type="string", enum=[_AUTO, *values], section=section, title=title, description=description
    )


def _chosen() -> Spec:
    """Give the spec that the form names, or one of defaults. Only this decides where workers run."""
    name = get_current_context()["params"].get("spec")
    with step_context({}):
        return spec_named(name) if name else Spec()


def _asked() -> tuple[Spec, Request]:
    form = get_current_context()["params"]
    request = Request(named=(_location(form, "source"),))
    return _spec(form), request


def _location(form: Mapping[str, Any], field: str) -> str:
    """Read a location. A relative path would start from wherever a worker happens to run."""
    location = str(form[field]).strip()
    if not re.match(URI_PATTERN, location):
        raise UsageError(
            f"{field.title()} is {quoted(location)}. Enter a full path that starts with /, or a gs:// or "
            "s3:// URI."
        )
    return location


def _check_nothing_changed() -> None:
    """Raise if the form has options that did nothing, because every file is already converted."""
    spec, _ = _asked()
    published, now = latest(destination(spec)), spec.recorded()
    if published and (
        changed := [
            key
            for key in now | published.spec
            if spec_digest({key: now.get(key)}) != spec_digest({key: published.spec.get(key)})
        ]
    ):
        raise UsageError(
            f"These files are already in version {published.version}, so the changed settings did nothing: "
            f"{few(changed, 5)}. Trigger with Rebuild ticked to convert them again."
        )


def _spec(form: Mapping[str, Any]) -> Spec:
    """Lay the form over the chosen spec, or else the published one. Splits are replaced, not merged."""
    chosen = {name: form[name] for name in ("layout", "compression") if form[name] != _AUTO}
    merged = _filled(
        csv=_filled(
            delimiter=form["delimiter"],
            header={"yes": True, "no": False}.get(form["header"]),
            encoding=(form["encoding"] or "").strip(),
            missing=form["missing"],
        ),
        bad_rows=_filled(max=form["max_bad_rows"]),
        output=_filled(**chosen, shard_size=form["shard_size"]),
        split_by=form["split_by"],
        range_size=form["range_size"],
    )
    base = _chosen() if form.get("spec") else None
    settings = spec_for(_location(form, "destination"), base, **merged).stated()
    if (share := form["eval_share"]) is not None:
        if not 0 < share < 1:
            raise UsageError(
                f"Share for eval is {share:g}. Enter a number between 0 and 1, such as 0.2 for 20%."
            )
        settings["splits"] = {"train": round(1 - share, 12), "eval": share}
    if base:
        sensing = settings_with(Spec, Trait.SENSING)
        return parse_spec({key: value for key, value in settings.items() if key not in sensing})
    return parse_spec({**settings, "runner": {"kind": "local"}})


def _filled(**fields: Any) -> dict[str, Any]:
    """Keep the fields that were filled in."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}
