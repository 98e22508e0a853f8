"""Which fixes a profile speaks for. Free of torch, so that a mistyped name fails at once."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ridgeline import sysinfo, units
from ridgeline.errors import InputError
from ridgeline.records import Profile, Row
from ridgeline.records.profile import CONTRACTIONS

ACCELERATE, CHANNELS_LAST, COMPILE, BF16, THREADS = "accelerate", "channels_last", "compile", "bf16", "threads"
NO_GRAD = "no_grad"
WEIGHTS = {ACCELERATE: "fp32", "bf16-weights": "bf16", "int8-weights": "int8", "int4-weights": "int4"}
NAMES = (NO_GRAD, *WEIGHTS, THREADS, CHANNELS_LAST, BF16, COMPILE)
LOSSY = (BF16, "bf16-weights", "int8-weights", "int4-weights")
WORTH_TRYING = 0.05  # of the step's time


class Candidate(NamedTuple):
    name: str
    why: str
    promising: bool
    possible: bool = True
    threads: int | None = None

    @property
    def label(self) -> str:
        return units.plural(self.threads, "thread") if self.threads else self.name

    @property
    def group(self) -> str:
        """Two of one group can't be applied together. An accelerated model falls back to torch under autocast."""
        return "linear" if self.name in (*WEIGHTS, BF16) else self.name


def parse_names(text: str | None) -> list[str]:
    known = {name.replace("_", "-"): name for name in NAMES} | {"torch.compile": COMPILE}
    given = [part.strip().lower().replace("_", "-") for part in (text or "").split(",") if part.strip()]
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"There is no candidate named {unknown[0]!r:.40}. Choose from {units.listing(NAMES)}.")
    return [known[name] for name in given]


def trains(profile: Profile) -> bool:
    return any(row.phase != "forward" for row in profile.rows)


def on_cpu(profile: Profile) -> bool:
    return profile.hardware is None or profile.hardware.kind == "cpu"


def from_profile(profile: Profile, threads: int, has_model: bool, idle_gradients: bool = False) -> Iterator[Candidate]:
    """torch.compile comes last, because it may use up the budget."""

    def by_share(name: str, subject: str, test: Callable[[Row], bool], obstacle: str | None = None) -> Candidate:
        share = sum(row.time_s for row in profile.rows if test(row)) / (profile.wall_s or 1)
        why = obstacle or f"{subject} take {units.percent(share) if share else 'none'} of the time"
        return Candidate(name, why, share >= WORTH_TRYING and not obstacle, possible=not obstacle)

    def matmul(row: Row) -> bool:
        return row.family == "matmul" and row.dtype in ("fp32", "bf16", "fp16") and not row.op.startswith("ridgeline::")

    if idle_gradients:
        yield Candidate(NO_GRAD, "it records gradients, and never uses them", True)
    no_model = None if has_model else "the step calls no nn.Module that outlives it"
    obstacle = "it is for inference" if trains(profile) else no_model if on_cpu(profile) else "it is for CPUs"
    yield by_share(
        ACCELERATE, "matmuls and convolutions", lambda r: matmul(r) or r.op.startswith("aten::conv"), obstacle
    )
    streamed = by_share(
        "bf16-weights",
        "memory-bound fp32 matmuls",
        lambda r: matmul(r) and (r.dtype, r.bound) == ("fp32", "memory"),
        obstacle,
    )
    yield streamed
    for name in "int8-weights", "int4-weights":  # integer products are faster when the arithmetic is the limit too
        yield by_share(name, "matmuls", matmul, obstacle)
    if on_cpu(profile):
        cores = sysinfo.usable_cores()
        for count in sorted({1, max(1, cores // 2), cores} - {threads}):
            yield Candidate(THREADS, f"it runs on {threads}, of {cores} usable cores", True, threads=count)
    yield by_share(CHANNELS_LAST, "convolutions", lambda row: row.family == "convolution", no_model)
    wide = by_share(BF16, "fp32 contractions", lambda row: row.family in CONTRACTIONS and row.dtype in ("fp32", "tf32"))
    rate = profile.hardware.matmul.get("bf16") if profile.hardware else None
    yield wide._replace(why="bf16 is emulated on this hardware", promising=False) if rate and not rate.native else wide
    yield by_share(
        COMPILE, "small ops and Python", lambda row: row.family not in CONTRACTIONS or row.bound == "overhead"
    )
