"""Datasets on mounted file systems, which other machines and users write to as well."""

import errno
import fcntl
import os
import stat

import pytest

import shardmill
from shardmill.errors import UsageError
from shardmill.storage import store_for


def tag_twice(folder):
    shardmill.convert(folder / "a.csv", to=folder / "dataset")
    for name in ("one", "two"):
        shardmill.tag(folder / "dataset", name)


@pytest.mark.parametrize(
    ("module", "call", "code", "lacking"),
    [
        (os, "link", errno.ENOSYS, "hard links"),  # gcsfuse
        (os, "link", errno.EPERM, "hard links"),  # exFAT
        (os, "link", errno.ENOTSUP, "hard links"),  # SMB
        (fcntl, "flock", errno.ENOLCK, "locks"),  # NFS with no lock manager
    ],
)
def test_a_file_system_that_cannot_keep_writers_apart_is_refused_for_good(
    tmp_path, monkeypatch, module, call, code, lacking
):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    (tmp_path / "a.csv").write_text("n\n1\n")
    monkeypatch.setattr(module, call, unsupported)
    with pytest.raises(UsageError, match=f"has no {lacking}.*gcsfuse, give its own URI"):
        tag_twice(tmp_path)


def test_an_update_holds_a_lock_that_nfs_shares_between_machines(tmp_path, monkeypatch):
    """NFS passes on only the lock of a regular file that is open for writing."""
    path, lock, modes = tmp_path / "tags.json", fcntl.flock, []

    def noted(file, operation):
        modes.append(fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE)
        lock(file, operation)

    def change(old):
        with path.open("r+b") as other, pytest.raises(BlockingIOError):
            lock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return old + b"+"

    path.write_bytes(b"x")
    monkeypatch.setattr(fcntl, "flock", noted)
    store_for(str(path)).update(str(path), change)
    assert (path.read_bytes(), modes) == (b"x+", [os.O_RDWR])


@pytest.mark.parametrize("exists", [False, True])
def test_an_update_sees_the_one_that_came_first(tmp_path, monkeypatch, exists):
    path, lock = tmp_path / "tags.json", fcntl.flock
    store, rivals = store_for(str(path)), [lambda: store.put(str(path), b"+")]

    def overtaken(call):
        return lambda *given: (rivals and rivals.pop()(), call(*given))[1]

    if exists:
        path.touch()
    monkeypatch.setattr(fcntl, "flock", overtaken(lock))
    store.update(str(path), overtaken(lambda old: (old or b"") + b"+"))
    assert path.read_bytes() == b"++"


@pytest.mark.parametrize(("mode", "expected"), [(0o2770, (0o2770, 0o660)), (0o770, (0o700, 0o600))])
def test_the_group_can_write_in_new_folders_only_if_theirs_is_shared(tmp_path, mode, expected):
    tmp_path.chmod(mode)
    before = os.umask(0o077)
    try:
        store_for(str(tmp_path)).put(str(tmp_path / "a/b/file"), b"x")
    finally:
        os.umask(before)
    assert tuple(stat.S_IMODE((tmp_path / made).stat().st_mode) for made in ("a/b", "a/b/file")) == expected
