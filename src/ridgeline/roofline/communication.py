"""A script's collectives: traced steps say which there are, and plain steps how long the rank waits for them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ridgeline.arrays import Cover
from ridgeline.cost.calls import Call
from ridgeline.cost.rows import LayerKey, Scored, layer_key
from ridgeline.grouping import grouped
from ridgeline.records import BETWEEN_OPS, Collective, Kernel, Op, Samples, Site, Tensor
from ridgeline.records.source import Spent
from ridgeline.roofline.attribution import TimedStep
from ridgeline.traces import collectives, timeline
from ridgeline.traces.collectives import Exchange
from ridgeline.traces.ledger import exchange_call
from ridgeline.traces.table import KERNEL, Job
from ridgeline.watching.messages import IN_COLLECTIVE

OPS = ("c10d::", "_c10d_functional::", "c10d_functional::", "_c10d_functional_autograd::", "record_param_comms")
SHARDING = ("FSDP::", "FullyShardedDataParallel._")  # the scopes in which weights are gathered
ANY = Exchange(collectives.UNKNOWN, None, None, True)


@dataclass
class Issued:
    """One call of a collective."""

    call: Call
    exchange: Exchange
    spans: list[tuple[float, float]]  # in which the backend worked on it, or waited for the other ranks
    hidden_s: float = 0  # with ops running beside it

    @property
    def time_s(self) -> float:
        return sum(end_s - start_s for start_s, end_s in self.spans)


def _backend_events(calls: Iterable[Call]) -> list[Op]:
    scopes = (op for call in calls if call.name == BETWEEN_OPS for op in call.own)
    return sorted((op for op in scopes if op.name.startswith(collectives.CPU_SCOPES)), key=lambda op: op.start_s)


def is_work(calls: Sequence[Call]) -> list[bool]:
    """Not so a collective, a wait for one, or what gloo's threads do for one."""
    threads = {op.thread for op in _backend_events(calls)} - {0}
    return [not (call.name.startswith(OPS) or call.thread in threads) for call in calls]


def without_kernels(call: Call) -> Call:
    """Of collectives that no op stands behind, as NCCL's are when it joins several."""
    if call.name != BETWEEN_OPS:
        return call
    return replace(call, own=[op for op in call.own if not any(map(_communicates, op.kernels))])


def _communicates(kernel: Kernel) -> bool:
    return collectives.is_collective(Job(kernel.name, KERNEL, None, None))


def _exchange(op: Op, kind: str, world: int | None) -> Exchange:
    operands = (arg if isinstance(arg, list) else [arg] for arg in op.args or ())
    sizes = [size for each in operands if (size := sum(t.nbytes for t in each if isinstance(t, Tensor)))]
    return collectives.of_sizes(kind, [] if kind == "barrier" else sizes[:2], world)


def issued(calls: Sequence[Call], world: int | None) -> list[Issued]:
    found: list[Issued] = []
    for call in sorted(calls, key=lambda call: call.op.start_s):
        if not call.name.startswith(OPS) or "wait_tensor" in call.name:
            continue
        is_inner = bool(found) and call.op.start_s < found[-1].call.op.end_s
        if not is_inner and (kind := collectives.kind_of(call.name)):
            kernels = (kernel for event in call.op.walk() for kernel in event.kernels)
            spans = [(kernel.start_s, kernel.start_s + kernel.time_s) for kernel in kernels]
            found.append(Issued(call, _exchange(call.op, kind, world), spans))
    events, at = _backend_events(calls), 0
    for each in found:  # the backend takes them in turn
        at = bisect_left(events, each.call.op.start_s, at, key=lambda op: op.start_s)
        if at < len(events) and not each.spans:
            each.spans, at = [(events[at].start_s, events[at].end_s)], at + 1
    work = [call for call, works in zip(calls, is_work(calls), strict=True) if works and call.name != BETWEEN_OPS]
    ops = [(k.start_s, k.start_s + k.time_s) for call in work for k in call.kernels()] or [
        (call.op.start_s, call.op.end_s) for call in work if not _is_in_collective(call.op.site)
    ]
    busy = Cover.of(*np.array(ops, float).reshape(-1, 2).T)
    for each in found:
        each.hidden_s = float(busy.within(*np.array(each.spans, float).reshape(-1, 2).T).sum())
    return found


def is_data_parallel(calls: Sequence[Call], found: Sequence[Issued]) -> bool:
    """Ranks that share their samples pass activations: from one to the next, or in the midst of a module."""
    scopes = [op for call in calls for op in call.own if op.name.startswith(SHARDING)]
    return not any(
        each.exchange.op == "send_recv"
        or (
            each.exchange.op not in ("broadcast", "barrier")
            and each.call.phase == "forward"
            and each.call.module is not None
            and not any(op.start_s <= each.call.op.start_s < op.end_s for op in scopes)
        )
        for each in found
    )


def _is_in_collective(site: Site | None) -> bool:
    return site is not None and site.library == IN_COLLECTIVE


def apart(sampled: Mapping[Site, float]) -> tuple[dict[Site, float], dict[Site, float]]:
    """The time in collectives, and the rest."""
    inside = {site: time_s for site, time_s in sampled.items() if _is_in_collective(site)}
    return inside, {site: time_s for site, time_s in sampled.items() if site not in inside}


def in_collectives_s(spent: Spent) -> float:
    return sum(time_s for (site, _), time_s in spent.items() if _is_in_collective(site))


def waited(spent: Sequence[Spent], wall_s: float, ops: Sequence[TimedStep]) -> dict[Site, float]:
    """In a step of `wall_s`. `ops` has each traced step's, since some run there too, as DDP's copies do."""
    totals = defaultdict[Site, float](float)
    for (site, _), time_s in (item for each in spent for item in each.items()):
        totals[site] += time_s
    all_s = sum(totals.values())
    timed = (zip(step.calls, step.times_s, strict=True) for step in ops)
    ops_s = min((sum(time_s for call, time_s in step if _is_in_collective(call.op.site)) for step in timed), default=0)
    inside = apart(totals)[0]
    if not (inside_s := sum(inside.values())):
        return {}
    scale = max(0.0, wall_s / all_s - ops_s / inside_s)
    return {site: time_s * scale for site, time_s in inside.items()}


def shared_out(found: Sequence[Issued], waits_s: Mapping[Site, float]) -> list[tuple[Issued, float]]:
    """A line's wait is for the collectives that it issues, or else for those that were issued without one."""
    by_line = grouped(range(len(found)), lambda at: (found[at].call.op.site or Site()).frames)
    waiting = {site.frames for site in waits_s}
    unawaited = [at for frames, places in by_line.items() if frames not in waiting for at in places]
    times_s, others = [0.0] * len(found), []
    for site, wait_s in waits_s.items():
        places = by_line.get(site.frames) or unawaited or range(len(found))
        weights = [found[at].time_s - found[at].hidden_s + 1e-9 for at in places]
        for at, weight in zip(places, weights, strict=True):
            times_s[at] += wait_s * weight / sum(weights)
        if not places and wait_s:  # in no step that was traced
            call = exchange_call(ANY)
            call.op.site = site
            others.append((Issued(call, ANY, []), wait_s))
    return [*zip(found, times_s, strict=True), *others]


def scored(timed: Iterable[tuple[Issued, float]]) -> list[Scored]:
    items = []
    for each, time_s in timed:
        named, call = exchange_call(each.exchange), each.call
        named.op.args = call.op.args
        named = replace(named, module=call.module, phase=call.phase, site=call.op.site)
        items.append(Scored(named, layer_key(named), None, time_s))
    return items


def samples(items: Iterable[Scored], count: int) -> dict[LayerKey, Samples]:
    """The mean for each traced step, since their own waits are those of the tracer."""
    layers = grouped(items, lambda item: item.key)
    return {key: Samples([sum(item.time_s for item in alike)] * count) for key, alike in layers.items()}


def summed(timed: Sequence[tuple[Issued, float]], seen: Iterable[Issued], *, knows_groups: bool) -> list[Collective]:
    """`seen` has those of all the traced steps, whose quickest shows most of the network."""
    times_s = grouped((each for each in seen if each.time_s), lambda each: each.exchange)
    found = []
    for exchange, alike in grouped(timed, lambda pair: pair[0].exchange).items():
        time_s = sum(wait_s + each.hidden_s for each, wait_s in alike)
        best_s = min([time_s / len(alike), *(each.time_s for each in times_s.get(exchange, ()))])
        ranks = exchange.ranks if knows_groups or not exchange.assumed else None
        found.append(timeline.collective(exchange.op, exchange.bytes, ranks, len(alike), time_s, best_s))
    return sorted(found, key=lambda each: each.time_s, reverse=True)
