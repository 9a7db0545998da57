"""The small table that a notebook shows for a dataset. Names and cells stay text, whatever they hold."""

import html

from shardmill.errors import ShardmillError
from shardmill.format.manifest import Manifest
from shardmill.messages import clipped, count, escaped, few
from shardmill.read.files import Files
from shardmill.read.tables import TableView
from shardmill.rows.plain import shown_rows

# About as much as fits under a notebook's cell.
_ROWS, _COLUMNS, _CHARACTERS, _SPLITS = 5, 20, 60, 10
_NO_MATHS = "tex2jax_ignore mathjax_ignore"
"""The classes that stop MathJax 2 and 3 from reading text between dollar signs as a formula."""


def html_table(files: Files, manifest: Manifest) -> str:
    """Describe a version and show its first rows, or say why they cannot be read."""
    splits = few([f"{name} {rows:,}" for name, rows in manifest.split_rows().items()], _SPLITS)
    title = (
        f"{files.uri}, version {manifest.version}: "
        f"{count(manifest.rows, 'row')} ({splits}), {count(len(manifest.columns), 'column')}"
    )
    if len(manifest.columns) > _COLUMNS:
        title += f", of which the first {_COLUMNS} are shown"
    try:
        body = _first_rows(files, manifest) if manifest.columns else ""
    except ShardmillError as error:
        body = f"<p>{_text(f'The rows cannot be shown. {error}')}</p>"
    return f'<div class="{_NO_MATHS}"><p>{_text(title)}</p>{body}</div>'


def _first_rows(files: Files, manifest: Manifest) -> str:
    columns = manifest.columns[:_COLUMNS]
    table = TableView(files, manifest, columns=[column.name for column in columns], limit=_ROWS)
    headings = "".join(
        f"<th>{_text(clipped(column.name, _CHARACTERS))}<br><small>{_text(column.type)}</small></th>"
        for column in columns
    )
    lines = "".join(
        f"<tr>{''.join(map(_cell, row))}</tr>"
        for rows in table.pieces()
        for row in shown_rows(rows, _CHARACTERS)
    )
    return f"<table><thead><tr>{headings}</tr></thead><tbody>{lines}</tbody></table>"


def _cell(text: str | None) -> str:
    return "<td><i>null</i></td>" if text is None else f"<td>{_text(text)}</td>"


def _text(text: str) -> str:
    return html.escape(escaped(text, one_line=True))
