"""Where a release's recordings are kept, and how today's behaviour is held against them."""

import json
import lzma
from collections.abc import Mapping
from functools import cache

from tests.support.machine import ROOT

GOLDEN = ROOT / "tests/golden"
RELEASE = GOLDEN / "0.1.0"


@cache
def recorded(name, release=RELEASE):
    """What a release answered, from the file of this name."""
    return json.loads(lzma.decompress((release / f"{name}.json.xz").read_bytes()))


def save(answers, folder, name):
    """Store answers so that `recorded` finds them. `xzless` shows them."""
    text = json.dumps(answers, indent=1, default=dict, allow_nan=False)
    (folder / f"{name}.json.xz").write_bytes(lzma.compress(text.encode()))


def broken(then, now, where=""):
    """List what was taken away or changed. A mapping may gain keys, at any depth."""
    if isinstance(then, dict) and isinstance(now, Mapping):
        found = []
        for key, value in then.items():
            here = f"{where}/{key}"
            if key not in now:
                found.append(f"{here} is gone")
            else:
                found += broken(value, now[key], here)
        return found
    if isinstance(then, list) and isinstance(now, list | tuple) and len(then) == len(now):
        pairs = enumerate(zip(then, now, strict=True))
        return [fault for index, pair in pairs for fault in broken(*pair, f"{where}/{index}")]
    same = then == now and isinstance(then, bool) == isinstance(now, bool)
    return [] if same else [f"{where} was {then!r}, and is {now!r}"]
