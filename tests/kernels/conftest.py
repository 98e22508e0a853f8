import pytest
from support import require

from ridgeline import kernels

from .cases import PACKED, WEIGHT


@pytest.fixture(scope="session", autouse=True)
def _packed_weight(_private_environment):
    require("cc", "gcc", "clang")
    PACKED["weight"] = kernels.pack(WEIGHT)
