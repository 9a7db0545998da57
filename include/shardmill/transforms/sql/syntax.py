"""Checking that some text is one deterministic scalar expression, and renaming its columns."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cache, lru_cache
from typing import Any, NamedTuple, cast

from shardmill.errors import SpecError
from shardmill.messages import clipped, escaped, suggestion
from shardmill.transforms.sql.connection import connection

Node = dict[str, Any]
"""A part of the syntax tree that DuckDB's `json_serialize_sql` gives."""

VALUE = "value"
"""What an `expr` calls its own column."""
_SELECT = "SELECT "
_SCALAR = {"BETWEEN", "CASE", "CAST", "COLLATE", "COMPARISON", "CONJUNCTION", "CONSTANT", "OPERATOR", "TYPE"}
_NOT_SCALAR = {"SUBQUERY": "a subquery", "WINDOW": "a window", "STAR": "*", "PARAMETER": "a parameter"}
_ZONED = "depends on a time zone. Times are in UTC; make_timestamp(microseconds) makes one from a number"
_REFUSED = {
    **dict.fromkeys(("make_timestamptz", "timezone", "to_timestamp", "uuid_extract_timestamp"), _ZONED),
    "hash": "may give other numbers in another release of DuckDB. Use the column setting hash, or md5_number",
    **dict.fromkeys(
        (
            "alias",
            "index_key",
            "json_deserialize_sql",
            "json_serialize_plan",
            "json_serialize_sql",
            "version",
        ),
        "is about DuckDB itself",
    ),
}
"""Functions that DuckDB counts as consistent, though their results depend on more than their arguments."""
_UNSTABLE = "does not follow from the row alone: it depends on the clock, chance or a setting"
_CLOCK = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
"""These parse as columns. A column that has such a name can be put in double quotes."""
_SHOWN = 200


class _Mistake(Exception):
    def __init__(self, problem: str, node: Node | None = None) -> None:
        self.problem, self.location = problem, (node or {}).get("query_location")


class _Function(NamedTuple):
    kind: str
    stability: str | None
    macro: str | None


def columns_in(sql: str, setting: str) -> tuple[str, ...]:
    """Check an expression, and list the columns that it names. `setting` is where the spec has it."""
    try:
        return _names(sql)
    except _Mistake as mistake:
        problem = f"{mistake.problem.rstrip('.')}.".replace("?.", "?")
        if problem.startswith("syntax error") and (word := _keyword_as_name(sql)):
            problem += f' If {word} is a column, write "{word}", since SQL has a use for that word.'
        raise error_at(sql, setting, problem, mistake.location) from None
    except RecursionError:
        raise SpecError(f"{setting} is nested too deeply.") from None


def _keyword_as_name(sql: str) -> str | None:
    """Find a word, such as `at`, that makes an expression sound once it is in double quotes."""
    for word in dict.fromkeys(re.findall(r"[A-Za-z_]+", sql)):
        with suppress(_Mistake):
            if word in _names(re.sub(rf"\b{word}\b", f'"{word}"', sql)):
                return str(word)
    return None


def error_about_name(sql: str, setting: str, name: str, problem: str) -> SpecError:
    """Make an error that points at a column's name in a checked expression."""
    node = next(node for node in _columns(_expression(_statement(sql))) if node["column_names"] == [name])
    return error_at(sql, setting, problem, node["query_location"])


def error_at(sql: str, setting: str, problem: str, location: int | None = None) -> SpecError:
    """Make an error that shows the expression, with a caret under the byte at `location` if there is one."""
    shown = escaped(re.sub(r"\s", " ", sql))
    if location is None or not 0 <= location - len(_SELECT) <= len(sql.encode()):
        return SpecError(f"{setting}: {problem}\n    {clipped(shown, _SHOWN)}")
    column = len(sql.encode()[: location - len(_SELECT)].decode(errors="ignore"))
    start = max(0, column - _SHOWN // 2)
    return SpecError(
        f"{setting}: {problem}\n    {clipped(shown[start:], _SHOWN)}\n    {' ' * (column - start)}^"
    )


def renamed(sql: str, names: Mapping[str, str]) -> str:
    """Write a checked expression again with other names for its columns.

    DuckDB ignores the case of names, so it never sees a dataset's own.
    """
    return _renamed(sql, tuple(names.items()))


@lru_cache(maxsize=1024)
def _renamed(sql: str, pairs: tuple[tuple[str, str], ...]) -> str:
    expression, names = parsed(sql), dict(pairs)
    for node in _columns(expression):
        node["column_names"] = [names[node["column_names"][0]]]
    return written(expression)


def parsed(sql: str) -> Node:
    """Give the tree of a checked expression, as a copy that may be changed."""
    return cast(Node, json.loads(json.dumps(_expression(_statement(sql)))))


def written(expression: Node) -> str:
    """Write an expression's tree as SQL."""
    statement = deepcopy(_statement("1"))
    statement["statements"][0]["node"]["select_list"] = [expression]
    return str(_ask("json_deserialize_sql", json.dumps(statement))).removeprefix(_SELECT)


@lru_cache(maxsize=1024)
def _names(sql: str) -> tuple[str, ...]:
    nodes = list(_columns(_expression(_statement(sql))))
    for node in nodes:
        name, start = node["column_names"][0], node["query_location"] - len(_SELECT)
        if name.lower() in _CLOCK and sql.encode()[start : start + 1] != b'"':
            raise _Mistake(f"{name} depends on the clock", node)
    return tuple(dict.fromkeys(node["column_names"][0] for node in nodes))


@lru_cache(maxsize=1024)
def _statement(sql: str) -> Node:
    if "\0" in sql:
        raise _Mistake("it cannot hold the character NUL")
    parsed: Node = json.loads(_ask("json_serialize_sql", _SELECT + sql))
    if parsed["error"]:
        where = {"query_location": int(parsed["position"])} if "position" in parsed else None
        raise _Mistake(parsed["error_message"], where)
    return parsed


def _ask(function: str, text: str) -> Any:
    # As a literal, since binding a parameter would import pandas.
    literal = text.replace("'", "''")
    return connection().execute(f"SELECT {function}('{literal}')").fetchall()[0][0]


def _expression(statement: Node) -> Node:
    """Find the one expression of a statement that has no other clause."""
    select, *more = (one["node"] for one in statement["statements"])
    plain = _statement("1")["statements"][0]["node"]
    others = {key for key in select.keys() | plain.keys() if select.get(key) != plain.get(key)}
    if (
        more
        or others - {"select_list"}
        or len(select["select_list"]) != 1
        or select["select_list"][0]["alias"]
    ):
        raise _Mistake("it must be one expression, with no AS, FROM or other clause")
    expression: Node = select["select_list"][0]
    return expression


def _columns(part: Any, bound: frozenset[str] = frozenset()) -> Iterator[Node]:
    """Walk a tree, raise at what is not allowed, and give its columns. `bound` are lambdas' parameters."""
    kind = part.get("class") if isinstance(part, dict) else None
    if kind == "COLUMN_REF":
        first, *rest = part["column_names"]
        if first.lower() not in bound:
            if rest:
                raise _Mistake('put a name that has a dot in double quotes, as in "a.b"', part)
            yield part
        return
    if kind == "LAMBDA":
        # `json -> '$.key'` parses as a lambda too, but names no column after the arrow.
        parameters = {node["column_names"][0].lower() for node in _columns(part["lhs"])}
        if part.get("syntax_type") == "LAMBDA_KEYWORD":
            yield from _columns(part["expr"], bound | parameters)
            return
        if parameters & {node["column_names"][0].lower() for node in _columns(part["expr"])}:
            raise _Mistake("write a lambda as in `lambda x: x + 1`", part)
    elif kind == "FUNCTION":
        _check_function(part)
    elif kind == "TYPE" and re.search("tz$|(?<!without) time zone", part["type_name"], re.IGNORECASE):
        raise _Mistake(f"this type {_ZONED}", part)
    elif kind is not None and kind not in _SCALAR:
        raise _Mistake(f"{_NOT_SCALAR.get(kind, 'this')} is not allowed: an expression sees one row", part)
    for child in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _columns(child, bound)


def _check_function(call: Node) -> None:
    name = call["function_name"].lower()
    if call["catalog"] or call["schema"] not in ("", "main"):
        raise _Mistake(f"write a call as {name}(...), with nothing before it", call)
    if name not in _functions():
        usable = [one for one, overloads in _functions().items() if overloads[0].kind == "scalar"]
        raise _Mistake(f"DuckDB has no function {name}.{suggestion(name, usable)}", call)
    from_today = name == "age" and len(call["arguments"]) == 1
    if fault := _UNSTABLE if from_today else _fault(name):
        raise _Mistake(f"{name} {fault}", call)


@cache
def _fault(name: str) -> str | None:
    """Say why a function is not allowed. None if it is.

    One consistent overload is enough: the others take a time with a zone, which no expression can make.
    """
    overloads = _functions()[name]
    if name in _REFUSED:
        return _REFUSED[name]
    if scalars := [one for one in overloads if one.kind == "scalar"]:
        return None if any(one.stability == "CONSISTENT" for one in scalars) else _UNSTABLE
    if macros := [one.macro for one in overloads if one.kind == "macro" and one.macro]:
        try:
            for macro in macros:
                _names(macro)
        except _Mistake as mistake:
            return f"is not allowed, since within it {mistake.problem}"
        return None
    return "works on many rows or on files, and an expression sees one row"


@cache
def _functions() -> dict[str, list[_Function]]:
    query = "SELECT lower(function_name), function_type, stability, macro_definition FROM duckdb_functions()"
    functions = defaultdict(list)
    for name, *overload in connection().execute(query).fetchall():
        functions[name].append(_Function(*overload))
    return dict(functions)
