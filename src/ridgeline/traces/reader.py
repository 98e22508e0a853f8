"""Streams a trace's events in batches, so that neither the file nor all its events are ever in memory."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.traces import repair
from ridgeline.traces.schema import Device, Distributed, Event, Header, RawHeader

T = TypeVar("T")
SCHEMA_VERSION = 1
MAX_EVENT_BYTES = 32 * 2**20
EVENTS_START = re.compile(rb'"traceEvents"\s{0,99}:\s{0,99}\[')
BARE_START = re.compile(rb"\s{0,999}\[")  # the older profiler wrote only the list
BETWEEN = re.compile(rb'(?<=\})\s*,\s*(?=\{\s*"(?:ph|name|cat|args|pid|tid|ts|dur|bp|id|s)")')
EVENTS_END = re.compile(rb"(?:\A|(?<=\}))\s*(?:,\s*)?\]")
NEXT_BEGUN = re.compile(rb'(?<=\})\s*,\s*(?:\{\s*(?:"\w*)?)?\Z')  # too little of it for BETWEEN to see
UNREADABLE = (msgspec.DecodeError, UnicodeError)

_batch = msgspec.json.Decoder(list[Event], strict=False)
_header = msgspec.json.Decoder(RawHeader)


class Reader:
    """`start` holds the file's first bytes, and `at` is where its list of events opens."""

    def __init__(self, path: Path, start: bytes, at: re.Match[bytes], rest: Iterator[bytes]) -> None:
        self.path = path
        self._first, self._rest = start[at.end() :], rest
        self._bare = at.re is BARE_START
        self._tail: list[bytes] | None = None  # what follows the events, once their list has closed
        self._repaired = self._skipped = 0
        self._cut_short = False
        self.header = Header()
        if not self._bare:
            self._read_header(start[: at.start()] + b'"traceEvents":0}')

    def batches(self) -> Iterator[list[Event]]:
        for piece, is_last in self._pieces():
            if self._tail is not None:
                self._tail += (b",", bytes(piece))
                continue
            try:
                yield _batch.decode(b"".join((b"[", piece, b"]")))
            except UNREADABLE:
                yield self._one_by_one(piece, is_last)
        tail = b"".join(self._tail or ())
        if EVENTS_START.search(tail):
            raise InputError(f"{self.path} holds several traces end to end. Give them as a folder or an archive.")
        self._cut_short = self._tail is None or not (self._bare or tail.rstrip().endswith(b"}"))
        if not (self._cut_short or self._bare):
            self._read_header(b'{"traceEvents":0' + tail)

    def caveats(self) -> list[str]:
        said = {
            "The trace is cut short, as by a killed job. Its whole events were loaded.": self._cut_short,
            f"The trace isn't valid JSON. {units.plural(self._repaired, 'part')} of it, such as a name with an "
            "unescaped character, had to be repaired.": self._repaired,
            f"{units.plural(self._skipped, 'damaged part')} of the trace had to be left out.": self._skipped,
        }
        return [caveat for caveat, applies in said.items() if applies]

    def _pieces(self) -> Iterator[tuple[bytes | memoryview, bool]]:
        """Runs of whole events, and last whatever is left."""
        pending, searched = self._first, 0
        while True:
            cut = _last_boundary(pending, searched)
            if cut:
                yield memoryview(pending)[: cut.start()], False
                pending = pending[cut.end() :]
            elif len(pending) > MAX_EVENT_BYTES:
                raise InputError(f"{self.path} has an event of over {MAX_EVENT_BYTES >> 20} MiB, the limit.")
            if (chunk := next(self._rest, None)) is None:
                yield pending, True
                return
            pending, searched = pending + chunk, max(0, len(pending) - 4096)

    def _one_by_one(self, piece: bytes | memoryview, is_last: bool) -> list[Event]:
        events = []
        for text in BETWEEN.split(piece):
            if self._tail is not None:
                self._tail += (b",", text)
            elif found := (
                self._decode(_batch, b"[%b]" % text, mend=False)
                or self._final(text)
                or self._decode(_batch, b"[%b]" % NEXT_BEGUN.sub(b"", text.rstrip(b"\0")))
            ):
                events += found
            elif is_last and text.rstrip().endswith(b"}") and (ends := list(EVENTS_END.finditer(text))):
                self._tail = [text[ends[-1].end() :]]
                self._skipped += 1
            elif not is_last:  # else it is the half-written one
                self._skipped += 1
        return events

    def _final(self, text: bytes) -> list[Event] | None:
        """The last events, if the list's closing bracket follows them."""
        for end in islice(EVENTS_END.finditer(text), 20):
            if events := self._decode(_batch, b"[%b]" % text[: end.start()]) if end.start() else [Event()]:
                self._tail = [text[end.end() :]]
                return events
        return None

    def _decode(self, decoder: msgspec.json.Decoder[T], text: bytes, *, mend: bool = True) -> T | None:
        with suppress(*UNREADABLE):
            return decoder.decode(text)
        for attempt in repair.attempts(text) if mend else ():
            with suppress(*UNREADABLE):
                record = decoder.decode(attempt)
                self._repaired += 1
                return record
        return None

    def _read_header(self, text: bytes) -> None:
        if (found := self._decode(_header, text)) is None:
            self._skipped += 1
            return
        version = re.match(rb'"?(\d{1,9})', found.version)
        if version and int(version[1]) > SCHEMA_VERSION:
            raise InputError(
                f"{self.path} has trace format {int(version[1])}, and this Ridgeline reads up to {SCHEMA_VERSION}. "
                "Upgrade Ridgeline."
            )
        # One that is absent or malformed is reported as missing, and doesn't cost the other.
        with suppress(*UNREADABLE):
            self.header.devices = msgspec.json.decode(found.devices, type=list[Device], strict=False)
        with suppress(*UNREADABLE):
            self.header.distributed = msgspec.json.decode(found.distributed, type=Distributed, strict=False)


def _last_boundary(data: bytes, searched: int) -> re.Match[bytes] | None:
    for start in (max(searched, len(data) - 2**14), searched):
        if found := list(BETWEEN.finditer(data, start)):
            return found[-1]
    return None
