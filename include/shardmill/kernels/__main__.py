"""A helper process: `python -m shardmill.kernels MODULE:KERNEL...` compiles those that nobody else has."""

import gc
import pkgutil
import sys

if __name__ == "__main__":
    sys.modules["scipy"] = None  # type: ignore[assignment]  # Numba would import it only to find BLAS
    gc.disable()  # compiling keeps nearly all that it makes, and this process is short-lived
    for name in sys.argv[1:]:
        pkgutil.resolve_name(name).compile()
