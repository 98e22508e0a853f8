"""A step's work, whatever hardware runs it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec

from ridgeline import units
from ridgeline.cost.calls import Call
from ridgeline.cost.rows import Scored, build_rows, layer_key
from ridgeline.errors import InputError
from ridgeline.records import BETWEEN_OPS, Hardware, Profile, Row, Samples
from ridgeline.records.source import MemoryKind

MOSTLY_DATA = 0.1
PARTS: dict[MemoryKind, str] = {
    "parameters": "weights",
    "gradients": "gradients",
    "optimizer state": "optimizer",
    "activations": "activations",
    "other": "other",
}
ON_THE_HOST = (
    "The memory leaves out {} that the script holds throughout and that is no part of training's state, such as a "
    "dataset. Add it if the script moves that to the device."
)


@dataclass
class Step:
    name: str
    rows: list[Row]  # a row's time is the one that was measured, or 0
    peak_memory_bytes: int | None = None
    settings: dict[str, str | int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    measured_on: Hardware | None = None
    memory: dict[str, int] | None = None  # the parts of the peak

    @staticmethod
    def of_calls(name: str, calls: Sequence[Call]) -> "Step":
        scored = [Scored(call, layer_key(call), None) for call in calls if call.name != BETWEEN_OPS]
        return Step(name, list(build_rows(scored, defaultdict(lambda: Samples([]))).values()))

    @staticmethod
    def of_profile(profile: Profile) -> "Step":
        """A trace's rows are totals over all its steps and devices. The forecast is for one device's."""
        rows = [row for row in profile.rows if row.op != BETWEEN_OPS and row.calls > 0]
        if profile.is_trace and not any(row.flops and row.shapes for row in rows):
            raise InputError(
                f"{profile.name} has no op with shapes and a cost rule, so its work is unknown. "
                "Record the trace with record_shapes=True, and outside CUDA graphs."
            )
        step = Step(profile.name, rows, profile.peak_memory_bytes, dict(profile.settings), [], profile.hardware)
        if profile.is_trace and (devices := len(profile.timelines)) > 1:
            step.rows = [_share(row, devices) for row in rows]
            step.notes.append(f"The forecast is for the mean of the trace's {devices} devices.")
        if profile.memory and step.peak_memory_bytes:
            step.memory = {part: sum(e.bytes for e in profile.memory if e.kind == kind) for kind, part in PARTS.items()}
        if profile.run and profile.memory_curve and step.peak_memory_bytes and profile.kernel_s is None:
            idle_bytes = min(point.bytes.get("other", 0) for point in profile.memory_curve)
            if idle_bytes > MOSTLY_DATA * step.peak_memory_bytes:
                step.peak_memory_bytes -= idle_bytes
                if step.memory:
                    step.memory["other"] = max(0, step.memory["other"] - idle_bytes)
                step.notes.append(ON_THE_HOST.format(units.size(idle_bytes)))
        if profile.steps and profile.steps > 1:
            step.settings["steps"] = profile.steps
        return step

    def in_mixed_precision(self) -> "Step":
        """For a step whose AdamW has two 16-bit moments. It gets them in fp32, and an fp32 copy of each weight."""
        # A parameter's update moved 14 bytes: its weight and both moments each way, and its gradient. Now it moves 28.
        rows = [
            msgspec.structs.replace(row, dtype="fp32", bytes=2 * row.bytes, persistent_bytes=2 * row.bytes)
            if row.phase == "optimizer" and row.bytes and row.item_bytes == 2
            else row
            for row in self.rows
        ]
        if not (self.memory and self.peak_memory_bytes):
            return replace(self, rows=rows)
        more = 2 * self.memory["optimizer"]
        memory = self.memory | {"optimizer": self.memory["optimizer"] + more}
        return replace(self, rows=rows, memory=memory, peak_memory_bytes=self.peak_memory_bytes + more)

    def in_fp16(self) -> "Step":
        return replace(
            self, rows=[msgspec.structs.replace(r, dtype="fp16") if r.dtype == "bf16" else r for r in self.rows]
        )


def _share(row: Row, devices: int) -> Row:
    calls = max(1, round(row.calls / devices))
    work = {
        name: (total := getattr(row, name)) and total * calls // row.calls
        for name in ("flops", "matmul_flops", "bytes", "persistent_bytes", "strided_elements")
    }
    return msgspec.structs.replace(row, calls=calls, time_s=row.time_s * calls / row.calls, **work)
