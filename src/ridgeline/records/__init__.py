"""The records that every other package speaks in."""

from ridgeline.records.diff import Change, Diff
from ridgeline.records.hardware import LEVELS, Hardware, MatmulRate, SweepPoint
from ridgeline.records.ladder import Ladder, Rung
from ridgeline.records.ops import Allocation, Arg, Kernel, Op, Sparse, Tensor
from ridgeline.records.profile import BETWEEN_OPS, COLLECTIVE, Bound, Finding, Layer, OpGroup, Phase, Profile, Row
from ridgeline.records.samples import Samples
from ridgeline.records.source import Frame, Site
from ridgeline.records.timeline import Collective, IdleCause, Split, Straggler, Timeline
from ridgeline.records.work import Work
