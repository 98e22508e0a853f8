"""How long Linux kept this process's threads waiting for a core. Other systems don't say."""

from contextlib import suppress
from pathlib import Path

WORKING = 0.25  # of the busiest thread's CPU time


class Waits:
    """Of the threads that exist when it is made."""

    def __init__(self, tasks: Path = Path("/proc/self/task")) -> None:
        self._ran_and_waited_ns = dict.fromkeys(tasks.glob("*/schedstat"), (0, 0))
        self.of_working_s()

    def of_working_s(self) -> list[float]:
        """Each working thread's wait since it was last asked."""
        threads = []
        for path, (ran_before_ns, waited_before_ns) in self._ran_and_waited_ns.items():
            with suppress(OSError, ValueError):  # the thread has ended
                ran_ns, waited_ns, _ = map(int, path.read_bytes().split())
                self._ran_and_waited_ns[path] = ran_ns, waited_ns
                threads.append((ran_ns - ran_before_ns, waited_ns - waited_before_ns))
        # An idle pool's threads wait too, between their looks for work, and hold nothing up.
        working_ns = WORKING * max((ran_ns for ran_ns, _ in threads), default=0)
        return [waited_ns * 1e-9 for ran_ns, waited_ns in threads if ran_ns >= working_ns > 0]
