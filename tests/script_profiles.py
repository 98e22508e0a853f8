"""Profiles of a script, built by hand on the stored one's rows, with every optional part filled in."""

from msgspec.structs import replace
from support import FIXTURES

import ridgeline
from ridgeline.records import Finding, Samples
from ridgeline.records.script import ScriptRun, Throughput
from ridgeline.records.source import Activity, Allocated, Line, MemoryPoint

MB = 10**6
RUN = ScriptRun(
    kind="optimizer",
    step="AdamW.step",
    steps=1200,
    ending="finished",
    wall_s=200,
    start_up_s=10,
    steps_s=120,
    evaluation_s=50,
    checkpoint_s=18,
    profiling_s=2,
)
SOURCES = {
    "train.py": {
        9: "for step in range(steps):",
        10: "    x, y = next(batches)",
        11: "    loss = model(x, y)  # the forward pass, with a comment so long that no terminal has room for it",
        12: "    losses.append(loss)",
        40: "    optimizer.step()",
    },
    "nets/model.py": {7: "    def forward(self, x):", 8: '        return self.head(x, "logits")'},
}


def training():
    stored = ridgeline.load(FIXTURES / "profile-1.json")
    scale = 0.1 / stored.wall_s
    rows = [
        replace(
            row,
            time_s=row.time_s * scale,
            recoverable_s=row.time_s * scale - row.floor_s,
            layers=[replace(layer, time_s=layer.time_s * scale) for layer in row.layers],
            file="nets/model.py",
            line=8,
        )
        for row in stored.rows
    ]
    said = {"detail": "What was seen.", "advice": "What to do."}
    resting = {"parameters": 100 * MB, "optimizer state": 200 * MB}
    return replace(
        stored,
        name="train.py",
        rows=rows,
        wall_s=0.1,
        recoverable_s=0.1 - stored.floor_s,
        samples=Samples([0.09, 0.1, 0.11]),
        run=RUN,
        throughput=Throughput(steps_per_s=10, samples_per_s=320, tokens_per_s=40960, mfu=0.31),
        phases={"data": 0.02, "forward": 0.025, "backward": 0.04, "optimizer": 0.01, "other": 0.005},
        lines=[
            Line(file="nets/model.py", line=8, function="forward", time_s=0.06, floor_s=0.012, backward_s=0.04),
            Line(file="train.py", line=10, function="<module>", time_s=0.02, floor_s=0, python_s=0.02),
            Line(file="train.py", line=40, function="<module>", time_s=0.01, floor_s=0.007, python_s=0.001),
            Line(file="train.py", line=11, function="<module>", time_s=0.005, floor_s=None),
        ],
        activities=[
            Activity(task="loader", phase="data", library="torch", file="train.py", line=10, time_s=0.02),
            Activity(task="library", phase="other", library="wandb", file=None, line=None, time_s=0.004),
            Activity(task="dispatch", phase="optimizer", library="torch", file="train.py", line=40, time_s=0.001),
        ],
        sources=SOURCES,
        peak_memory_bytes=1000 * MB,
        memory=[
            Allocated(kind="activations", module="h.0.mlp", file="nets/model.py", line=8, bytes=350 * MB),
            Allocated(kind="activations", module="h.1.mlp", file="nets/model.py", line=8, bytes=350 * MB),
            Allocated(kind="optimizer state", module="head", file=None, line=None, bytes=200 * MB),
            Allocated(kind="parameters", module="head", file=None, line=None, bytes=100 * MB),
        ],
        memory_curve=[
            MemoryPoint(0, "data", resting),
            MemoryPoint(0.02, "forward", resting | {"activations": 100 * MB}),
            MemoryPoint(0.04, "forward", resting | {"activations": 700 * MB}),
            MemoryPoint(0.05, "backward", resting | {"activations": 300 * MB, "gradients": 50 * MB}),
            MemoryPoint(0.085, "optimizer", resting | {"gradients": 100 * MB}),
            MemoryPoint(0.1, "other", resting),
        ],
        memory_growth_bytes=12 * MB,
        findings=[
            Finding(kind="data", title="The loader is slow", at_stake_s=0.02, file="train.py", line=10, **said),
            *stored.findings,
            Finding(
                kind="growth",
                title="Memory grows",
                at_stake_s=0,
                at_stake_bytes=12 * MB,
                file="train.py",
                line=12,
                **said,
            ),
        ],
    )


def generating():
    step = training()
    findings = [replace(step.findings[0], title="The prompt is long", file="nets/model.py", line=7, rows=[0, 1])]
    prefill = replace(step, run=None, wall_s=0.8, findings=findings, sources={"nets/model.py": {6: "# in prefill"}})
    run = replace(RUN, kind="decode", step="generate", prefill_s=40, evaluation_s=10)
    return replace(step, run=run, prefill=prefill)


def times_only():
    step = training()
    unknown = dict.fromkeys(("floor_s", "recoverable_s", "flops", "matmul_flops", "bytes", "hardware"))
    run = replace(RUN, ending="out of memory")
    return type(step)(
        name="train.py", wall_s=0.1, uncosted_s=0, samples=step.samples, run=run, findings=[], rows=[], **unknown
    )


def named(text):
    """Every name and line of the user's is `text`."""
    step = training()
    place = {"file": text, "line": 10}
    rows = [
        replace(r, module=text, layers=[replace(each, module=text) for each in r.layers], **place) for r in step.rows
    ]
    step = replace(
        step,
        name=text,
        rows=rows,
        run=replace(RUN, step=text),
        lines=[replace(step.lines[0], function=text, **place)],
        activities=[replace(each, library=text, **place) for each in step.activities],
        memory=[replace(each, module=text, **place) for each in step.memory],
        findings=[replace(each, **place) for each in step.findings],
        sources={text: {10: text, 11: f'"""{text}', 12: "x = 1"}},
    )
    return replace(step, prefill=step)
