"""What can be checked of the dev container without building it."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from support import require

from ridgeline.records.chapters import PORT

ROOT = Path(__file__).parents[1]
CONFIGS = {"cpu": ROOT / ".devcontainer/devcontainer.json", "gpu": ROOT / ".devcontainer/gpu/devcontainer.json"}
# It logs its arguments, and the pins that they name.
PIP = '#!/bin/sh\necho "$*" >>calls\nif [ "$2" = --requirement ]; then cp "$3" pins; fi\n'


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_book_keeps_its_port_and_the_user_exists(kind):
    config = json.loads(CONFIGS[kind].read_text())
    assert config["forwardPorts"] == [PORT]
    assert config["portsAttributes"][str(PORT)]["requireLocalPort"]  # the server refuses any other port in Host
    assert ("--gpus=all" in config["runArgs"]) == (kind == "gpu")
    assert f"USER {config['remoteUser']}\n" in (CONFIGS[kind].parent / config["build"]["dockerfile"]).read_text()


def test_the_image_has_the_system_packages_that_ci_tests_with():
    in_ci = {name for line in re.findall(r"apt_install (.*)", (ROOT / ".ci/run").read_text()) for name in line.split()}
    in_image = set(re.findall(r"[\w.+-]+", (ROOT / ".devcontainer/Dockerfile").read_text()))
    assert in_ci - in_image == {"python3-venv"}  # the base image has its own Python


@pytest.mark.parametrize("kind", CONFIGS)
def test_setting_up_asks_pip_for_every_extra_and_the_right_torch(kind, tmp_path):
    shutil.copytree(ROOT / ".devcontainer", tmp_path / ".devcontainer")
    shutil.copy(ROOT / "requirements-dev.txt", tmp_path)
    (pip := tmp_path / ".venv/bin/pip").parent.mkdir(parents=True)
    pip.write_text(PIP)
    pip.chmod(0o755)

    shell, *arguments = json.loads(CONFIGS[kind].read_text())["postCreateCommand"].split()
    subprocess.run([require(shell), *arguments], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)

    calls, pins = (tmp_path / "calls").read_text(), (tmp_path / "pins").read_text()
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(",".join(re.findall(r"\.\[(.*?)\]", calls)).split(",")) == set(extras)
    assert ("/whl/cpu" in calls) == (kind == "cpu")
    assert "torch==" in pins
    assert (tmp_path / ".venv/.ready").exists()
