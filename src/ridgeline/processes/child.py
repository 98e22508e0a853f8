"""A Python process that answers requests. They are lines of JSON on a socket of their own, so it may print anything."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import psutil

from ridgeline import sysinfo
from ridgeline.processes import keeper
from ridgeline.processes.channel import Channel, Message

LOOK_EVERY_S = 0.5  # for processes that left the child's group. It takes milliseconds
STOP_S = 0.25  # to wait for a process that can't stop yet, as when it waits for a disk
AT_REST = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)


class Ended(Exception):
    """The text says how."""


class TimedOut(Exception):
    pass


class Child:
    """Make one with `start` or `fork`."""

    def __init__(self, launch: Callable[[int, int], None], on_output: Callable[[bytes], None] | None = None) -> None:
        """`launch` is given the far ends of the channel and of the line to the keeper."""
        self._on_output, self._unread = on_output, bytearray()
        self._family: list[psutil.Process] = []
        self._looked_s, self._is_over = 0.0, False
        self._exits = ExitStack()
        self._logs: list[int] = []
        (self._channel, channel), (self._line, line) = socket.socketpair(), socket.socketpair()
        with channel, line:
            launch(channel.fileno(), line.fileno())
        self._keeper_pid, self._pid = self._hear(None), self._hear(None)

    @classmethod
    def start(
        cls,
        module: str,
        *,
        env: Mapping[str, str],
        on_output: Callable[[bytes], None] | None = None,
        scratch: Path | None = None,
    ) -> Self:
        """Calls `main(channel)` of `module`. What it prints goes to `on_output`, or else to our stderr.

        `scratch` is a folder to delete if this process is killed before it can.
        """
        exits = ExitStack()
        log, their_log = os.pipe()  # not a file, which a print in an endless loop would fill the disk with
        os.set_blocking(log, False)
        for end in (log, their_log):  # with a writer left, the log never ends
            exits.callback(os.close, end)

        def launch(channel: int, line: int) -> None:
            # With -c, what multiprocessing spawns has no main module to import again. -u unbuffers printf too.
            code = f"from {Channel.__module__} import Channel; from {module} import main; main(Channel({channel}))"
            job = {"command": [sys.executable, "-P", "-u", "-c", code], "line": line, "channel": channel}
            with sysinfo.unpinned():
                process = subprocess.Popen(
                    [sys.executable, "-P", keeper.__file__, json.dumps(job | {"scratch": scratch and str(scratch)})],
                    stdin=subprocess.DEVNULL,
                    stdout=their_log if on_output else 2,
                    stderr=their_log if on_output else 2,
                    env={**os.environ, **env},
                    pass_fds=(channel, line),
                    start_new_session=True,  # Ctrl-C is ours to act on
                )
            exits.callback(process.wait)

        child = cls(launch, on_output)
        child._exits, child._logs = exits, [log]
        return child

    def fork(self) -> "Child":
        """A copy of this one, which must be waiting in `Channel.forks`. It has everything imported already."""

        def launch(channel: int, line: int) -> None:
            with suppress(OSError):  # it has ended, and so the copy seems to have
                socket.send_fds(self._channel, [b"\n"], [channel, line])

        return Child(launch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        with self._exits, self._channel, self._line:
            self.kill()

    def kill(self) -> None:
        """Returns once it has ended, with all that it started."""
        self._signal_group(signal.SIGKILL)
        if not self._is_over:
            self._is_over = True
            with suppress(OSError):
                self._line.sendall(b"\n")
            while self._hear(None) is not None:  # the keeper is the last to go
                pass

    def send(self, request: Message) -> None:
        with suppress(ConnectionError):  # it has ended, and the reading finds out how
            self._channel.sendall(json.dumps(request).encode() + b"\n")

    def receive(self, timeout_s: float) -> Message:
        """After `TimedOut` it is still running."""
        left_s = timeout_s
        while b"\n" not in self._unread:
            if left_s <= 0:
                raise TimedOut
            start, wait_s = time.monotonic(), min(left_s, 1.0)
            ready = select.select([self._channel.fileno(), self._line.fileno(), *self._logs], [], [], wait_s)[0]
            self.read_output()
            left_s -= min(time.monotonic() - start, 2 * wait_s)  # any more, and it was we who were suspended
            if self._channel.fileno() in ready and (data := self._read()):
                self._unread += data
            elif set(ready) - set(self._logs):  # or the keeper has its status, while a child of its own holds on
                raise Ended(self._ending())
        line, _, self._unread = self._unread.partition(b"\n")
        reply: Message = json.loads(line)
        return reply

    def _read(self) -> bytes:
        try:
            return self._channel.recv(2**20)
        except ConnectionResetError:  # it ended with a request unread
            return b""

    def read_output(self) -> None:
        if self._on_output:
            with suppress(BlockingIOError):
                self._on_output(os.read(self._logs[0], 2**20))

    def pause(self) -> None:
        """Stops its threads and every process that it started."""
        self._signal_group(signal.SIGSTOP)
        if time.monotonic() - self._looked_s > LOOK_EVERY_S:
            with suppress(psutil.Error):
                self._family = psutil.Process(self._keeper_pid).children(recursive=True) if self._pid else []
            self._looked_s = time.monotonic()
        self._signal_strays(signal.SIGSTOP)
        deadline = time.monotonic() + STOP_S
        for process in self._family:  # the other threads run on until the one that got the signal has had a core
            with suppress(psutil.Error):
                while process.status() not in AT_REST and time.monotonic() < deadline:
                    time.sleep(1e-4)

    def resume(self) -> None:
        self._signal_strays(signal.SIGCONT)
        self._signal_group(signal.SIGCONT)

    def abort(self) -> None:
        """With faulthandler on, it prints where its threads were."""
        if self._pid and not self._is_over:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGABRT)
            self._hear(2)
        self.kill()

    def _signal_strays(self, number: int) -> None:
        for process in self._family:
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(process.pid) != self._pid:
                    process.send_signal(number)

    def _signal_group(self, number: int) -> None:
        if self._pid and not self._is_over:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)

    def _hear(self, timeout_s: float | None) -> int | None:
        """The keeper's next number."""
        self._line.settimeout(timeout_s)
        text = b""
        with suppress(OSError):
            while not text.endswith(b"\n") and (byte := self._line.recv(1)):
                text += byte
        return int(text) if text.endswith(b"\n") else None

    def _ending(self) -> str:
        status = self._hear(5)
        self.kill()
        if status is None:
            return "it stopped answering"
        if status >= 0:
            return f"it ended the process, with status {status}"
        return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
