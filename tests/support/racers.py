"""What each process of a race runs. It is a module of its own so that they can share one import."""

import os

from tests.support.datasets import convert


def convert_when_all_are_ready(barrier, source, destination, environment):
    os.environ.update(environment)
    barrier.wait()
    convert("", source, destination=destination)
