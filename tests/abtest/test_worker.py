import threading

import msgspec
import torch
from support import PAPER_CPU

from ridgeline.abtest import worker
from ridgeline.diffing import paired
from ridgeline.diffing.paired import Round, Turn
from ridgeline.records import Profile
from ridgeline.report.diff import text
from ridgeline.workloads.options import Workload


def test_one_recorded_call_of_each_side_gives_rows_and_memory(monkeypatch):
    monkeypatch.setattr("ridgeline.hardware.local.measure", lambda *_: PAPER_CPU)
    x = torch.ones(512, 512)
    replies = [worker._record(Workload("w", step, {})) for step in (lambda: x + 1, lambda: x.repeat(4, 1))]
    profiles = [msgspec.json.decode(reply["profile"], type=Profile) for reply in replies]
    rounds = [Round(Turn(1, 1.0, 1.0), Turn(1, 3.0, 3.0))] * 4
    note = "Both sides ran what is in the work tree: [a](b).py."
    diff = paired.compare(
        [rounds], profiles, ("a", "b"), threshold=0.05, memory_threshold=0.05, elapsed_s=1, more_notes=[note]
    )
    assert (diff.verdict, diff.ratio, diff.memory.exceeded) == ("slower", 3, True)
    assert {("aten::add", "vanished"), ("aten::repeat", "appeared")} <= {(row.op, row.status) for row in diff.rows}
    assert "of one call each" in diff.notes[0]
    assert "work tree: `[a](b).py`" in text.markdown(diff, 10)


def test_a_thread_of_the_users_is_a_helper_and_the_compilers_is_not(monkeypatch):
    monkeypatch.setattr("multiprocessing.active_children", list)
    for name, is_helper in (("prefetch", True), ("InductorSubproc", False)):
        monkeypatch.setattr(worker.threads, "others", lambda name=name: [threading.Thread(name=name)])
        assert worker._has_helpers() == is_helper
