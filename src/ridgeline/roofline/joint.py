"""The inbox of one rank among several. Only one of them gets a profile, which tells of them all."""

from msgspec.structs import replace

from ridgeline.records import Hardware, Profile
from ridgeline.records.script import Ending
from ridgeline.roofline import gathering
from ridgeline.roofline.company import Company, Summary
from ridgeline.roofline.inbox import Inbox
from ridgeline.roofline.seen import Seen
from ridgeline.watching.board import Board, Job
from ridgeline.watching.messages import Place

CLEAN: tuple[Ending, ...] = ("running", "finished", "stopped")
NOT_SENT = "The straggler's rows and lines didn't arrive, so these are another rank's."


class JointInbox(Inbox):
    """The ranks meet once for each kind of step. After that, only the writer's own totals are brought up to date."""

    def __init__(self, name: str, roofs: Hardware | None, job: Job) -> None:
        super().__init__(name, roofs)
        self._job, self._meetings = job, 0
        self._discussed: Seen | None = None
        self._outcome: gathering.Outcome | None = None

    @property
    def speaks(self) -> bool:
        return self._outcome is not None

    def _placed(self, place: Place) -> None:
        """The other ranks are watched too."""

    def profile(self, ending: Ending, company: Company | None = None) -> Profile | None:
        if (seen := self.source) is not self._discussed:
            self._outcome, self._discussed = self._meet(seen, ending), seen
        if not self._outcome or not (company := self._outcome.company):
            return None
        theirs = self._outcome.profile
        if not (own := super().profile(ending, company)):
            return theirs
        if theirs:
            return replace(theirs, run=own.run)
        return own if company.shown == self._job.rank else replace(own, notes=[*own.notes, NOT_SENT])

    def _meet(self, seen: Seen, ending: Ending) -> gathering.Outcome | None:
        def summarise() -> Summary | None:
            return seen.summary if Inbox.profile(self, ending) else None

        self._meetings += 1
        return gathering.gather(
            Board(self._job, self._meetings),
            summarise if seen.plain or any(len(each.calls) > 1 for each in seen.traced) else None,
            lambda company: Inbox.profile(self, ending, company),
            gathering.USUAL if ending in CLEAN else gathering.AFTER_A_FAULT,
        )
