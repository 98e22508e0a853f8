"""Costs a serving engine's kernels from the model's config, where the trace has no shapes for them.

A step's annotation gives its tokens. Its attention kernels mark the layers, and the kernels between two of them are
matched to a layer's parts by what their names show. Whatever doesn't fit the config is left as it was.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ridgeline import units
from ridgeline.cost import Cost
from ridgeline.cost.calls import Call
from ridgeline.cost.device_work import named_call
from ridgeline.cost.floors import cold_floor
from ridgeline.cost.kernel_names import ASSISTS, function_of, least_bits, role_among
from ridgeline.grouping import grouped
from ridgeline.records import COLLECTIVE, Hardware, Kernel, Tensor
from ridgeline.records.contractions import MatmulSize
from ridgeline.records.profile import BY_NAME, Role
from ridgeline.traces import batches
from ridgeline.traces.architecture import Architecture
from ridgeline.traces.collectives import Exchange, kind_of
from ridgeline.traces.layer_costs import Layer
from ridgeline.traces.ledger import Ledger, exchange_call
from ridgeline.traces.timeline import US, Steps

PARTS: tuple[Role, ...] = ("attention", "experts", "GEMM", "norm", "KV cache", "collective")
COSTED_ROLES: dict[str | None, Role] = {"matmul": "GEMM", "attention": "attention", "norm": "norm"}
FAMILIES = {"attention": "attention", "experts": "matmul", "GEMM": "matmul", "norm": "norm", "KV cache": "gather"}
OPS = {"GEMM": "linear", "KV cache": "KV cache write"}
MAX_SHARDS = 16  # where the world's size is unknown. A narrower matmul may be no part of the head
NO_BATCHES = (
    "--model wasn't used: no step says how many tokens it has. vLLM names a scope execute_context_... for that, and "
    "SGLang one step[...]."
)


@dataclass
class Part:
    """The calls that make up one part of a layer."""

    role: Role
    entries: list[int]
    is_costed: bool


class Found(NamedTuple):
    part: Part
    work: tuple[Cost, list[Tensor]] | None
    module: str


class Unsplit(Exception):
    """Nothing says how many GPUs share a layer."""


class Mismatch(Exception):
    """The model isn't the one that ran."""


def cost(ledger: Ledger, model: Architecture, hardware: Hardware | None) -> tuple[Ledger, list[str]]:
    """Also returns what to say of it."""
    if not (steps := list(_steps(ledger))):
        return ledger, [NO_BATCHES]
    try:
        matcher = _Matcher(ledger, model, hardware)
        found = [each for batch, entries in steps for each in matcher.match(batch, entries)]
        notes = matcher.notes(found)
        return matcher.applied(found, notes), notes
    except Unsplit:
        return ledger, ["--model wasn't used: the trace doesn't show how many GPUs share each layer. Pass --tp."]
    except Mismatch as reason:
        return ledger, [f"--model wasn't used, since {model.name} isn't what this trace ran: {reason}."]


def _steps(ledger: Ledger) -> Iterator[tuple[batches.Batch, list[int]]]:
    """Each annotated step on each device, with its entries in the order in which they ran."""
    tree, spans = ledger.tree, ledger.spans
    marks = tree.host[tree.named(batches.parse)] if len(tree.table.gpu) else tree.host[:0]
    marks = marks[np.argsort(marks.start)]
    step = Steps([], marks.start, marks.end).holding(spans.issued)
    order = np.argsort(spans.start, kind="stable")
    order = order[step[order] >= 0]
    rows = zip(step[order].tolist(), spans.device[order].tolist(), spans.entry[order].tolist(), strict=True)
    for (at, _), alike in grouped(rows, lambda row: row[:2]).items():
        if (batch := batches.parse(tree.table.signatures[marks.kind[at]].name)) and batch.tokens:
            yield batch, list(dict.fromkeys(entry for *_, entry in alike))


def _kernel_names(call: Call) -> list[str]:
    return [kernel.name for kernel in call.kernels()] or [call.name]


def _role(call: Call) -> Role | None:
    if call.family == COLLECTIVE:
        return "collective"
    if call.cost:
        return "experts" if call.cost.spread_bytes else COSTED_ROLES.get(call.family)
    return role_among(call.name, _kernel_names(call))


class _Matcher:
    def __init__(self, ledger: Ledger, model: Architecture, hardware: Hardware | None) -> None:
        self._ledger, self._model, self._hardware = ledger, model, hardware
        self._kinds: list[int] = ledger.entries.kind.tolist()
        self._roles, self._names = list(map(_role, ledger.calls)), list(map(_kernel_names, ledger.calls))
        self._assists = [all(ASSISTS.search(function_of(name)) for name in names) for names in self._names]
        self._depths = Counter[int]()  # the steps with each number of attention layers
        costs = (call.cost for call in ledger.calls if call.cost and call.family == "matmul")
        products = [size for each in costs for size in each.contractions if isinstance(size, MatmulSize)]
        sizes = model.sizes
        self._has_its_width = any(sizes.hidden in (size.k, size.n) for size in products)
        if products and not self._has_its_width:
            raise Mismatch(f"no matmul has its hidden size of {sizes.hidden:,}")
        job = ledger.tree.table.header.distributed
        world = max(0, (job and job.world_size) or 0) if ledger.exchanges else 1
        # The head's columns show how many ways the vocabulary is split, give or take some padding.
        splits = [(sizes.vocabulary or 0) / size.n for size in products if size.k == sizes.hidden]
        fitting = (round(n) for n in splits if 0.5 < n < (world or MAX_SHARDS) + 0.5 and abs(n / round(n) - 1) < 0.02)
        shards = model.shards or max((n for n in fitting if sizes.heads % n == 0), default=0)
        if not (shards or world):
            raise Unsplit
        self._shards, self._is_assumed = shards or world, not shards and world > 1
        self._world = max(world, self._shards)

    def _kernels(self, part: Part) -> list[str]:
        return [name for entry in part.entries for name in self._names[self._kinds[entry]]]

    def _parts(self, entries: Sequence[int]) -> list[Part]:
        parts: list[Part] = []
        for entry in entries:
            kind = self._kinds[entry]
            if (role := self._roles[kind]) not in PARTS or not role:
                continue
            is_costed, last = self._ledger.calls[kind].cost is not None, parts[-1] if parts else None
            if (
                last
                and last.role == role
                and (role in ("attention", "experts") or (role == "GEMM" and self._assists[kind]))
            ):
                last.entries.append(entry)
                last.is_costed |= is_costed
            else:
                parts.append(Part(role, [entry], is_costed))
        return parts

    def _computes(self, part: Part) -> bool:
        """Not if it only plans attention, or routes tokens to experts that run elsewhere."""
        names = [function_of(name) for name in self._kernels(part)]
        return not all(ASSISTS.search(name) or re.search("prepare|metadata|plan", name) for name in names)

    def match(self, batch: batches.Batch, entries: Sequence[int]) -> Iterator[Found]:
        parts, model = self._parts(entries), self._model
        anchors = [at for at, part in enumerate(parts) if part.role == "attention" and self._computes(part)]
        self._depths[len(anchors)] += 1
        if (
            not anchors
            or len(anchors) > model.attending
            or not (self._has_its_width or len(anchors) == model.attending)
        ):
            return
        has_experts = any(part.role == "experts" for part in parts)
        if has_experts != bool(model.sizes.experts):
            raise Mismatch("it has no experts, and the trace does" if has_experts else "the trace runs no experts")
        layer = Layer(model, batch, self._hardware, self._shards, self._world)
        cached = [name for part in parts if part.role in ("attention", "KV cache") for name in self._kernels(part)]
        cache_bits = min(16, least_bits(cached) or 16)
        yield from self._between(layer, parts[: anchors[0]], -1, cache_bits, depth=len(anchors))
        for number, (at, end) in enumerate(zip(anchors, [*anchors[1:], len(parts)], strict=True)):
            if model.windows and not parts[at].is_costed:
                work = layer.attention(model.windows[number], self._kernels(parts[at]), cache_bits)
                yield Found(parts[at], work, f"layers.{number}.self_attn")
            yield from self._between(layer, parts[at + 1 : end], number, cache_bits, depth=len(anchors))

    def _between(
        self, layer: Layer, parts: Sequence[Part], number: int, cache_bits: int, *, depth: int
    ) -> Iterator[Found]:
        """What follows one layer's attention, up to the next's. Before the first, `number` is -1."""
        by_role, is_plain = grouped(parts, lambda part: part.role), not self._model.sizes.latent
        experts = [part for part in by_role.get("experts", ()) if self._computes(part)]
        sizes = list(layer.projection_sizes(has_experts=bool(experts)).items())
        sizes = sizes[-1:] if number < 0 else sizes[:-1] if number == depth - 1 else sizes
        products = by_role.get("GEMM", [])
        while number == depth - 1 and len(products) > len(sizes) and products[-1].is_costed:  # the head
            products.pop()
        found = [Found(part, layer.experts(self._kernels(part)), f"layers.{number}.mlp.experts") for part in experts]
        found = found if len(found) == 1 else []
        if is_plain and len(products) == len(sizes):
            for part, (name, size) in zip(products, sizes, strict=True):
                # With other layers than the config's, it may have other experts too.
                if name != "mlp.router" or depth == self._model.attending:
                    module = f"layers.{number + name.endswith('qkv_proj')}.{name}"
                    found.append(Found(part, layer.projection(*size, self._kernels(part)), module))
        if len(norms := by_role.get("norm", ())) <= (1 if number < 0 else 2):  # any more are of q and k
            found += [Found(part, layer.norm(), f"layers.{max(0, number)}.norm") for part in norms]
        if is_plain and len(writes := by_role.get("KV cache", [])) == 1:
            found.append(Found(writes[0], layer.cache_write(cache_bits), f"layers.{number + 1}.self_attn"))
        for part in by_role.get("collective", ()):
            if kind_of(self._kernels(part)[0]) == "all_reduce" and self._shards > 1:
                found.append(Found(part, (Cost(bytes=layer.x.nbytes), []), f"layers.{max(0, number)}"))
        yield from (each for each in found if not each.part.is_costed)

    def notes(self, found: Sequence[Found]) -> list[str]:
        depth, model = self._depths.most_common(1)[0][0], self._model
        if not found and depth != model.attending:
            raise Mismatch(f"it has {model.attending} layers of attention, and a step runs {depth}")
        notes = []
        if 0 < depth < model.attending:
            notes.append(
                f"A step runs {depth} layers, and {model.name} has {model.attending}. Their width is the same, so they "
                "are taken to be its first ones."
            )
        if found and not self._has_its_width:
            notes.append(
                f"No op shows the model's width, so only the number of layers was checked against {model.name}."
            )
        if found and self._is_assumed:
            notes.append(f"Each layer is taken to be split over all {self._shards} ranks. If it isn't, pass --tp.")
        if any(each.part.role == "attention" and not each.work for each in found):
            notes.append("Attention has no floor in decode steps whose annotation doesn't give the cache's length.")
        return notes

    def _all_reduce(self, work: Cost) -> Exchange:
        return Exchange("all_reduce", work.bytes, self._shards, self._is_assumed)

    def _call(self, found: Found, leader: Call, work: tuple[Cost, list[Tensor]]) -> Call:
        role, kernels = found.part.role, [Kernel(name, 0, 0) for name in dict.fromkeys(self._kernels(found.part))]
        if role == "collective":
            return replace(exchange_call(self._all_reduce(work[0]), kernels[0].name), inferred="model")
        if leader.family not in BY_NAME:  # an op of the engine's own, which has its name and its module
            call = named_call(leader.name, FAMILIES[role], work[0], kernels)
            call.op.args = leader.op.args
            return replace(call, module=leader.module, inferred="model")
        call = named_call(OPS.get(role, role), FAMILIES[role], work[0], kernels)
        call.op.args = work[1]
        return replace(call, module=found.module, inferred="model")

    def applied(self, found: Sequence[Found], notes: list[str]) -> Ledger:
        """A part that ran faster than its floor allows isn't what it was taken for, in any layer."""
        ledger, calls = self._ledger, [*self._ledger.calls]
        times = ledger.entries.time.tolist()
        costed = [(each, each.work) for each in found if each.work]
        wrong = {
            _sort(each)
            for each, (work, _) in costed
            if self._hardware
            and each.part.role != "collective"
            and 0 < sum(times[entry] for entry in each.part.entries) * US < _least_s(work, self._hardware)
        }
        if wrong:
            names = units.listing(sorted(wrong))
            if self._hardware and (len(wrong) > 1 or not self._has_its_width):
                raise Mismatch(f"its {names} can't run as fast as these did on the {self._hardware.name}")
            notes.append(f"The kernels that stand where {names} should are too quick for it, so they have no floor.")
        leader, kind = np.arange(len(times)), ledger.entries.kind.copy()
        numbers, exchanges, exchange = dict[object, int](), dict[Exchange, int](), np.full(len(times), -1)
        for each, work in costed:
            if _sort(each) not in wrong:
                leader[each.part.entries] = first = max(each.part.entries, key=times.__getitem__)
                key = each.module, work[0], *(self._kinds[entry] for entry in each.part.entries)
                if key not in numbers:
                    numbers[key] = len(calls)
                    calls.append(self._call(each, calls[self._kinds[first]], work))
                kind[first] = numbers[key]
                if each.part.role == "collective":
                    exchange[first] = exchanges.setdefault(self._all_reduce(work[0]), len(exchanges))
        found_for = exchange[ledger.spans.entry]
        ledger.spans.exchange[found_for >= 0] = len(ledger.exchanges) + found_for[found_for >= 0]
        ledger.exchanges += exchanges
        return ledger.regrouped(calls, leader, kind, ledger.like)


def _sort(found: Found) -> str:
    return found.module.rpartition(".")[2] if found.part.role == "GEMM" else found.part.role


def _least_s(work: Cost, hardware: Hardware) -> float:
    """Activations may be in a cache. Weights and the KV cache, which are read last, come round too seldom."""
    kept = work.reads[-1].nbytes if work.matmul_flops else 0
    return cold_floor(replace(work, bytes=kept), work.dtype, hardware).time_s
