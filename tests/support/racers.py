"""python -m tests.support.racers DATASET SOURCE...: one process per source, all starting at once.

They are forked, so that the kernels are loaded only once.
"""

import multiprocessing
import sys

from tests.support.datasets import convert


def _convert(barrier, source, destination):
    barrier.wait()
    convert("", source, destination=destination)


if __name__ == "__main__":
    destination, *sources = sys.argv[1:]
    context = multiprocessing.get_context("fork")
    start = context.Barrier(len(sources))
    racers = [context.Process(target=_convert, args=(start, source, destination)) for source in sources]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    sys.exit(any(racer.exitcode for racer in racers))
