"""memory_task.py read DATASET, or memory_task.py COMMAND...: do that in this process, and print its cost.

The last line is JSON: the peak memory of the largest process, and the CPU time of all after the imports.
"""

import atexit
import json
import re
import resource
import sys
from importlib import import_module
from pathlib import Path


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def print_cost(began: float) -> None:
    # `getrusage` would count the peak of the process that started this one.
    own = int(re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[1])
    peak = max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    print(json.dumps({"peak_mib": round(peak / 1024), "cpu_seconds": round(cpu_seconds() - began, 3)}))


def read(dataset: str) -> None:
    for _ in import_module("shardmill").load(dataset).batches(impute="zero"):
        pass


if __name__ == "__main__":
    reading = sys.argv[1] == "read"
    sys.modules["scipy"] = None  # as the command does, before Numba is imported
    import_module("shardmill.read.loops" if reading else "shardmill.build.driver")
    atexit.register(print_cost, cpu_seconds())
    if reading:
        read(sys.argv[2])
    else:
        import_module("shardmill.__main__").start()
