import sys
from pathlib import Path

import pytest
import torch  # noqa: F401 (its OpenMP runtime is the one to share)
from support import require

from ridgeline import native

SOURCE = """
#include "team.h"
static void member(void *shared, int rank, int size) { __atomic_fetch_add((int *)shared, 1, __ATOMIC_SEQ_CST); }
int members(int threads) { int count = 0; team_run(threads, member, &count); return count; }
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("RIDGELINE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "members.c").write_text(SOURCE)
    return tmp_path / "members.c"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_each_compiler_runs_on_torchs_openmp(source, monkeypatch, compiler):
    monkeypatch.setenv("CC", require(compiler))
    library = native.load(source)
    assert (library.threaded, library.function("members")(3)) == (True, 3)
    if sys.platform == "linux":
        mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
        assert len({path for path in mapped if Path(path).name.startswith(("libgomp", "libomp"))}) == 1


def test_without_openmp_it_runs_one_thread(source, tmp_path, monkeypatch):
    wrapper = tmp_path / "cc"
    wrapper.write_text(f'#!/bin/sh\ncase "$*" in *-fopenmp*|*-DTEAM_GOMP*) exit 1;; esac\nexec {require("cc")} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    library = native.load(source)
    assert (library.threaded, library.function("members")(3)) == (False, 1)


def test_changed_source_is_built_again(source):
    require("cc")
    native.load(source)
    source.write_text(SOURCE.replace("return count", "return -count"))
    assert native.load(source).function("members")(1) == -1


def test_a_missing_compiler_is_named(source, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(native.BuildError, match="CC names"):
        native.load(source)


def test_with_no_compiler_a_prebuilt_library_is_used_only_if_it_is_whole_and_fits(source, monkeypatch):
    require("cc")
    folder = native.prebuild([source], [], "native")
    with pytest.raises(native.BuildError, match="knows no CPU"):
        native.prebuild([source], [], "abacus")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    with monkeypatch.context() as patch:
        patch.setattr("platform.machine", lambda: "other")
        with pytest.raises(native.BuildError, match="this CPU lacks"):
            native.load(source)
    [library] = folder.glob("*.so")
    library.write_bytes((whole := library.read_bytes())[:-1])
    with pytest.raises(native.BuildError, match="damaged"):
        native.load(source)
    library.write_bytes(whole)
    assert native.load(source).function("members")(3) == 3
    source.write_text(SOURCE + "\n")
    with pytest.raises(native.BuildError, match="ridgeline prepare"):
        native.load(source)
