"""Processes in place of containers, for the stand-in Kubernetes node and the fake Cloud Run."""

import os
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from pathlib import Path

HOLD = "exec sleep 600"
"""A script for a worker that runs until it is stopped."""


class Containers:
    """Runs each worker's real command, unless the test has scripted that attempt."""

    def __init__(self, folder):
        self.folder = folder
        self.disk = folder / "disk"
        """The workers' home, working and temporary folder."""
        self.disk.mkdir(parents=True)
        self.started = []
        self.scripts = defaultdict(list)
        self.otherwise = None
        """A script for the attempts that have none of their own."""

    def script(self, index, *attempts):
        """Shell scripts for this index's next attempts. In them, "$@" is the real command."""
        self.scripts[index].extend(attempts)

    def start(self, index, command, env):
        script = self.scripts[index].pop(0) if self.scripts[index] else self.otherwise or 'exec "$@"'
        inherited = ("NO_GCE_CHECK", "GCE_METADATA_HOST", "GCE_METADATA_IP", "NUMBA_CACHE_DIR", "PYTHONPATH")
        inherited += ("AWS_EC2_METADATA_DISABLED",)
        image = {
            **{name: os.environ[name] for name in inherited if name in os.environ},
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
            "HOME": str(self.disk),
            "TMPDIR": str(self.disk),
        }
        self.started.append(Container(index, ["sh", "-c", script, "sh", *command], {**image, **env}, self))
        return self.started[-1]

    def running(self):
        return [container for container in self.started if container.poll() is None]

    def attempts(self, index):
        return sum(container.index == index for container in self.started)

    def reset(self):
        for container in self.started:
            container.kill()
            container.wait()
        self.started, self.otherwise = [], None
        self.scripts.clear()


class Container(subprocess.Popen):
    def __init__(self, index, command, env, host):
        self.index, self.env = index, env
        with tempfile.NamedTemporaryFile(dir=host.folder, suffix=".log", delete=False) as log:
            self.log = Path(log.name)
            super().__init__(command, env=env, cwd=host.disk, stdout=log, stderr=log)

    def status(self):
        """Its exit status as a shell reports it, or None while it runs."""
        code = self.poll()
        return 128 - code if code and code < 0 else code


class Loop:
    """Calls `step` over and over in a thread, inside `with`. What it raises is raised on leaving."""

    def __enter__(self):
        self._stopped, self._error = threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()
        self.containers.reset()
        if self._error:
            raise self._error

    def _run(self):
        try:
            while not self._stopped.wait(0.2):
                self.step()
        except Exception as error:
            self._error = error
            raise
