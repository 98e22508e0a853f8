"""torch's OpenMP runtime, which our C runs on too."""

import ctypes
import importlib.util
import os
import sys
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

SOFT_PAUSE = 1  # omp_pause_soft: the threads end, and the settings stay


@cache
def share_torchs() -> None:
    """Loads it first, so that ours binds to that copy and not to the system's."""
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).with_name("lib") if spec and spec.origin else None
    for path in (*folder.glob("libgomp*.so.1"), *folder.glob("libomp.dylib")) if folder else ():
        with suppress(OSError):
            runtime = ctypes.CDLL(str(path), mode=ctypes.RTLD_GLOBAL)
            if path.name.startswith("libgomp"):
                _survive_forks(runtime)


def _survive_forks(runtime: ctypes.CDLL) -> None:
    """A forked child has none of its parent's threads, and GNU's runtime would wait for them for ever.

    So they are ended before a fork, and each process starts its own when it next needs them.
    """
    if hasattr(runtime, "omp_pause_resource_all"):
        os.register_at_fork(before=partial(runtime.omp_pause_resource_all, SOFT_PAUSE))
    else:  # before gcc 9
        os.register_at_fork(after_in_child=lambda: "torch" in sys.modules and sys.modules["torch"].set_num_threads(1))
