"""Tells the kinds of target apart."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ridgeline.errors import InputError
from ridgeline.workloads.configs import is_config
from ridgeline.workloads.options import Options, Workload


def as_script(target: str) -> tuple[Path, str] | None:
    """The file and function of file.py:function. The function is empty if none is named."""
    file, _, function = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    return (Path(file).expanduser(), function) if file.endswith(".py") else None


def model_source(target: str | None) -> str | None:
    """What transformers should load, or None for another kind of target."""
    if target is None or as_script(target):
        return None
    path = Path(target).expanduser()
    if is_config(target) and path.name != "config.json":
        return str(path)
    if path.name == "config.json" and path.is_file():
        path = path.parent
    elif path.is_file():
        raise InputError(
            f"Can't profile the file {target}. Give a Hugging Face name or folder, file.py:function, or a "
            "trace or saved profile whose name ends in .json or .json.gz."
        )
    elif path.name == "config.json":
        raise InputError(f"There is no file {target}.")
    elif not path.is_dir() and (target.startswith((".", "/", "~")) or not target.strip()):
        raise InputError(f"There is no folder {target!r}.")
    return str(path) if path.is_dir() else target


def build(target: str | None, options: Options) -> Workload:
    """Each kind is imported only when named: transformers alone takes seconds."""
    if source := model_source(target):
        from ridgeline.workloads import huggingface

        return huggingface.build(source, options)
    from ridgeline.workloads import builtin, gpuless, script, weightless

    named = target and as_script(target)
    make = partial(script.build, *named, options) if named else partial(builtin.build, options)
    if not options.weightless:
        return make()
    with weightless.explaining(target or "The built-in GPT"), weightless.building() as fake, gpuless.on_the_cpu():
        workload = make()

    def step() -> object:
        with gpuless.on_the_cpu():
            return workload.step()

    return replace(workload, step=weightless.running(step, fake))
