"""Times plain steps on a CUDA device. The host can be several steps ahead of it, and is never made to wait."""

from collections import deque
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

import torch

from ridgeline.capture.internals import cuda
from ridgeline.watching.messages import PlainStep


def is_capturing() -> bool:
    """Into a CUDA graph, which any wait for the device would ruin, and any question about an event."""
    return (
        torch.cuda.is_initialized()
        and cuda.has_context(torch.cuda.current_device())
        and torch.cuda.is_current_stream_capturing()
    )


class _Stamp(NamedTuple):
    event: Any  # it happens once the device has done all that was asked of it before
    host_s: float


class DeviceClock:
    def __init__(self, device: str) -> None:
        self._device = device
        self._spans: deque[tuple[_Stamp | None, _Stamp | None]] = deque()
        self._steps: deque[PlainStep] = deque()
        self._start = self._stamp()

    def _stamp(self) -> _Stamp | None:
        if is_capturing():
            return None
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return _Stamp(event, perf_counter())

    def end_step(self) -> None:
        start, self._start = self._start, self._stamp()
        self._spans.append((start, self._start))

    def restart(self) -> None:
        """After a pause of ours, which is no part of the step even if the device has run dry in it."""
        self._start = self._stamp()

    def retimed(self, steps: Iterable[PlainStep], *, waits: bool) -> Iterator[PlainStep]:
        """Takes a step for each `end_step`, and gives those that the device has finished."""
        self._steps += steps
        while self._steps and not is_capturing():
            start, end = self._spans[0]
            if end and waits:
                end.event.synchronize()
            elif end and not end.event.query():
                return
            self._spans.popleft()
            plain = self._steps.popleft()
            if start and end:
                start.event.synchronize()  # past already, unless the script has changed streams
                apart_s = max(0.0, end.host_s - start.host_s - plain.step.time_s)
                time_s = start.event.elapsed_time(end.event) / 1e3 - apart_s
                yield plain._replace(step=plain.step._replace(time_s=time_s)) if time_s > 0 else plain
