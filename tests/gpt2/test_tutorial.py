import re
from pathlib import Path

from support import OPS

from ridgeline.gpt2 import model

PAGE = (Path(__file__).parents[2] / "docs/concepts/layernorm-backward.md").read_text(encoding="utf-8")


def blocks(label):
    found = re.findall(rf"^```{label}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    assert found
    return found


def test_its_python_runs():
    exec("\n".join(blocks("python")), {})


def test_the_lines_that_it_quotes_are_in_the_source():
    for label, source in (("c", OPS / "layernorm/backward.c"), ("python model.py", Path(model.__file__))):
        lines = (line.strip() for line in source.read_text(encoding="utf-8").splitlines())
        for quoted in "".join(blocks(label)).splitlines():
            assert quoted.strip() in lines, quoted  # which uses them up, so the order counts too
