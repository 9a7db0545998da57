"""Reading a spec, with messages that name the key at fault."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.documents import Setting
from shardmill.errors import SpecError, StorageError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.messages import suggestion
from shardmill.spec.columns import ColumnSpec
from shardmill.spec.labels import LabelTable
from shardmill.spec.spec import INHERITED, Output, Spec
from shardmill.spec.yaml_text import INTEGER, parse_yaml
from shardmill.storage import absolute, store_for
from shardmill.transforms.sql.syntax import columns_in

S = TypeVar("S", bound=Setting)


def load_spec(uri: str | Path) -> Spec:
    """Read the spec in a YAML file. Relative paths in it start from the file's folder."""
    location = absolute(uri)
    if not store_for(location).stat(location):
        raise UsageError(f"There is no spec at {uri}.")
    settings = parse_yaml(store_for(location).read(location), str(uri))
    spec = parse_spec({} if settings is None else settings, str(uri), location.rpartition("/")[0])
    check_expressions(spec, str(uri))
    return spec


def check_expressions(spec: Spec, origin: str = "The spec") -> None:
    """Raise unless each expression is allowed. Whether it suits its columns shows once a file is read."""
    for setting, sql in spec.expressions.items():
        columns_in(sql, f"{origin}: {setting}")


def parse_spec(
    settings: Mapping[str, Any],
    origin: str = "The spec",
    base: str | None = None,
    folder: Folder | None = None,
) -> Spec:
    """Make a spec that stands alone: its locations are absolute, and its label tables are read.

    Relative paths start from `base`. `folder` is the dataset that holds the tables of a recorded spec.
    """
    settings = _nested(settings)
    spec = _validated(Spec, settings, origin, folder)
    complete = dict(settings)
    if spec.source:
        complete["source"] = [absolute(source, base) for source in spec.source]
    if spec.destination:
        complete["destination"] = absolute(spec.destination, base)
    if spec.lookups:
        complete["lookups"] = {
            name: {**settings["lookups"][name], "source": [absolute(one, base) for one in lookup.source]}
            for name, lookup in spec.lookups.items()
        }
    for name, rule in spec.columns.items():
        if isinstance(rule.labels, str | LabelTable):
            table = _label_table(absolute(rule.labels, base)) if isinstance(rule.labels, str) else rule.labels
            complete["columns"] = {
                **complete["columns"],
                name: {**settings["columns"][name], "labels": table},
            }
    return _validated(Spec, complete, origin, folder)


def as_published(spec: Spec, published: Manifest | None) -> Spec:
    """Give the inherited settings that a spec leaves out the values of a published version.

    Another layout starts from its own defaults, since the published ones were chosen for the old layout.
    So does `block_rows` where blocks become packed, or plain.
    """
    if published is None:
        return spec
    inherited = {key: value for key, value in published.resolved.items() if key in INHERITED}
    stated = spec.stated()
    output = stated.get("output", {})
    if output.get("layout", published.layout) == published.layout:
        kept = {key: value for key, value in inherited["output"].items() if key in Output.model_fields}
        if (output.get("compression", published.compression) == "packed") != (
            published.compression == "packed"
        ):
            del kept["block_rows"]
        output = kept | output
    return spec.inheriting(_validated(Spec, inherited | stated | {"output": output}, "The spec"))


def published_spec(manifest: Manifest, folder: Folder | None = None) -> Spec:
    """Give the spec that a version was made under. `folder` is needed to read its large label tables."""
    return as_published(parse_spec(manifest.spec, "The published spec", folder=folder), manifest)


def with_settings(spec: Spec, changes: Mapping[str, Any]) -> Spec:
    """Give a spec with some settings changed, by keys such as `csv.header`."""
    changed = _validated(Spec, _nested({**spec.stated(), **changes}), "The spec")
    untouched = INHERITED - _nested(changes).keys()
    return changed.with_defaults(**{key: getattr(spec, key) for key in untouched})


def _nested(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Move keys such as `csv.header`, which messages propose, into their sections. They win over those."""
    if not isinstance(settings, Mapping):
        return settings
    dotted = [key for key in settings if str(key).partition(".")[0] in Spec.model_fields and "." in key]
    nested = {key: value for key, value in settings.items() if key not in dotted}
    for key in dotted:
        nested = _with_value(nested, _path_of(key), settings[key])
    return nested


def _path_of(key: str) -> list[str]:
    """Split a dotted key. A column's name may have dots of its own."""
    section, _, rest = key.partition(".")
    if section == "lookups" and "." in rest:
        name, _, own = rest.partition(".")
        return [section, name, *_path_of(own)]
    return [section, *(rest.rsplit(".", 1) if section == "columns" else [rest])] if rest else [section]


def _with_value(section: Any, path: Sequence[str], value: Any) -> Any:
    if not path:
        return value
    if not isinstance(section, Mapping | None):
        return section  # validation explains what is wrong with it
    section = section or {}
    return {**section, path[0]: _with_value(section.get(path[0]), path[1:], value)}


def laid_over(rule: ColumnSpec, other: ColumnSpec, origin: str) -> ColumnSpec:
    """Lay one column's settings over another's, and check that they still agree."""
    stated = {name: getattr(one, name) for one in (other, rule) for name in one.model_fields_set}
    return _validated(ColumnSpec, stated, origin)


def spec_for(dataset: str, spec: Spec | None = None, **overrides: Any) -> Spec:
    """Make a spec that writes to the dataset: the given one, or else the published one.

    Sections are merged.
    """
    folder = Folder(dataset)
    if folder.store.has_folders and folder.store.stat(folder.uri):
        raise UsageError(f"{dataset} is a file, but a dataset is a folder.")
    published = None if spec else versions.latest(folder)
    settings = spec.stated() if spec else dict(published.spec if published else {})
    for key, value in {**overrides, "destination": folder.uri}.items():
        settings[key] = {**settings.get(key, {}), **value} if isinstance(value, dict) else value
    return parse_spec(settings, folder=folder)


def _validated(kind: type[S], settings: Mapping[str, Any], origin: str, folder: Folder | None = None) -> S:
    try:
        return kind.model_validate(settings, context=folder and folder.label_table)
    except ValidationError as error:
        faults = dict(reversed([_explain(fault) for fault in error.errors()]))
        raise SpecError("\n".join(f"{origin}: {text}" for text in reversed(faults.values()))) from None


def _explain(fault: ErrorDetails) -> tuple[str, str]:
    """Give a fault's key and message. The branches of a union each report one, under the same key."""
    parts = [
        str(part)
        for part in fault["loc"]
        if not re.search(r"\[|^(constrained-\w+|int|str|float|bool)$", str(part))
    ]
    if parts[:1] == ["runner"]:
        del parts[1:2]  # its kind
    key = ".".join(parts)
    if fault["type"] == "extra_forbidden":
        known = [name for name in _section_keys(parts[:-1]) if name != parts[-1]]
        homes = [
            name for name, value in Spec() if hasattr(value, "model_fields_set") and parts[-1] in vars(value)
        ]
        hint = f" It belongs under {homes[0]}." if homes else suggestion(parts[-1], known)
        return key, f"{key} is not a setting.{hint}"
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "model_type":
        schema = Spec.model_json_schema()
        settings = schema["$defs"].get(fault["ctx"]["class_name"], schema).get("properties", ())
        message = f"write it as {{SETTING: VALUE}}. Its settings are {', '.join(settings)}"
    found = f" (found {fault['input']!r:.80})" if isinstance(fault["input"], str | int | float) else ""
    return key, f"{key}{': ' if key else ''}{message}{found}."


def _section_keys(path: Sequence[str]) -> list[str]:
    """List the settings of the section at a path, such as `columns.fare`."""
    schema = Spec.model_json_schema()

    def choices(node: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        node = schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        yield node
        for branch in (*node.get("anyOf", ()), *node.get("oneOf", ())):
            yield from choices(branch)

    def inside(node: Mapping[str, Any], name: str) -> Iterator[Any]:
        yield from (node.get("properties", {}).get(name), node.get("additionalProperties"), node.get("items"))
        yield from node.get("patternProperties", {}).values()

    nodes = list(choices(schema))
    for name in path:
        below = (one for node in nodes for one in inside(node, name) if isinstance(one, dict))
        nodes = [choice for one in below for choice in choices(one)]
    return list(dict.fromkeys(name for node in nodes for name in node.get("properties", ())))


def _label_table(uri: str) -> dict[str, str] | dict[str, int]:
    try:
        text = store_for(uri).read(uri).decode("utf-8-sig")
    except (StorageError, UnicodeDecodeError) as error:
        raise SpecError(f"The label table {uri} cannot be read as UTF-8 text: {error}") from None
    reader, table = csv.reader(io.StringIO(text, newline=""), strict=True), dict[str, str]()
    try:
        for number, record in enumerate(filter(None, reader)):
            if len(record) != 2:
                raise csv.Error("it needs a header and rows of two cells with a comma between")
            key, value = record[0].strip(), record[1].strip()
            if number and table.setdefault(key, value) != value:
                raise csv.Error("it gives two values for one key")
    except csv.Error as error:
        advice = "" if str(error).startswith("it ") else " Check its quotes."
        raise SpecError(f"The label table {uri}, line {reader.line_num:,}: {error}.{advice}") from None
    if not table:
        raise SpecError(f"The label table {uri} needs a header and rows of two cells with a comma between.")
    if all(map(re.compile(INTEGER).fullmatch, table.values())):
        return {key: int(value) for key, value in table.items()}
    return table
