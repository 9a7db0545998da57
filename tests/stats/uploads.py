"""Named CSV files, and the dataset that they are converted into."""

import json

import pyarrow as pa
import pyarrow.csv

from tests.support.datasets import convert, shardmill


class Uploads:
    def __init__(self, home, uri=None):
        self.folder, self.uri = home / "uploads", uri or str(home / "dataset")
        self.folder.mkdir(parents=True, exist_ok=True)

    def write(self, files):
        """Each file is CSV text, or arrays by column name."""
        paths = [self.folder / f"{name}.csv" for name in files]
        for path, content in zip(paths, files.values(), strict=True):
            if isinstance(content, str):
                path.write_text(content)
            else:
                pyarrow.csv.write_csv(pa.table(content), path)
        return paths

    def convert(self, files, **settings):
        return convert(self.folder.parent, self.write(files), destination=self.uri, **settings).manifest


def stats(uri, *options):
    return json.loads(shardmill("stats", uri, "--json", *options).stdout)
