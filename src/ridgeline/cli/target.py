"""The options that say how a target runs, and building it under them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ridgeline import sysinfo
from ridgeline.progress import stage
from ridgeline.traces import files
from ridgeline.workloads import configs, targets
from ridgeline.workloads.options import Options, Workload, parse_dtype, parse_mode

LARGEST = 2**31 - 1

Mode = Annotated[str | None, typer.Option(help="forward, decode or train.", show_default="forward")]
Batch = Annotated[int | None, typer.Option(min=1, max=LARGEST, metavar="N", help="Batch size.")]
Seq = Annotated[
    int | None, typer.Option(min=1, max=LARGEST, metavar="N", help="Tokens; for decode, those already cached.")
]
Dtype = Annotated[str | None, typer.Option(help="fp32, bf16, fp16 or fp64.", show_default="fp32")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps.", show_default="cpu")]
Threads = Annotated[
    int | None, typer.Option(min=1, max=1024, metavar="N", help="CPU threads.", show_default="usable cores")
]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let a Hugging Face model run its own Python.")
]


def parsed(options: Options) -> Options:
    dtype = None if options.dtype is None else parse_dtype(options.dtype)
    return replace(options, dtype=dtype, mode=None if options.mode is None else parse_mode(options.mode))


def is_saved(target: str) -> bool:
    path = Path(target).expanduser()
    if os.path.isdir(path):  # noqa: PTH112  # never raises
        names = [file.name for file in files.candidates(path)]
        return bool(names) and "config.json" not in names
    return target.lower().endswith(files.SAVED_SUFFIXES) and not configs.is_config(target)


@contextmanager
def built(target: str | None, options: Options, threads: int | None) -> Iterator[Workload]:
    stage("Importing torch")
    import torch

    from ridgeline.hardware.gpu import check_device
    from ridgeline.workloads import memory

    if options.device is not None:
        options = replace(options, device=check_device(options.device))
    if options.device and options.device.startswith("cuda:"):
        torch.cuda.set_device(options.device)
    # torch counts the host's cores even inside a container that may use only a few.
    default = torch.get_num_threads()
    threads = threads or (default if "OMP_NUM_THREADS" in os.environ else min(default, sysinfo.usable_cores()))
    if threads != default:
        torch.set_num_threads(threads)
    with memory.guarded(limit=not torch.cuda.is_available()):
        yield targets.build(target, options)
