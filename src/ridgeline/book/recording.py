"""A chapter's recorded runs. They ship with the package, so that reading needs neither NVRTC nor torch."""

import io
import runpy
from contextlib import redirect_stdout
from importlib import import_module
from itertools import starmap
from pathlib import Path
from typing import Any

import msgspec

from ridgeline.book.scenes import Recording
from ridgeline.records.chapters import Chapter

FILE = "recorded.json"


def folder(chapter: Chapter) -> Path:
    return Path(__file__).parent / "chapters" / chapter.slug


def experiment(chapter: Chapter) -> Any:
    return import_module(f"ridgeline.book.chapters.{chapter.slug}")


def record(chapter: Chapter) -> Recording:
    """Runs the example, and the kernel under every setting."""
    with redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(folder(chapter) / "example.py"))
    module = experiment(chapter)
    return Recording(printed.getvalue(), list(starmap(module.run, module.SETTINGS.items())))


def saved(chapter: Chapter) -> Recording:
    return msgspec.json.decode((folder(chapter) / FILE).read_bytes(), type=Recording)
