"""Collects what a script's process sends, and chooses the steps that its report describes."""

from msgspec.structs import replace

from ridgeline.records import Hardware, Profile
from ridgeline.records.script import Ending
from ridgeline.roofline.company import Company
from ridgeline.roofline.script import profile_of
from ridgeline.roofline.seen import Seen
from ridgeline.watching.leads import RANKS
from ridgeline.watching.messages import Began, Note, Place, PlainStep, Probe, Totals, TracedStep, WorkerSamples

MAX_WORKER_SAMPLES = 5000
OWN_RANKS = (
    "The script started its other ranks itself, so the report and its throughput are those of rank {} alone, of {}. "
    "Its time in collectives includes waiting for the others. For all of them, use torchrun ... -m ridgeline run."
)


class Inbox:
    def __init__(self, name: str, roofs: Hardware | None) -> None:
        self.notes: list[str] = []
        self._name, self._roofs = name, roofs
        self._earlier: Seen | None = None  # the best of those that another kind of step has replaced
        self._seen = Seen("script")
        self._is_reported = False

    @property
    def speaks(self) -> bool:
        """Whether it is for this process to say that there is no profile."""
        return True

    def _placed(self, place: Place) -> None:
        self.add(Note(OWN_RANKS.format(*place)))

    def add(self, message: Began | TracedStep | PlainStep | Probe | WorkerSamples | Totals | Place | Note) -> None:
        seen = self._seen
        match message:
            case Began(kind):
                self._earlier, self._seen, self._is_reported = self.source, Seen(kind, totals=seen.totals), False
                self._seen.place = seen.place
            case TracedStep():
                seen.traced.append(message)
            case PlainStep():
                seen.plain.append(message)
            case WorkerSamples() if not self._is_reported and len(seen.workers) < MAX_WORKER_SAMPLES:
                seen.workers.append(message)
            case Probe():
                seen.probe = message
            case Place():
                seen.place = message
                self._placed(message)
            case Totals():
                seen.totals = message
            case Note(text) if text not in self.notes:
                self.notes.append(text)

    @property
    def source(self) -> Seen:
        def merit(seen: Seen) -> tuple[bool, int, bool]:
            return bool(seen.traced or seen.plain), RANKS[seen.kind], bool(seen.plain)

        return max(self._seen, self._earlier or self._seen, key=merit)

    def profile(self, ending: Ending, company: Company | None = None) -> Profile | None:
        seen, latest, self._is_reported = self.source, self._seen.totals, True
        if seen.totals and latest:
            run = seen.totals.run
            since_s = latest.run.wall_s - run.wall_s  # after an earlier kind's last step
            run = replace(run, ending=ending, wall_s=latest.run.wall_s, other_s=run.other_s + max(0.0, since_s))
            seen.totals = seen.totals._replace(run=run, paths=latest.paths)
        profile = profile_of(self._name, seen, self._roofs, self.notes, company)
        return profile if profile and (seen.kind != "script" or len(profile.rows) > 1) else None
