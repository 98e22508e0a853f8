"""Simulated histories as a trace that Perfetto opens: a process for each PE of each row."""

from typing import Any

import msgspec

from ridgeline.errors import InputError
from ridgeline.records.simulation import Result
from ridgeline.simulator.events import History, Span

TRACKS = ("dma", "fetch", "gemm", "math", "store")  # a stack's time is the sum of its PEs' DMA tracks
MAX_EVENTS = 2_000_000


class Timeline:
    def __init__(self) -> None:
        self._events: list[dict[str, Any]] = []
        self._processes = 0

    def add(self, result: Result, history: History) -> None:
        """A track for each engine, then one for each slot, where a DMA stage shows its latency and queueing."""
        placed = [(TRACKS.index(name), span) for name in TRACKS for span in history.engines[name]]
        placed += [(len(TRACKS) + span.slot, span) for spans in history.stages.values() for span in spans]
        if len(self._events) + len(placed) > MAX_EVENTS:
            raise InputError(f"The timeline would pass {MAX_EVENTS:,} events. Choose fewer --shapes or --variants.")
        first, pes = self._processes + 1, 1 + max(span.pe for _, span in placed)
        self._processes += pes
        for pe in range(pes):
            self._name("process", first + pe, 0, f"{result.name} {result.variant}, PE {pe} (simulated)")
        # Perfetto takes thread ids to be unique across processes.
        tracks = sorted({(span.pe, track) for track, span in placed})
        threads = {key: len(self._events) + at for at, key in enumerate(tracks)}
        for (pe, track), thread in threads.items():
            name = TRACKS[track] if track < len(TRACKS) else f"slot {track - len(TRACKS)}"
            self._name("thread", first + pe, thread, name)
        self._events += [_slice(span, first + span.pe, threads[span.pe, track]) for track, span in placed]

    def _name(self, kind: str, pid: int, tid: int, name: str) -> None:
        self._events.append({"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}})

    def to_json(self) -> bytes:
        if not self._events:
            raise InputError(
                "Nothing was simulated, so there is no timeline. Raise --tile-limit, or use a smaller shape."
            )
        return msgspec.json.encode({"displayTimeUnit": "ns", "traceEvents": self._events})


def _slice(span: Span, pid: int, tid: int) -> dict[str, Any]:
    """Perfetto keeps whole ns. Rounding both ends keeps neighbours from overlapping."""
    start, end = round(span.start_ns), round(span.end_ns)
    args = {"tile": span.tile, "exact_ns": round(span.end_ns - span.start_ns, 4)}
    args |= {"bytes": span.bytes} if span.bytes else {}
    return {
        "ph": "X",
        "name": span.stage,
        "pid": pid,
        "tid": tid,
        "ts": start / 1e3,
        "dur": (end - start) / 1e3,
        "args": args,
    }
