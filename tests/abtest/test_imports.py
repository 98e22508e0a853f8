"""Which code each side gets. A script runs in each one's environment, without the seconds that torch takes."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ridgeline.abtest import checkout, git, origins, versions
from ridgeline.abtest.side import environment, start_up_environment
from ridgeline.errors import InputError

RUN = """
import json, os, runpy, sitecustomize, sys
file, folder = sys.argv[1:]
os.chdir(folder)
sys.path.insert(0, os.path.dirname(file))
value = runpy.run_path(file)["value"]
modules = {n: os.path.realpath(m.__file__) for n, m in sys.modules.items() if getattr(m, "__file__", None)}
print(json.dumps([value, modules, [file, *modules.values(), *map(os.path.realpath, sitecustomize.sources)]]))
"""
BENCH = "from pkg.model import value"
FINDER = """
import importlib.util, sys
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "pkg" else None
sys.meta_path.append(Finder)
"""


def package(value, folder="src/pkg"):
    return {f"{folder}/__init__.py": "", f"{folder}/model.py": f"value = {value!r}"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Returns the value that each side's script arrives at, and the notes."""

    def both(folder, target, new=None, *, ref="main", path=(), also_loaded=()):
        monkeypatch.chdir(folder)
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, path)))
        scratch = Path(tempfile.mkdtemp(dir=tmp_path)).resolve()
        pair = versions.of_files(f"{target}:f", f"{new}:f") if new else checkout.against(f"{target}:f", ref, scratch)
        values, loaded = [], []
        for role, version, other in (("old", *pair), ("new", *reversed(pair))):
            command = [sys.executable, "-P", "-c", RUN, version.file, version.folder]
            env = os.environ | start_up_environment() | environment(role, version, other, scratch)
            done = subprocess.run(command, env=env, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"{role}: {done.stderr}")
            value, modules, files = json.loads(done.stdout)
            values.append(value)
            loaded.append(origins.Loaded(version, modules, [*files, *map(str, also_loaded)]))
        return values, origins.check(*loaded)

    return both


@pytest.fixture
def repo(project):
    return project().commit(package("old") | {"bench/bench.py": BENCH}).write(package("new"))


def test_the_repository_is_left_as_it_was(repo, run, tmp_path):
    repo.write({"staged.txt": "1"}).git("stash", "push", "--include-untracked", "staged.txt")
    repo.write({"staged.txt": "2"}).git("add", "staged.txt")
    repo.git("config", "core.splitIndex", "true")
    for name in ("post-checkout", "post-index-change", "reference-transaction", "watch"):
        repo.write({f".git/hooks/{name}": f"#!/bin/sh\ntouch {tmp_path}/hooked\n"})
        (repo.root / ".git/hooks" / name).chmod(0o755)
    repo.git("config", "core.fsmonitor", repo.root / ".git/hooks/watch")
    os.utime(repo.root / "bench/bench.py", (1, 1))  # `git diff` or `git status` would now write the index
    before = repo.snapshot()
    assert run(repo.root, "bench/bench.py", path=["src"]) == (["old", "new"], [])
    assert repo.snapshot() == before
    assert not (tmp_path / "hooked").exists()


@pytest.mark.parametrize("how", ["PYTHONPATH", "pth", "finder", "links", "absolute", "beside"])
def test_the_old_side_imports_the_commit_however_the_package_is_found(repo, project, run, how):
    source, site = repo.root / "src", project("site")
    path = [source] if how == "PYTHONPATH" else [site.root]
    if how == "pth":  # through a sitecustomize of the user's, which must still run
        site.write({"sitecustomize.py": f"import site; site.addsitedir({str(site.root)!r})", "pkg.pth": str(source)})
    elif how == "finder":
        site.write({"sitecustomize.py": FINDER.format(str(source / "pkg/__init__.py"))})
    elif how == "links":  # setuptools' strict editable install
        (site.root / "pkg").mkdir()
        for name in ("__init__.py", "model.py"):
            (site.root / "pkg" / name).symlink_to(source / "pkg" / name)
    elif how != "PYTHONPATH":
        place = repr(str(source)) if how == "absolute" else "__file__.rsplit('/', 2)[0] + '/src'"
        repo.commit(package("old") | {"bench/bench.py": f"import sys; sys.path.insert(0, {place})\n{BENCH}"})
        repo.write(package("new"))
    assert run(repo.root / "bench", "bench.py", path=path)[0] == ["old", "new"]


def test_a_python_that_the_step_starts_gets_the_same_code(repo, run):
    script = "import subprocess as s, sys; value = s.getoutput(sys.executable + " + repr(f" -c '{BENCH}; print(value)'")
    assert run(repo.write({"b.py": f"import pkg; {script})"}).root, "b.py", path=["src"])[0] == ["old", "new"]


def test_modules_come_and_go_with_the_commit(project, run):
    script = "import pkg\ntry:\n from pkg.fast import value\nexcept ImportError:\n from pkg.slow import value"
    repo = project().commit({"src/pkg/__init__.py": "", "src/pkg/slow.py": "value = 'slow'", "bench.py": script})
    (repo.root / "src/pkg/slow.py").unlink()
    repo.write({"src/pkg/fast.py": "value = 'fast'", "src/extra.py": "value = 1"})
    assert run(repo.root, "bench.py", path=["src"])[0] == ["slow", "fast"]
    with pytest.raises(RuntimeError, match=r"(?s)^old: .*'extra' at main\. Only the work tree has it"):
        run(repo.write({"other.py": "from extra import value"}).root, "other.py", path=["src"])


def test_the_copy_is_a_checkout_and_has_the_data(project, run, monkeypatch):
    monkeypatch.setattr(git, "LARGE_BYTES", 4)
    project("outside").write({"x": "beside"})
    names = ["config", "hidden", "weights", "link/x", "../outside/x", "data/deep/x", "cache/x", "bench/x.log", "loose"]
    script = f"value = [open(name).read() for name in {names}] + [open(__file__ + '.txt').read()]"
    repo = project().write({"config": "old config", "hidden": "$Format:%H$", "weights": "weights"})
    (repo.root / "link").symlink_to("../outside")
    attributes = "hidden export-ignore export-subst"
    repo.commit({"bench/b.py": script, ".gitattributes": attributes, ".gitignore": "cache/\n*.log"})
    repo.write(dict.fromkeys([*names[5:], "bench/b.py.txt"], "data") | {"config": "new config"})
    rest = ["$Format:%H$", "weights", "beside", "beside", *["data"] * 5]
    assert run(repo.root, "bench/b.py")[0] == [["old config", *rest], ["new config", *rest]]


def test_a_submodule_is_taken_at_the_commit_that_was_pinned(project, run):
    library, repo = project("library").commit(package("old", "pkg")), project().commit({"bench.py": BENCH})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", library.root, "vendor")
    repo.commit({})
    project("repo/vendor").commit(package("new", "pkg"))
    before = repo.snapshot()
    assert run(repo.root, "bench.py", path=["vendor"])[0] == ["old", "new"]
    assert repo.snapshot() == before


def test_a_linked_worktree_and_a_shallow_clone(repo, project, run):
    repo.commit({})
    repo.git("worktree", "add", "../linked")
    assert run(project("linked").root, "bench/bench.py", ref="HEAD~1", path=["src"])[0] == ["old", "new"]
    repo.git("clone", "--depth=1", repo.root.as_uri(), "../shallow")
    shallow = project("shallow").write(package("newer"))
    assert run(shallow.root, "bench/bench.py", ref="origin/main", path=["src"])[0] == ["new", "newer"]
    with pytest.raises(InputError, match=r"Unknown ref 'HEAD~1'.*shallow clone"):
        run(shallow.root, "bench/bench.py", ref="HEAD~1")


def test_a_benchmark_that_the_commit_lacks_comes_from_the_work_tree(repo, run):
    repo.write({"speed/b.py": "from helper import value", "speed/helper.py": BENCH, "alone.py": "value = 1"})
    values, (note,) = run(repo.root, "speed/b.py", path=["src"])
    assert values == ["old", "new"]
    assert note.endswith("work tree: speed/b.py, speed/helper.py.")
    with pytest.raises(InputError, match=r"alone\.py isn't in main, and imports nothing that is"):
        run(repo.root, "alone.py")


def test_it_says_if_no_imported_file_changed(repo, run):
    values, notes = run(repo.commit({}).root, "bench/bench.py", path=["src"])
    assert (values, notes) == (["new"] * 2, ["The step imports 3 files of the repository, and none has changed."])


@pytest.mark.parametrize("installed", ["old", "new", "older still"])
def test_an_installed_copy_is_refused(repo, project, run, installed):
    site = project("env/site-packages").write(package(installed, "pkg"))
    with pytest.raises(InputError, match=r"import pkg from one installed copy.*src/pkg/model\.py"):
        run(repo.root, "bench/bench.py", path=[site.root])


def test_an_environment_in_the_work_tree_is_no_part_of_it(repo, run):
    repo.write({"env/site-packages/dependency.py": "", "b.py": f"import dependency; {BENCH}"})
    assert run(repo.root, "b.py", path=["src", "env/site-packages"])[0] == ["old", "new"]


def test_code_loaded_by_an_absolute_path_is_refused(repo, run):
    script = f"import importlib.util as u; s = u.spec_from_file_location('m', {str(repo.root / 'src/pkg/model.py')!r})"
    repo.write({"b.py": f"{script}; m = u.module_from_spec(s); s.loader.exec_module(m); value = m.value"})
    with pytest.raises(InputError, match=r"The old side.*ran the other side's src/pkg/model\.py"):
        run(repo.root, "b.py")


def test_what_was_built_is_shared_unless_its_source_changed(repo, run):
    repo.commit({".gitignore": "*.so\n_version.py", "op.c": "1", "b.py": "from pkg._version import value"})
    repo.write({"src/pkg/_version.py": "value = 1", "op.so": ""})
    values, notes = run(repo.root, "b.py", path=["src"], also_loaded=[repo.root / "op.so"])
    assert values == [1, 1]
    assert notes[0].endswith("work tree: op.so, src/pkg/_version.py.")
    with pytest.raises(InputError, match=r"op\.so.*op\.c changed since main"):
        run(repo.write({"op.c": "2"}).root, "b.py", path=["src"], also_loaded=[repo.root / "op.so"])


@pytest.mark.parametrize(("old", "new"), [("a", "b"), ("b/old", "b"), ("a", "a/new")])
def test_two_folders_keep_to_their_own_package_whichever_is_installed(project, run, tmp_path, old, new):
    for folder, value in ((old, "old"), (new, "new")):
        project(folder).write(package(value) | {"bench/b.py": BENCH})
    for installed in (old, new):
        found = run(tmp_path, f"{old}/bench/b.py", f"{new}/bench/b.py", path=[f"{installed}/src"])
        assert found == (["old", "new"], [])


def test_two_folders_may_share_what_only_one_has(project, run):
    top = project().write(package("both") | {"b.py": BENCH, "baseline/b.py": BENCH})
    assert run(top.root, "baseline/b.py", "b.py", path=["src"]) == (["both", "both"], [])


@pytest.mark.parametrize(
    ("ref", "said"),
    [
        ("mian", "Unknown ref 'mian'"),
        ("main:src", "Unknown ref"),
        ("main..main", "Unknown ref"),
        ("--output=x", "takes a branch, tag or commit"),
        ("", "takes a branch, tag or commit"),
        ("theirs", "Did you mean origin/theirs"),
    ],
)
def test_a_bad_ref(repo, run, ref, said):
    repo.git("remote", "add", "origin", repo.root)
    repo.git("update-ref", "refs/remotes/origin/theirs", "HEAD")
    with pytest.raises(InputError, match=said):
        run(repo.root, "bench/bench.py", ref=ref)
