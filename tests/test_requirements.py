"""pip replaces a package only if a declared range leaves its version out."""

import re
import tomllib
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = list(map(Requirement, chain(PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())))
# What users have, and what those versions bring or allow.
ENVIRONMENTS = {
    "torch 2.6": "torch==2.6.0+cu124 triton==3.2.0 nvidia-cuda-nvrtc-cu12==12.4.127 nvidia-cuda-runtime-cu12==12.4.127",
    "torch 2.9": "torch==2.9.1 triton==3.5.1 nvidia-cuda-nvrtc-cu12==12.8.93 cuda-bindings==12.9.4",
    "torch 2.14": "torch==2.14.1 triton==3.8.0 nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96",
    "transformers 4.56": "transformers==4.56.0 huggingface-hub==0.34.0 tokenizers==0.22.0 safetensors==0.4.3",
    "transformers 5": "transformers==5.0.0 huggingface-hub==1.3.0",
    "NumPy 1.26": "numpy==1.26.0 scipy==1.11.1",
    "NumPy 2": "numpy==2.0.0",
    "others of that age": "chardet==5.2.0 click==8.1.7 psutil==5.9.5 requests==2.32.3 rich==13.9.4 typer==0.16.0",
    "development": re.sub("[#;].*", "", (ROOT / "requirements-dev.txt").read_text()),
}


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_the_ranges_admit_what_is_installed(environment):
    pins = (pin.split("==") for pin in ENVIRONMENTS[environment].split())
    versions = {canonicalize_name(name): version for name, version in pins}
    present = [each for each in DECLARED if each.name in versions]
    assert present
    assert [str(each) for each in present if versions[each.name] not in each.specifier] == []
