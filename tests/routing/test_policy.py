import json

import numpy as np
import pytest
from support import FIXTURES

import ridgeline
from ridgeline.errors import InputError

SAVED = FIXTURES / "policy-1.json"


def test_format_1_still_opens():
    policy = ridgeline.Policy.load(str(SAVED))
    assert (policy.format, policy.origin, policy.regret.points) == (1, "measured", 25)
    assert policy.choose(N=64, batch=8) == policy.choose(N=0, batch=0.5) == "cpu"
    assert policy.choose(n=np.int32(2**30), BATCH=np.int32(4)) == "gpu"


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"N": 1}, "takes the sizes batch and N, and was given N"),
        ({"N": 1, "batch": 1, "M": 1}, "takes the sizes"),
        ({"N": 1, "n": 2, "batch": 1}, "takes the sizes"),
        *(({"N": value, "batch": 1}, "N must be a number from 0 up") for value in (-1, "8", None, float("nan"))),
    ],
)
def test_wrong_sizes(sizes, message):
    with pytest.raises(InputError, match=message):
        ridgeline.Policy.load(SAVED).choose(**sizes)


def nested(depth, product="N"):
    return {"product": {product: 1}, "at_most": 1, "then": "cpu", "otherwise": nested(depth - 1)} if depth else "gpu"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade Ridgeline"),
        ({"rule": "npu"}, "isn't among its backends"),
        ({"rule": nested(1, "M")}, "isn't one of its sizes"),
        ({"rule": nested(33)}, "nest more than 32"),
        ({"rule": None}, "isn't a policy"),
        ({"entries": []}, "is a table of policies"),
        ({"source": "x" * 2**20}, "larger than 1 MiB"),
    ],
)
def test_a_file_that_is_no_policy(tmp_path, change, message):
    (path := tmp_path / "a.json").write_text(json.dumps(json.loads(SAVED.read_text()) | change), "utf-16")
    with pytest.raises(InputError, match=message):
        ridgeline.Policy.load(path)
