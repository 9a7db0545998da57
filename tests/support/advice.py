"""Following a message's advice as a user would: by pasting its settings into the spec."""

import re

from shardmill.spec.yaml_text import parse_yaml

_SETTING = r"""[a-z_]+(?:\.[\w ]+?)*: (?:"(?:[^"\\]|\\.)*"|\[.*?\]|[\w<>-]+)"""


def proposals(message):
    """Give each set of settings that a message proposes, as a spec with those lines would have them."""
    groups = re.findall(rf"(?i)\bset ((?:{_SETTING})(?: and {_SETTING})*)", message)
    return [
        parse_yaml("\n".join(re.findall(_SETTING, group.replace(" and ", "\n"))).encode(), "")
        for group in groups
    ]
