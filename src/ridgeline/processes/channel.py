"""A `Child`'s own end of things."""

import json
import os
import signal
import socket
from contextlib import suppress
from typing import Any

from ridgeline.processes import keeper

Message = dict[str, Any]


class Channel:
    """Once the owner has gone, it ends the process at once: the user's threads would hold up any other exit."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.setblocking(True)
        self._requests = self._socket.makefile("rb")

    def receive(self) -> Message:
        with suppress(ConnectionError):
            if line := self._requests.readline():
                request: Message = json.loads(line)
                return request
        os._exit(0)

    def send(self, reply: Message) -> None:
        try:
            self._socket.sendall(json.dumps(reply).encode() + b"\n")
        except ConnectionError:
            os._exit(0)

    def forks(self) -> "Channel":
        """Serves `Child.fork`. It returns only in a copy, with that copy's channel."""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that keepers leave no zombies
        while True:
            if not (ends := socket.recv_fds(self._socket, 1, 2)[1]):
                os._exit(0)
            if not os.fork():
                return self._split(*ends)
            for end in ends:
                os.close(end)

    def _split(self, channel: int, line: int) -> "Channel":
        """This process becomes the copy's keeper."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._requests.close()
        self._socket.close()
        os.setsid()
        keeper.adopt_orphans()
        child = os.fork()
        os.setpgid(child, 0)  # in both, so that it is done before either goes on
        os.close(channel if child else line)
        if child:
            keeper.keep(child, line, None)
        return Channel(channel)
