"""`make docs`: write the reference pages that come from the code, and the spec's JSON Schema.

In each page, what follows the marker is replaced, and what comes before it is written by hand.
"""

import inspect
import json
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import typer.main

import shardmill
import shardmill.airflow
from shardmill import cli, errors
from shardmill.spec.spec import Spec

DOCS = Path(__file__).parent
MARKER = "<!-- `make docs` writes the rest of this page from the code. -->\n"
PAGE_WIDTH = 100


def commands() -> Iterator[str]:
    """Give a section for each command, from its `--help`."""
    for name, command in typer.main.get_command(cli.app).commands.items():
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        usage = [one.metavar if one.required else f"[{one.metavar.strip('[]')}]" for one in arguments]
        rows = []
        for one in command.params:
            shown = one.metavar
            if one not in arguments:
                shown = one.opts[0] if one.is_flag else f"{one.opts[0]} {one.metavar}"
                usage += [shown] if one.required else []
            default = f" By default, `{one.default}`." if one.default and not one.required else ""
            rows.append(f"| `{shown}` | {one.help}{default} |")
        yield f"### {name}\n\n```\n{' '.join(['shardmill', name, *usage])}\n```\n\n{command.help}"
        if rows:
            yield "\n".join(["| | Meaning |", "|---|---|", *rows])


def markdown(docstring: str) -> str:
    """Turn the sections of a Google-style docstring into lists."""
    text = re.sub(r"\n {8}", " ", docstring)
    text = re.sub(r"(?m)^ {4}(\*{0,2}\w+): ", r"- `\1`: ", text)
    text = re.sub(r"(?m)^(Returns:)\n {4}", r"\1 ", text).replace("\nArgs:\n", "\nArguments:\n")
    return re.sub(r"(?m)^(Arguments|Attributes|Raises):$", r"\1:\n", text)


def signature(name: str, function: object) -> str:
    """Show a call's parameters and defaults. Their types are said in words below it."""
    parameters = [
        one.replace(annotation=one.empty)
        for one in inspect.signature(function).parameters.values()
        if one.name != "self"
    ]
    line = f"{name}{inspect.Signature(parameters)}"
    return "\n    ".join(re.findall(rf"(.{{1,{PAGE_WIDTH}}}(?:,|$)) ?", line))


def described(name: str, member: object) -> Iterator[str]:
    """Give a section for a function, a property or a class, and for a class's public members."""
    yield f"### {name}"
    if inspect.isfunction(member) or inspect.ismethod(member):
        yield f"```py\n{signature(name, member)}\n```"
    yield markdown(inspect.getdoc(member))
    for inner, value in vars(member).items() if inspect.isclass(member) else ():
        public = not inner.startswith("_")
        if public and (inspect.isroutine(value) or isinstance(value, property | cached_property)):
            yield from described(f"{member.__name__}.{inner}", getattr(member, inner))


def api() -> Iterator[str]:
    """Give a section for each public name, from its docstring."""
    for module in (shardmill, shardmill.airflow):
        yield f"## {module.__name__}"
        members = {name: getattr(module, name) for name in module.__all__}
        for kind in (inspect.isfunction, inspect.isclass):
            for name, member in members.items():
                if kind(member):
                    yield from described(name, member)
    yield "## shardmill.errors"
    rows = [
        f"| `{name}` | `{error.__base__.__name__}` | {inspect.getdoc(error)} |"
        for name, error in vars(errors).items()
        if inspect.isclass(error) and issubclass(error, Exception)
    ]
    yield "\n".join(["| Class | A kind of | Meaning |", "|---|---|---|", *rows])


def pages() -> dict[Path, str]:
    texts = {DOCS / "spec.schema.json": json.dumps(Spec.model_json_schema(), indent=2) + "\n"}
    for name, sections in (("commands.md", commands()), ("api.md", api())):
        path = DOCS / "reference" / name
        texts[path] = path.read_text().partition(MARKER)[0] + MARKER + "\n" + "\n\n".join(sections) + "\n"
    return texts


if __name__ == "__main__":
    for page, contents in pages().items():
        page.write_text(contents)
