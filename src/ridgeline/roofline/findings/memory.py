"""Findings about memory: what piles up from step to step, and what is kept for a backward pass that never comes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ridgeline import units
from ridgeline.grouping import grouped
from ridgeline.records import Frame, Site
from ridgeline.roofline.evidence import MAX_OF_A_KIND, WORTH_SAYING, Evidence
from ridgeline.roofline.findings.registry import Cause, Held, kind
from ridgeline.roofline.memory.graphs import Needless
from ridgeline.roofline.memory.growth import Hoard
from ridgeline.roofline.memory.keepers import Keeper, Sources
from ridgeline.roofline.memory.use import Memory

HORIZON = 1000  # steps, over which growth is set against the peak
FEW_BYTES = 16 * 2**10  # a step's scalars, labels and predictions come to less
NO_GRAD = "Run it under torch.no_grad() or torch.inference_mode(). model.eval() doesn't switch gradients off."
FREEZE = (
    "Run it under torch.no_grad(), or freeze it with requires_grad_(False). If it is meant to learn, give its "
    "parameters to the optimizer."
)
FEWER_ACTIVATIONS = (
    "Use a smaller batch with gradient accumulation, activation checkpointing or bf16. If this is inference, run it "
    "under torch.no_grad()."
)
FEWER_WEIGHTS = (
    "Check the size of the allocation that failed. If that is right, use a narrower dtype, train fewer parameters as "
    "LoRA does, or shard the model with FSDP."
)
KEEP_LESS = "Keep only what is needed of it, such as a running metric, or write it out as you go."
STOPPING = {
    "graphs": "Keep .item() of a loss, or .detach() of any other tensor: these let the graph go.",
    "chain": "To a running total, add .item() or .detach() of the loss. Detach a hidden state between steps.",
    "tensors": KEEP_LESS,
    "concatenation": KEEP_LESS,
}


def _at(site: Site) -> str:
    return f" at {site.place}" if site.frames else ""


def _is_worth_saying(held: Held) -> bool:
    return (held.bytes or 0) >= FEW_BYTES and held.share > WORTH_SAYING


@kind("out-of-memory", chapter="attention")
def out_of_memory(evidence: Evidence) -> Iterator[Cause]:
    """In the first step, which is the one that is described. After many, growth is the likelier cause."""
    memory, run = evidence.memory, evidence.script and evidence.script.run
    if not (memory and memory.peak.parts and run and (run.ending, run.kind) == ("out of memory", "script")):
        return
    kinds, lines = Counter[str](), Counter[Frame]()
    for part in memory.peak.parts:
        kinds[part.kind] += part.bytes
    largest, nbytes = kinds.most_common(1)[0]
    for part in memory.peak.parts:
        if part.kind == largest and part.file and part.line:
            lines[Frame(part.file, part.line, "")] += part.bytes
    site = Site(tuple(frame for frame, _ in lines.most_common(1)))
    detail = "They are " + units.listing([f"{name} {units.size(each)}" for name, each in kinds.most_common()])
    if lines:
        detail += f". The line with most of the first is {site.place}, with {units.size(max(lines.values()))}"
    yield Cause(
        title=f"It ran out of memory with {units.size(memory.peak.bytes)} of tensors alive",
        detail=f"{detail}. The allocation that failed is on top of these.",
        advice=FEWER_ACTIVATIONS if largest == "activations" else FEWER_WEIGHTS,
        at_stake_s=0,
        site=site,
        held=Held(nbytes, 1, is_mistake=True),
    )


def _needless(evidence: Evidence, memory: Memory, each: Needless) -> Cause:
    backward = [item for item in evidence.calls if item.call.phase == "backward"]
    piles_up = not backward and memory.growth and any(hoard.saved_bytes for hoard in memory.growth.hoards)
    if each.runs_backward:
        time_s = sum(item.time_s for item in backward if (item.call.module, item.call.site) in each.parts)
        what = f"takes {units.seconds(time_s)} of the backward pass, but no optimizer has its parameters"
    else:
        time_s, what = 0, "records an autograd graph, and no backward pass runs it"
    return Cause(
        title=f"A missing no_grad keeps {units.size(each.bytes)} of activations for gradients that nothing uses",
        detail=f"The call of {each.module}{_at(each.site)} {what}. The peak is {units.size(memory.peak.bytes)}.",
        advice=FREEZE if each.runs_backward else NO_GRAD,
        at_stake_s=time_s,
        site=each.site,
        outside="ops",
        held=Held(each.bytes, 1 if piles_up else each.bytes / (memory.peak.bytes or 1), is_mistake=True),
    )


@kind("needless-gradients", chapter="attention")
def needless_gradients(evidence: Evidence) -> Iterator[Cause]:
    memory, script = evidence.memory, evidence.script
    if script and script.run.kind == "script" and script.run.ending != "finished":
        return  # its backward pass may have been next
    causes = [_needless(evidence, memory, each) for each in memory.needless[:MAX_OF_A_KIND]] if memory else []
    causes = [cause for cause in causes if cause.held and _is_worth_saying(cause.held)]
    for cause in causes:
        # A function that is profiled may be meant as the forward half of a training step, so it ranks by its time.
        is_unsure = not (script or cause.at_stake_s or (memory and memory.growth and memory.growth.hoards))
        yield cause._replace(held=Held(cause.held.bytes, 0, False)) if is_unsure and cause.held else cause
    if script and (site := script.graded_site) and all(each.site and each.site.place != site.place for each in causes):
        yield Cause(
            title="A missing no_grad makes evaluation keep its activations",
            detail=f"The call of the model{_at(site)} records an autograd graph, and no backward pass runs it.",
            advice=NO_GRAD,
            at_stake_s=0,
            site=site,
            held=Held(None, 0, is_mistake=True),
        )


def _keeper(hoard: Hoard, sources: Sources) -> Keeper | None:
    if hoard.kind in ("chain", "concatenation"):
        return sources.variable(hoard.site.frames)
    return sources.container(hoard.site.frames, needs_graph=hoard.kind == "graphs")


def _growing(hoards: Sequence[Hoard], keeper: Keeper | None, memory: Memory) -> Cause:
    peak_bytes = memory.peak.bytes
    hoard = max(hoards, key=lambda each: (each.has_graph, each.bytes))
    nbytes, site = sum(each.bytes for each in hoards), Site((keeper.frame,)) if keeper else hoard.site
    elsewhere = _at(hoard.site) if not keeper or site.place != hoard.site.place else " there"
    who, made = keeper and f"`{keeper.name}`{_at(site)}", f"tensor that is made{elsewhere or ' in each step'}"
    detail = {
        "graphs": f"{who or 'Something'} keeps the {made}, and with it that step's autograd graph.",
        "chain": f"{who or f'The {made}'} goes into the next step undetached, so its autograd graph reaches back "
        "through every step.",
        "tensors": f"{who or 'Something'} keeps the {made}.",
        "concatenation": f"{who or f'The {made}'} is copied into a longer tensor in each step.",
    }[hoard.kind]
    if nbytes >= FEW_BYTES:
        title = f"Memory grows by {units.size(nbytes)} a step"
        detail += f" {HORIZON:,} steps add {units.size(HORIZON * nbytes)} to a peak of {units.size(peak_bytes)}."
    else:
        title = "Memory grows by one autograd graph a step"
        detail += " Its tensors are small or freed, but its nodes stay in the host's memory."
    if sum(each.saved_bytes for each in hoards) >= FEW_BYTES and memory.retained:
        detail += f" retain_graph=True at {memory.retained.site.place} keeps the graph's activations too."
    held = Held(nbytes, HORIZON * nbytes / (HORIZON * nbytes + peak_bytes or 1), is_mistake=hoard.has_graph)
    return Cause(title, detail, STOPPING[hoard.kind], at_stake_s=0, site=site, held=held)


@kind("memory-growth", chapter="attention")
def memory_growth(evidence: Evidence) -> Iterator[Cause]:
    memory, script = evidence.memory, evidence.script
    if not (memory and memory.growth and memory.growth.hoards) or (script and script.run.kind == "decode"):
        return
    sources = Sources(memory.paths)
    kept = [(_keeper(hoard, sources), hoard) for hoard in memory.growth.hoards]
    if holder := next((keeper for keeper, hoard in kept if keeper and hoard.saved_bytes), None):
        kept = [(keeper or holder, hoard) for keeper, hoard in kept]  # such as the batch, which its graph has saved
    unbounded = ((keeper, hoard) for keeper, hoard in kept if not (keeper and keeper.is_bounded))
    lines = grouped(unbounded, lambda pair: pair[0].frame[:2] if pair[0] else pair[1].site.place).values()
    causes = (_growing([hoard for _, hoard in pairs], pairs[0][0], memory) for pairs in lines)
    said = [(c.held.weight, c) for c in causes if c.held and (c.held.is_mistake or _is_worth_saying(c.held))]
    yield from (cause for _, cause in sorted(said, key=lambda pair: -pair[0])[:MAX_OF_A_KIND])


@kind("retained-graph", chapter="attention")
def retained_graph(evidence: Evidence) -> Iterator[Cause]:
    """If the graphs also pile up, the finding on growth names this line."""
    if not ((memory := evidence.memory) and (retained := memory.retained)) or retained.is_needed:
        return
    held = Held(retained.bytes, retained.bytes / (memory.peak.bytes or 1), is_mistake=True)
    if _is_worth_saying(held) and not (memory.growth and any(hoard.saved_bytes for hoard in memory.growth.hoards)):
        yield Cause(
            title=f"retain_graph=True keeps {units.size(retained.bytes)} of activations that nothing uses again",
            detail=f"The backward pass{_at(retained.site)} frees none as it goes, and no other runs the same graph. "
            f"The peak is {units.size(memory.peak.bytes)}.",
            advice="Drop retain_graph=True.",
            at_stake_s=0,
            site=retained.site,
            held=held,
        )
