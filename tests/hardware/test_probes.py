"""The probes must do the work that they report."""

import numpy as np
import pytest
from support import require

from ridgeline import sysinfo
from ridgeline.hardware import probes

SHARE = 8192


@pytest.fixture(params=["gcc", "clang"])
def libraries(request, monkeypatch):
    monkeypatch.setenv("CC", require(request.param))
    return probes.load(sysinfo.describe())


def run(library, kind, streams):
    """Two threads, each with a share at the start of a stride twice as long."""
    raw = np.empty(4 * SHARE + 64, np.uint8)
    data = raw[-raw.ctypes.data % 64 :][: 4 * SHARE].view(np.float32).reshape(2, 4, -1)
    data[:] = before = np.random.default_rng(0).random(data.shape, np.float32)
    return before, data, library.function("probe_memory")(2, data.ctypes.data, 2 * SHARE, SHARE, kind, streams, 3)


@pytest.mark.parametrize("streams", [1, 4])
@pytest.mark.parametrize("kind", [probes.COPY, probes.COPY_STREAMING])
def test_copies_move_every_byte(libraries, kind, streams):
    for library in libraries:
        before, after, moved = run(library, kind, streams)
        assert np.array_equal(after, before[:, [0, 0, 2, 3]])
        assert moved == 2 * 3 * SHARE


@pytest.mark.parametrize("streams", [1, 4])
def test_updates_touch_every_byte_once_a_pass(libraries, streams):
    for library in libraries:
        before, after, moved = run(library, probes.UPDATE, streams)
        assert np.array_equal(after, before * np.float32([-1, -1, 1, 1])[:, None])
        assert moved == 2 * 3 * 2 * SHARE
