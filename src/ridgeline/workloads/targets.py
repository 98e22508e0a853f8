"""Tells the kinds of target apart."""

from pathlib import Path

from ridgeline.errors import InputError
from ridgeline.workloads.options import Options, Workload


def build(target: str | None, options: Options) -> Workload:
    """Each kind is imported only when named: transformers alone takes seconds."""
    if target is None:
        from ridgeline.workloads import builtin

        return builtin.build(options)
    file, _, function = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    if file.endswith(".py"):
        from ridgeline.workloads import script

        return script.build(Path(file).expanduser(), function, options)
    path = Path(target).expanduser()
    if path.name == "config.json" and path.is_file():
        path = path.parent
    elif path.is_file():
        raise InputError(
            f"Can't profile the file {target}. Give a Hugging Face name or folder, file.py:function, or a "
            "trace or saved profile whose name ends in .json or .json.gz."
        )
    elif not path.is_dir() and (target.startswith((".", "/", "~")) or not target.strip()):
        raise InputError(f"There is no folder {target!r}.")
    from ridgeline.workloads import huggingface

    return huggingface.build(str(path) if path.is_dir() else target, options)
