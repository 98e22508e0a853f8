"""What a command imports decides how soon it answers. benchmarks/start_up.py has the times."""

import re
import subprocess
import sys

import pytest
from support import FIXTURES

from ridgeline.cli import COMMANDS

HEAVY = {"altair", "huggingface_hub", "jinja2", "simpy", "torch", "transformers", "vl_convert"}
PROFILE, TRACE = FIXTURES / "profile-1.json", FIXTURES / "profile-1-trace.json"
RUN_EACH = """
import sys
from typer.testing import CliRunner
from ridgeline.cli import app
for line in sys.stdin:
    print(CliRunner().invoke(app, line.split()).exit_code)
print(*sys.modules)
"""


def after(*lines):
    """The exit statuses, and the modules of a fresh process that has run these commands."""
    shown = subprocess.check_output([sys.executable, "-c", RUN_EACH], input="\n".join(lines), text=True)
    *statuses, modules = shown.splitlines()
    return list(map(int, statuses)), set(modules.split())


def test_the_list_of_commands_loads_none_of_them():
    statuses, modules = after("--help", "--version", "prfile")
    assert statuses == [0, 0, 2]
    ours = {name for name in modules if name.startswith("ridgeline.")}
    assert ours == {"ridgeline.cli", "ridgeline.lazy", "ridgeline.presenting"}


def test_no_commands_help_imports_a_library_for_arithmetic_or_drawing():
    statuses, modules = after(*(f"{name} --help" for name in COMMANDS), "route fit -h")
    assert set(statuses) == {0}
    assert not modules & {*HEAVY, "numpy", "scipy", "filelock", "psutil"}


@pytest.mark.parametrize("arguments", [("profile", TRACE), ("diff", PROFILE, PROFILE, "--markdown", "-o", "out.json")])
def test_reading_imports_nothing_that_runs_a_model_or_draws(cli, arguments):
    log = cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    packages = set(re.findall(r"^import time:.*\| +(\w+)", log, re.MULTILINE))
    assert "msgspec" in packages
    assert not packages & HEAVY
