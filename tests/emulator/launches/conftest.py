import pytest
from support import require_extra


@pytest.fixture(autouse=True)
def _nvrtc():
    require_extra("cuda", "cuda")
