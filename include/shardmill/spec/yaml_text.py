"""The YAML that specs are written in: what a person types as text stays text."""

import re
from typing import Any, ClassVar

import yaml

from shardmill.errors import SpecError

INTEGER = r"-?(0|[1-9][0-9]{0,99})$"
"""Longer runs of digits are text, as Python refuses to read very long ones."""


def parse_yaml(data: bytes, origin: str) -> Any:
    try:
        return yaml.load(data, _Loader)
    except RecursionError:
        raise SpecError(f"{origin} is nested too deeply to be a spec.") from None
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        # PyYAML raises the others for a value that does not suit its explicit tag, as in `!!bool maybe`.
        reason = " ".join(str(error).replace(' in "<byte string>",', " at").split())
        raise SpecError(f"{origin} is not valid YAML: {reason}") from None


class _Loader(yaml.SafeLoader):
    """YAML in which keys, `NO`, `010` and `12:30` stay the text that was typed, and no key may repeat."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_scalar(self, node: Any) -> str:
        """Join the two escapes with which JSON writes an emoji. Half of such a pair is no text."""
        try:
            return str(super().construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            problem = "an escape stands for half a character"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise yaml.MarkedYAMLError(problem="a key is not text", problem_mark=key.start_mark)
            name = self.construct_scalar(key)
            if name in mapping:
                raise yaml.MarkedYAMLError(problem=f"{name} appears twice", problem_mark=key.start_mark)
            mapping[name] = self.construct_object(value, deep=True)
        return mapping


def _float_or_text(_loader: yaml.SafeLoader, node: yaml.ScalarNode) -> float | str:
    """Keep a float as text if that would lose its spelling, since `1.10` may be a label.

    Where a number is wanted, the text is read as one.
    """
    text: str = node.value
    return float(text) if str(float(text)) == text else text


_Loader.add_constructor("tag:yaml.org,2002:float", _float_or_text)
for _tag, _pattern in {
    "null": r"(~|null|)$",
    "bool": r"(true|false)$",
    "int": INTEGER,
    "float": r"-?((0|[1-9][0-9]*)?\.[0-9]+|[0-9]+(\.[0-9]+)?[eE][-+]?[0-9]+)$",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(_pattern), None)
