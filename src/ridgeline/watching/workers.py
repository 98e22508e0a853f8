"""Samples a DataLoader's worker processes, so that waiting for them can be put down to a line of the dataset."""

import _thread
import socket
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from torch.utils.data import get_worker_info

from ridgeline.capture.internals.loops import worker_loop
from ridgeline.capture.sampler import StackSampler
from ridgeline.capture.stacks import Locator
from ridgeline.records import Site
from ridgeline.watching.messages import WAITING, WorkerSamples

SEND_EVERY_S = 0.2
MAX_SITES = 12  # in a datagram


def work(reporter: socket.socket, roots: list[Path], package: str | None, *args: Any, **kwargs: Any) -> None:
    """Takes the place of torch's loop, in a forked or a spawned worker. Its samples grow ever rarer."""
    sampler, locator = StackSampler(), Locator(roots, package, below_here=True)
    started_s = sent_s = time.perf_counter()

    def send() -> None:
        nonlocal sent_s
        span = sent_s, (sent_s := time.perf_counter())
        busy = Counter[Site]()
        for (site, leaf), time_s in sampler.take().spent(span, (), locator).items():
            if site.frames or leaf[0] not in WAITING:
                busy[site._replace(frames=tuple(f._replace(text="") for f in site.frames[-1:]))] += time_s  # type: ignore[assignment]
        info, paths = get_worker_info(), dict(locator.paths)
        samples = WorkerSamples(span, info.num_workers if info else 0, [*busy.most_common(MAX_SITES)], paths)
        with suppress(OSError):
            reporter.send(msgspec.msgpack.encode(samples), socket.MSG_DONTWAIT)

    def keep_sending() -> None:
        while True:
            time.sleep(max(SEND_EVERY_S, (sent_s - started_s) / 20))
            send()

    with sampler.running():
        _thread.start_new_thread(keep_sending, ())
        worker_loop(*args, **kwargs)
    send()
