"""A spec with a folder of uploads, converted as a DAG would: whatever the listing shows."""

import pytest

from shardmill.build import driver
from shardmill.build.sense import Request
from shardmill.catalog.folder import Folder
from shardmill.errors import GateError
from shardmill.schema.specs import parse_spec
from tests.support.datasets import Converted

COLUMN_GATE = [{"column": "n", "max": 100}]


class Watched:
    def __init__(self, home, uri=None, **settings):
        self.uploads, self.folder = home / "uploads", Folder(uri or home / "dataset")
        self.uploads.mkdir()
        self._settings = {
            "source": str(self.uploads),
            "destination": self.folder.uri,
            "sense": {"quiet_period": 0},
        }
        self.change(**settings)

    def change(self, **settings):
        self._settings |= settings
        self.spec = parse_spec(self._settings)

    def write(self, name, numbers):
        path = self.uploads / f"{name}.csv"
        path.write_text("n,word\n" + "".join(f"{n},{name}\n" for n in numbers))
        return path

    def run(self):
        driver.run(self.spec, Request()).check()

    def take(self, name, numbers):
        self.write(name, numbers)
        self.run()

    def block(self, name, numbers):
        with pytest.raises(GateError):
            self.take(name, numbers)

    def numbers(self):
        return sorted(Converted.at(self.folder.uri).column("n"))
