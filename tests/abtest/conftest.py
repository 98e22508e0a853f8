import os
import subprocess

import pytest
from support import require


class Project:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)

    def git(self, *arguments):
        return subprocess.run(["git", *map(str, arguments)], cwd=self.root, check=True, capture_output=True).stdout

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        return self

    def commit(self, files):
        if not (self.root / ".git").exists():
            self.git("init", "--initial-branch=main")
        self.write(files).git("add", "--all")
        self.git("commit", "--message", "A change")
        return self

    def snapshot(self):
        """Everything in it, .git included."""
        paths = sorted(self.root.rglob("*"))
        return [(path, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Makes folders and repositories, with none of this machine's settings for git."""
    require("git")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Someone")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "someone@example.com")
    return lambda name="repo": Project(tmp_path.resolve() / name)
