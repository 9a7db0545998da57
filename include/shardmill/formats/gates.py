"""Quality gates: what a spec can demand before a version is published, and what was found."""

from typing import Literal

from shardmill.formats.base import Document, Setting


class Gate(Setting):
    action: Literal["block", "warn"] = "block"


class GateResult(Document):
    passed: bool
    action: Literal["block", "warn"]
    message: str
