"""Workloads, from what a user types or from a profile."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.records import Profile
from ridgeline.records.contractions import MatmulSize
from ridgeline.records.simulation import VARIANTS, Variant
from ridgeline.simulator.attention import Attention
from ridgeline.simulator.gemm import Gemm
from ridgeline.simulator.schedule import Workload

DEFAULT = "32x32x32,32x64x32,32x128x32,32x128x128,32x3072x32,8x128x128,128x8x128,512"
MAX_SIZE = 2**24
GEMM_FIELDS = ("M", "K", "N")
ATTENTION_FIELDS = ("HEADS", "KV_HEADS", "QUERIES", "KEYS", "DIM")
TIMES = re.compile(r"\s*[xX*\N{MULTIPLICATION SIGN}]\s*")


def items(texts: Sequence[str], option: str) -> list[str]:
    found = [item for text in texts for item in re.split(r"[,;\s]+", TIMES.sub("x", text)) if item]
    if grouped := re.search(r"\d+,0\d\d", " ".join(texts)):
        raise InputError(f"{option} has {grouped[0]!r:.30}, but a comma there starts a new shape. Write digits only.")
    if not found:
        raise InputError(f"{option} is empty. Give it a list with commas between, or leave it out.")
    return found


def _sizes(text: str, fields: Sequence[str], option: str, example: str) -> Iterator[int]:
    parts = text.split("x")
    if len(parts) != len(fields):
        lacking = f"has no {fields[len(parts)]}" if len(parts) < len(fields) else f"has {len(parts)} sizes"
        raise InputError(f"{text!r:.60} in {option} {lacking}. Write {'x'.join(fields)}, as in {example}.")
    for name, part in zip(fields, parts, strict=True):
        if not re.fullmatch(r"[0-9]{1,20}", part) or not 1 <= int(part) <= MAX_SIZE:
            raise InputError(
                f"{name} of {text!r:.60} in {option} is {part!r:.30}, "
                f"but it must be a whole number from 1 to {MAX_SIZE}."
            )
        yield int(part)


def gemms(texts: Sequence[str], math: str | None = None) -> list[Gemm]:
    """A single size is a cube."""
    found = []
    for text in items(texts, "--shapes"):
        m, k, n = _sizes("x".join([text] * 3) if text.isdigit() else text, GEMM_FIELDS, "--shapes", "32x3072x32")
        found.append(Gemm(m, k, n, math))
    return found


def attentions(texts: Sequence[str], causal: bool) -> list[Attention]:
    found = []
    for text in items(texts, "--attention"):
        heads, kv_heads, queries, keys, dim = _sizes(text, ATTENTION_FIELDS, "--attention", "32x8x1x4096x128")
        if heads % kv_heads:
            raise InputError(f"KV_HEADS of {text!r} in --attention is {kv_heads}, which must divide HEADS, {heads}.")
        if causal and queries > keys:
            raise InputError(f"QUERIES of {text!r} in --attention is {queries}. With --causal it can't exceed KEYS.")
        found.append(Attention(heads, kv_heads, queries, keys, dim, causal))
    return found


def variants(texts: Sequence[str]) -> list[Variant]:
    asked = [text.replace("-", "_") for text in re.findall(r"[^,;\s]+", ",".join(texts).lower())]
    if wrong := [text for text in asked or [""] if text not in VARIANTS]:
        raise InputError(f"--variants takes {units.listing(VARIANTS)}, not {wrong[0]!r:.40}.")
    return [variant for variant in VARIANTS if variant in asked]


def of_profile(profile: Profile, math: str | None) -> tuple[dict[Gemm, int], list[str]]:
    """Each distinct GEMM's calls, most work first, and notes. Each matrix of a batch is a call."""
    calls: Counter[Gemm] = Counter()
    for row in profile.rows:
        for size in row.contractions if row.family == "matmul" and row.calls > 0 else ():
            if isinstance(size, MatmulSize) and max(size.m, size.k, size.n) <= MAX_SIZE:
                m, k, n = (max(1, round(each)) for each in (size.m, size.k, size.n))
                calls[Gemm(m, k, n, math)] += max(1, round(row.calls * size.per_call * size.batch))
    if not calls:
        raise InputError(f"{profile.name} has no matrix product with known shapes. Give sizes with --shapes instead.")
    share = sum(gemm.flops * count for gemm, count in calls.items()) / (profile.matmul_flops or 1)
    held = f"These GEMMs hold {units.percent(share)} of the profile's matmul FLOPs."
    notes = [f"{held} Attention, convolutions and the rest are left out."] if share < 0.995 else []
    return dict(sorted(calls.items(), key=lambda item: -item[0].flops * item[1])), notes


def typed(shapes: Sequence[str], attention: Sequence[str], causal: bool, math: str | None) -> dict[Workload, int]:
    """One call of each. With neither kind named, the default GEMMs."""
    if math and attention and not shapes:
        raise InputError("--math applies to GEMMs: attention has its own. Add --shapes, or leave it out.")
    found: list[Workload] = [*gemms(shapes or [DEFAULT], math)] if shapes or not attention else []
    found += attentions(attention, causal) if attention else []
    return dict.fromkeys(found, 1)
