"""Joins the window to torch and to the process, once the script has imported torch."""

import builtins
import os
import socket
from contextlib import ExitStack
from functools import partial
from threading import get_ident
from typing import Any

import torch

from ridgeline.capture import profiler
from ridgeline.capture.internals import loops
from ridgeline.capture.internals.compiler import around_backends
from ridgeline.capture.stacks import Locator
from ridgeline.watching import naming, ranks, workers
from ridgeline.watching.hooks import Hooks
from ridgeline.watching.imports import Imports
from ridgeline.watching.window import Window


def attach(window: Window, imports: Imports, locator: Locator, reporter: socket.socket) -> None:
    hooks, thread, fork = Hooks(window), get_ident(), ExitStack()
    hooks.install()
    setattr(builtins, naming.MARK, hooks.named)

    def hook_safetensors(module: Any) -> None:
        module.save_file = hooks.saving(module.save_file)

    def before_fork() -> None:
        if get_ident() == thread:
            fork.enter_context(window.forking())

    imports.after("safetensors.torch", hook_safetensors)
    sampled = partial(workers.work, reporter, locator.roots, locator.package)
    loops.in_workers(lambda: sampled if window.is_open and window.is_listening else loops.worker_loop)
    ranks.before_processes(lambda: setattr(window, "has_processes", True))
    around_backends(window.graphs.compiling)
    loops.around_profilers(window.give_way, window.way_is_free)
    profiler.asked_to_stop.append(window.give_way)  # by a script that calls Ridgeline itself
    os.register_at_fork(before=before_fork, after_in_parent=fork.close, after_in_child=window.forked)
    # With a GPU, the profiler would start its driver before the script has chosen which devices it sees.
    if not torch.cuda.device_count():
        window.prepare()
