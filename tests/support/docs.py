"""The code in the docs, for tests to run."""

import re

from tests.support.machine import ROOT


def snippets(page, language="python"):
    """The fenced blocks of one language in a page under docs/, in order."""
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
