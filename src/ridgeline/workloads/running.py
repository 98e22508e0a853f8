"""Builds a target on the device and threads that were asked for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ridgeline import sysinfo
from ridgeline.progress import stage
from ridgeline.workloads import targets
from ridgeline.workloads.options import Options, Workload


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
