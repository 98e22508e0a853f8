"""The parent of a `Child`. It ends the child and all that it started once the command has gone, however it went.

The child can't see to that itself: it may be paused, or stuck in C. This can run as a script, so it imports
nothing of ours.
"""

import ctypes
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import NoReturn

import psutil

PR_SET_CHILD_SUBREAPER = 36


def _end_all(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    for _ in range(100):  # one may start another meanwhile
        alive = False
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    alive = True
        if not alive:
            return
        threading.Event().wait(0.01)


def adopt_orphans() -> None:
    """A daemon's parent ends, and it then becomes our child and not init's."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def keep(child: int, line: int, scratch: str | None) -> NoReturn:
    """Writes our pid and the child's to `line`, and later its status. A killed owner closes it without a word."""
    owner = socket.socket(fileno=line)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: owner.shutdown(socket.SHUT_RD))

    def reap() -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == child:
                    with suppress(OSError):
                        owner.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))

    reaper, dismissed = threading.Thread(target=reap, daemon=True), False
    with suppress(OSError):
        owner.sendall(b"%d\n%d\n" % (os.getpid(), child))
    reaper.start()
    with suppress(OSError):
        dismissed = bool(owner.recv(1))
    _end_all(child)
    reaper.join(10)
    if scratch and not dismissed:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _main(command: list[str], line: int, channel: int, scratch: str | None) -> None:
    adopt_orphans()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    child = subprocess.Popen(command, pass_fds=[channel], process_group=0)
    os.close(channel)
    keep(child.pid, line, scratch)


if __name__ == "__main__":
    _main(**json.loads(sys.argv[1]))
