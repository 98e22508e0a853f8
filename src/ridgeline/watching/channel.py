"""The script's end of its connection to the reporter, and the care that our work in its process takes."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from ridgeline.watching.messages import Message, Report


@contextmanager
def signals_deferred() -> Iterator[None]:
    """A handler that raised halfway would leave a message or the profiler broken. It runs right afterwards."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals() if is_main}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    received: list[int] = []
    for number in handlers:
        signal.signal(number, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for pending in received:
            signal.raise_signal(pending)


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._connection = Connection(descriptor)
        self._unanswered = 0
        self.status = 0  # the reporter's
        # The reporter learns of a killed script when the last copy closes.
        os.register_at_fork(after_in_child=self._connection.close)

    def send(self, messages: Iterable[Message]) -> None:
        """The script goes on if the reporter has gone."""
        for message in messages:
            with suppress(OSError):
                self._connection.send(message)

    def report(self, request: Report) -> None:
        with suppress(OSError, EOFError):
            with signals_deferred():
                self._connection.send(request)
                self._unanswered += 1
            while self._unanswered:  # Ctrl-C may have cut an earlier wait short
                self.status = self._connection.recv_bytes()[0]
                self._unanswered -= 1
