import numpy as np

from shardmill.rows.recycler import Recycler
from shardmill.storage.local import LocalStore


def test_a_buffer_is_lent_again_only_once_nothing_refers_to_it():
    recycler = Recycler()
    upload = recycler.lend(1000)[:10].data
    address = np.frombuffer(upload, np.uint8).ctypes.data
    other = recycler.lend(1000)
    assert other.ctypes.data != address
    del upload
    assert recycler.lend(900).ctypes.data == address


def test_a_large_file_is_written_whole_from_a_page_boundary_or_not(tmp_path):
    data = Recycler().lend(3 * 2**20 + 123)
    data[:] = np.random.default_rng(0).integers(0, 256, len(data))
    for offset in (0, 1):
        assert LocalStore().create(str(tmp_path / f"{offset}"), data[offset:].data)
        assert (tmp_path / f"{offset}").read_bytes() == data[offset:].tobytes()
