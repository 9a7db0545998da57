"""Making and reading datasets through the real steps."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from shardmill.build import driver
from shardmill.build.sense import Request
from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.catalog.rejects import read_rejects
from shardmill.catalog.scan import scan
from shardmill.format.manifest import Manifest
from shardmill.rows.plain import plain_rows
from shardmill.schema.specs import parse_spec
from tests.support.machine import program


@dataclass
class Converted:
    uri: str
    manifest: Manifest

    @classmethod
    def at(cls, uri, version=None):
        return cls(str(uri), versions.resolve(Folder(uri), version))

    @property
    def folder(self):
        return Folder(self.uri)

    @property
    def types(self):
        return {column.name: column.type for column in self.manifest.columns}

    @property
    def notes(self):
        return "\n".join(self.manifest.notes)

    def rows(self, split=None):
        """As `shardmill cat` prints them."""
        names, folder = list(self.types), self.folder
        shards = self.manifest.samples if split == "sample" else self.manifest.shards
        return [
            dict(zip(names, row, strict=True))
            for shard in shards
            if split in (None, "sample", shard.split)
            for rows in scan(folder, self.manifest, [shard])
            for row in plain_rows(rows)
        ]

    def column(self, name, split=None):
        return [row[name] for row in self.rows(split)]

    def rejects(self):
        return sorted(read_rejects(self.folder, self.manifest))


def upload(folder, content, name=None):
    """Write a CSV file under a name of its own, or under the given one."""
    folder = Path(folder) / "uploads"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (name or f"{len(list(folder.iterdir())):04d}.csv")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def convert(tmp_path, sources, *, request=None, **settings):
    """Convert CSV text, a path or a list of them, into `tmp_path / "dataset"` unless `destination` is set."""

    def is_text(source):
        return isinstance(source, bytes) or (
            isinstance(source, str) and not source.startswith(("/", "gs://", "s3://"))
        )

    listed = sources if isinstance(sources, list | tuple) else [sources]
    named = tuple(str(upload(tmp_path, source) if is_text(source) else source) for source in listed)
    spec = parse_spec(
        {**settings, "destination": str(settings.get("destination", Path(tmp_path) / "dataset"))}
    )
    driver.run(spec, Request(named=named, **request or {})).check()
    return Converted.at(spec.destination)


def in_order(tmp_path, sources, **settings):
    return convert(
        tmp_path, sources, **{**settings, "output": {"shuffle": False, **settings.get("output", {})}}
    )


def shardmill(*arguments, status=0, **options):
    """Run the command, and check its exit status and that it printed no traceback."""
    done = subprocess.run(
        [program("shardmill"), *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done
