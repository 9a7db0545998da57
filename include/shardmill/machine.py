"""How much of this machine a process may use. In a container that is less than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """Count the cores that this process may run on, or fewer if its container has a CPU limit."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            if len(numbers := _numbers(group, names)) == 2:
                limits.append(math.ceil(numbers[0] / numbers[1]))
    return min(limits)


def usable_memory(root: Path = Path("/")) -> int:
    """Give the bytes of memory that the machine has, or fewer if this process's container has a limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _control_groups(root, "memory"):
        limits += _numbers(group, ["memory.max"]) + _numbers(group, ["memory.limit_in_bytes"])
    return min(limits)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """Give the folders of this process's cgroup and of those above it, in either version of cgroups."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, own = root / "sys/fs/cgroup" / (controllers and controller), Path(path.lstrip("/"))
                yield from (mount / folder for folder in (own, *own.parents))


def _numbers(group: Path, names: list[str]) -> list[int]:
    """Read the numbers in some files. There are none if a file is absent or says that there is no limit."""
    try:
        words = [word for name in names for word in (group / name).read_text().split()]
    except OSError:
        return []
    return list(map(int, words)) if all(word.isdecimal() for word in words) else []
