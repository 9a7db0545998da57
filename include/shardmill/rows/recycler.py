"""Large buffers that are used again, since the first touch of a page costs more than filling it."""

import mmap
import threading
import weakref

import numpy as np
from numpy.typing import NDArray


def fresh(size: int) -> NDArray[np.uint8]:
    """Allocate a buffer that will not be used again."""
    return np.empty(size, np.uint8)


def keep_freed_memory() -> None:
    """Have the allocator reuse the few MB of a file or a request, and not hand them back to the system.

    glibc keeps freed memory up to twice the largest block that it has handed back. This one is never touched.
    """
    fresh(16 * 2**20)


class Recycler:
    """Lends buffers that start on a page, and takes each back once nothing refers to it. Thread-safe."""

    def __init__(self) -> None:
        self._free: list[NDArray[np.uint8]] = []
        self._lock = threading.Lock()

    def lend(self, size: int) -> NDArray[np.uint8]:
        """Lend the smallest idle buffer that fits. If none does, drop them all for a new one.

        A new one has a quarter to spare, so that it also fits later loans of about this size.
        """
        with self._lock:
            idle = sorted((self._free.pop() for _ in range(len(self._free))), key=len)
            fitting = [buffer for buffer in idle if len(buffer) >= size + mmap.PAGESIZE]
            buffer = fitting[0] if fitting else fresh(size + size // 4 + mmap.PAGESIZE)
            self._free += fitting[1:] + (idle[: len(idle) - len(fitting)] if fitting else [])
        start = -buffer.ctypes.data % mmap.PAGESIZE
        # Through a memoryview, so that slices of the loan keep the loan alive, and not just the buffer.
        loan = np.frombuffer(buffer[start : start + size].data, np.uint8)
        weakref.finalize(loan, self._free.append, buffer).atexit = False
        return loan
