"""Where the reporters of a job's ranks leave each other notes: the store that torchrun keeps for its workers.

It is reached as a client, under keys of our own. A store that has gone, or has stopped answering, holds nothing.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
ANSWER_S = 20.0
POLL_S = 0.05
PIECE_BYTES = 4 * 2**20  # the store refuses a value of more than twice that


class Job(NamedTuple):
    rank: int
    world: int
    host: str
    port: int
    attempt: str

    @staticmethod
    def of_launcher() -> "Job | None":
        """None unless this process was started as one of several ranks."""
        try:
            rank, world, port = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "MASTER_PORT"))
            attempt = "/".join(os.environ.get(f"TORCHELASTIC_{name}", "") for name in ("RUN_ID", "RESTART_COUNT"))
            return Job(rank, world, os.environ["MASTER_ADDR"], port, attempt) if world > max(1, rank) >= 0 else None
        except (KeyError, ValueError):
            return None


class Board:
    """Each `meeting` has its own keys."""

    def __init__(self, job: Job, meeting: int) -> None:
        os.environ["TORCH_CPP_LOG_LEVEL"] = "FATAL"  # a lost connection gets a note, and not torch's stack trace
        from torch.distributed import TCPStore

        def connect(_: None) -> Any:
            socket.create_connection((job.host, job.port), ANSWER_S).close()  # torch would go on trying
            return TCPStore(job.host, job.port, timeout=timedelta(seconds=ANSWER_S), wait_for_workers=False)

        self.job, self._prefix = job, f"ridgeline/{job.attempt}/{meeting}/"
        self._is_lost = False
        self._store: Any = None
        self._store = self._ask(connect)

    def _ask(self, question: Callable[[Any], T]) -> T | None:
        """On another thread, since not all of torch's calls heed the time-out."""
        answers: list[T] = []

        def ask() -> None:
            with suppress(OSError, RuntimeError, ValueError, OverflowError):
                answers.append(question(self._store))

        if not self._is_lost:
            (thread := threading.Thread(target=ask, daemon=True)).start()
            thread.join(ANSWER_S)
        self._is_lost = not answers
        return answers[0] if answers else None

    def post(self, key: str, data: bytes) -> None:
        def post(store: Any) -> None:
            for at in range(0, len(data), PIECE_BYTES):
                store.append(f"{self._prefix}{key}/data", data[at : at + PIECE_BYTES])
            store.set(self._prefix + key, "")
            store.check([self._prefix + key])  # the others only send, and this process may be about to end

        self._ask(post)

    def collect(self, keys: Sequence[str], wait_s: float) -> dict[str, bytes]:
        """Those that are posted in time."""
        found: dict[str, bytes] = {}
        deadline = time.monotonic() + wait_s

        def fetch(store: Any, wanted: Sequence[str]) -> bool:
            if is_ready := store.check([self._prefix + key for key in wanted]):
                found.update(zip(wanted, store.multi_get([f"{self._prefix}{key}/data" for key in wanted]), strict=True))
            return bool(is_ready)

        while keys and not self._ask(lambda store: fetch(store, keys)) and not self._is_lost:
            if time.monotonic() >= deadline:
                self._ask(lambda store: [fetch(store, [key]) for key in keys])
                break
            time.sleep(POLL_S)
        return dict(found)

    def claim(self, key: str, *, otherwise: bool) -> bool:
        """True for the first rank that asks. `otherwise` is the answer without a store."""
        own = str(self.job.rank).encode()
        holder = self._ask(lambda store: store.compare_set(self._prefix + key, "", own))
        return otherwise if holder is None else bool(holder == own)
