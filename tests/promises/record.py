"""Record what a release stores, for the tests in this folder to hold every later one to it.

    python -m tests.promises.record 023e728 tests/golden/0.2.0

The commit is taken from git and run in a process of its own. The folder must be new: a recording is
never made again, since a test that fails against it has found a broken promise.
"""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.machine import ROOT


def record_commit(commit, folder):
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit, "include"], cwd=ROOT, capture_output=True, check=True)
    with TemporaryDirectory() as scratch:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(scratch, filter="data")
        code = "import sys; from tests.promises.record import record; record(*sys.argv[1:])"
        env = os.environ | {"PYTHONPATH": f"{scratch}/include"}
        subprocess.run([sys.executable, "-c", code, folder, scratch], cwd=ROOT, env=env, check=True)


def record(folder, scratch):
    """Record the shardmill that is unpacked in `scratch`."""
    import shardmill
    import tests.conftest  # noqa: F401  it keeps Airflow and Google's clients to this machine
    from tests.promises import features, snapshots
    from tests.promises.recordings import save
    from tests.support.bucket import serve

    assert Path(shardmill.__file__).is_relative_to(scratch), "another shardmill is in the way"
    with serve() as bucket:
        for name in features.SPECS:
            features.make(bucket, name, Path(scratch))
        snapshots.save(bucket, Path(folder) / "histories.tar.xz")
        save({name: features.read_all(name) for name in features.SPECS}, Path(folder), "histories")


if __name__ == "__main__":
    record_commit(sys.argv[1], Path(sys.argv[2]).resolve())
