"""A Python process that answers requests. They are lines of JSON on pipes of their own, so it may print anything."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from ridgeline import sysinfo

Message = dict[str, Any]
KEEPER = Path(__file__).with_name("keeper.py")
LOOK_EVERY_S = 0.5  # for processes that left the child's group. It takes milliseconds


class Ended(Exception):
    """The text says how."""


class TimedOut(Exception):
    pass


class Child:
    """Calls `main(channel)` of `module`. What it prints goes to `on_output`, or else to our stderr.

    `scratch` is a folder to delete if this process is killed before it can.
    """

    def __init__(
        self,
        module: str,
        *,
        env: Mapping[str, str],
        on_output: Callable[[bytes], None] | None = None,
        scratch: Path | None = None,
    ) -> None:
        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        self._log, their_log = os.pipe()  # not a file, which a print in an endless loop would fill the disk with
        os.set_blocking(self._log, False)
        self._open = [self._requests, self._replies, self._log, their_log]  # with a writer left, the log never ends
        self._on_output, self._unread = on_output, bytearray()
        self._strays: list[psutil.Process] = []
        self._looked_s = 0.0
        self._line, their_line = socket.socketpair()
        pipes = [their_requests, their_replies]
        # With -c, a process that multiprocessing spawns has no main module to import again. -u unbuffers printf too.
        code = f"from {__name__} import Channel; from {module} import main; main(Channel(*{pipes}))"
        job = {"command": [sys.executable, "-P", "-u", "-c", code], "line": their_line.fileno(), "pipes": pipes}
        with sysinfo.unpinned(), their_line:
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", KEEPER, json.dumps(job | {"scratch": scratch and str(scratch)})],
                stdin=subprocess.DEVNULL,
                stdout=their_log if on_output else 2,
                stderr=their_log if on_output else 2,
                env={**os.environ, **env},
                pass_fds=(*pipes, their_line.fileno()),
                start_new_session=True,  # Ctrl-C is ours to act on
            )
        for pipe in pipes:
            os.close(pipe)
        self._pid = self._hear(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.kill()
        self._line.close()
        while self._open:
            os.close(self._open.pop())

    def kill(self) -> None:
        """Returns once it has ended, with all that it started."""
        if self._keeper.returncode is None:
            self._signal_group(signal.SIGKILL)
            with suppress(OSError):
                self._line.sendall(b"\n")
            self._keeper.wait()

    def send(self, request: Message) -> None:
        data = json.dumps(request).encode() + b"\n"
        with suppress(BrokenPipeError):  # it has ended, and the reading finds out how
            while data:
                data = data[os.write(self._requests, data) :]

    def receive(self, timeout_s: float) -> Message:
        """After `TimedOut` it is still running."""
        left_s = timeout_s
        while b"\n" not in self._unread:
            if left_s <= 0:
                raise TimedOut
            start, wait_s = time.monotonic(), min(left_s, 1.0)
            ready = select.select([self._replies, self._log, self._line.fileno()], [], [], wait_s)[0]
            self.read_output()
            left_s -= min(time.monotonic() - start, 2 * wait_s)  # any more, and it was we who were suspended
            if self._replies in ready and (data := os.read(self._replies, 2**20)):
                self._unread += data
            elif self._replies in ready or self._line.fileno() in ready:  # a child of its own can hold the pipe open
                raise Ended(self._ending())
        line, _, self._unread = self._unread.partition(b"\n")
        reply: Message = json.loads(line)
        return reply

    def read_output(self) -> None:
        if self._on_output:
            with suppress(BlockingIOError):
                self._on_output(os.read(self._log, 2**20))

    def pause(self) -> None:
        """Stops its threads and every process that it started."""
        self._signal_group(signal.SIGSTOP)
        if time.monotonic() - self._looked_s > LOOK_EVERY_S:
            self._strays, self._looked_s = self._outside_the_group(), time.monotonic()
        self._signal_strays(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_strays(signal.SIGCONT)
        self._signal_group(signal.SIGCONT)

    def abort(self) -> None:
        """With faulthandler on, it prints where its threads were."""
        if self._pid and self._keeper.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGABRT)
            self._hear(2)
        self.kill()

    def _outside_the_group(self) -> list[psutil.Process]:
        found = []
        with suppress(psutil.Error):
            for process in psutil.Process(self._keeper.pid).children(recursive=True):
                with suppress(OSError):
                    if os.getpgid(process.pid) != self._pid:
                        found.append(process)
        return found

    def _signal_strays(self, number: int) -> None:
        for process in self._strays:
            with suppress(psutil.Error):
                process.send_signal(number)

    def _signal_group(self, number: int) -> None:
        if self._pid and self._keeper.returncode is None:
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


class Channel:
    """The child's end."""

    def __init__(self, requests: int, replies: int) -> None:
        for pipe in (requests, replies):
            os.set_inheritable(pipe, False)
        self._requests, self._replies = os.fdopen(requests), os.fdopen(replies, "w")

    def receive(self) -> Message:
        if not (line := self._requests.readline()):
            os._exit(0)  # the command has gone, and the user's threads would hold up any other exit
        request: Message = json.loads(line)
        return request

    def send(self, reply: Message) -> None:
        try:
            print(json.dumps(reply), file=self._replies, flush=True)
        except BrokenPipeError:
            os._exit(0)
