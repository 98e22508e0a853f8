"""What each of several steps in a row leaves behind for good, and where it was made."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from ridgeline.cost.lifetimes import Block
from ridgeline.grouping import grouped
from ridgeline.records import Site
from ridgeline.records.census import Census
from ridgeline.roofline.memory.graphs import Graph


class Followed(NamedTuple):
    """What is kept of a step."""

    before: Census | None
    after: Census | None
    graph: Graph
    left: list[Block]  # alive at its end


class Hoard(NamedTuple):
    # Tensors with their graphs; one graph that each step extends; plain tensors; one tensor that each step extends.
    kind: Literal["graphs", "chain", "tensors", "concatenation"]
    site: Site  # that made them
    bytes: int  # of tensors, a step
    saved_bytes: int = 0  # the part that only a graph holds

    @property
    def has_graph(self) -> bool:
        return self.kind in ("graphs", "chain")


class Growth(NamedTuple):
    bytes: int  # a step
    hoards: list[Hoard]


def _rises(values: Iterable[int]) -> bool:
    """In most steps: the collector, or a shorter batch, can hide it in one."""
    rose = [later > earlier for earlier, later in pairwise(values)]
    return sum(rose) > len(rose) / 2


def _in_every(steps: Iterable[Iterable[Site]]) -> list[Site]:
    first, *rest = (dict.fromkeys(sites) for sites in steps)
    return [site for site in first if all(site in others for others in rest)]


def _with_graphs(steps: Sequence[Followed], censuses: Sequence[Census]) -> Iterator[Hoard]:
    """The last step's tensors prove nothing, as they may go in the next."""
    last = censuses[-1]
    # A step's last ops bear the number of the next step's first node.
    made = {number: (at, site) for at, step in enumerate(steps) for number, site in step.graph.makers.items()}
    oldest: dict[int, int] = {}  # that each node keeps alive
    for child, parent in sorted(last.edges):
        oldest[child] = min(oldest.get(child, child), oldest.get(parent, parent))
    # A loss that is added up just after its step has ended crosses over too, but leads no further back.
    first = min(steps[-2].graph.makers, default=0)
    edges = ((child, parent) for child, parent in last.edges if parent < first or oldest.get(parent, parent) < first)
    links = [(made[child][0], *made[parent]) for child, parent in edges if child in made and parent in made]
    crossing = ([site for newer, older, site in links if older == at < newer] for at in range(len(steps) - 1))
    yield from (Hoard("chain", site, 0) for site in _in_every(crossing))
    if _rises(len(census.graphs) for census in censuses):
        roots = [made[n] for n in sorted({*last.graphs} - {parent for _, parent in last.edges}) if n in made]
        kept = ([site for step, site in roots if step == at] for at in range(len(steps) - 1))
        yield from (Hoard("graphs", site, 0) for site in _in_every(kept))


def _concatenations(steps: Sequence[Followed]) -> Iterator[Hoard]:
    """Within a model that is a KV cache."""
    sizes = [
        {b.site: b.bytes for b in step.left if (b.step, b.op, b.module) == (at, "aten::cat", None)}
        for at, step in enumerate(steps)
    ]
    for site in _in_every(sizes):
        added = [later[site] - earlier[site] for earlier, later in pairwise(sizes)]
        if site.phase not in ("forward", "data") and len(added) > 1 and 0 < max(added) <= 2 * min(added):
            yield Hoard("concatenation", site, statistics.median_low(added))


def growth_of(steps: Sequence[Followed], device: str) -> Growth | None:
    """None without two steps and a census around each."""
    censuses = [each for each in (*(step.before for step in steps[:1]), *(step.after for step in steps)) if each]
    if len(steps) < 2 or len(censuses) <= len(steps):
        return None
    totals, visible = [census.bytes_on(device) for census in censuses], censuses[-1].storages
    old = (block for block in steps[-1].left if block.step is not None and block.step < len(steps) - 1)
    plain, saved_bytes = {}, 0
    for (site, is_visible), blocks in grouped(old, lambda block: (block.site, block.address in visible)).items():
        if len({block.step for block in blocks}) == len(steps) - 1:
            nbytes = sum(block.bytes for block in blocks) // (len(steps) - 1)
            if is_visible:
                plain[site] = nbytes
            else:
                saved_bytes += nbytes
    hoards: list[Hoard] = []
    for hoard in _with_graphs(steps, censuses):
        share = 0 if hoards else saved_bytes
        hoards.append(hoard._replace(bytes=plain.pop(hoard.site, 0) + share, saved_bytes=share))
    if hoards:  # a tensor that a graph has saved can have a Python object too
        numbers = set(censuses[-1].graphs)
        saved = {site for step in steps[:-1] for number, site in step.graph.makers.items() if number in numbers}
        more = sum(plain.pop(site) for site in saved & plain.keys())
        hoards[0] = hoards[0]._replace(bytes=hoards[0].bytes + more, saved_bytes=saved_bytes + more)
    # A queue that is full drops as much as it takes in, from before any of these steps.
    if _rises(totals) or _rises(census.tensors for census in censuses):
        # An optimizer's own history, as L-BFGS keeps one, has its limit.
        hoards += [Hoard("tensors", site, nbytes) for site, nbytes in plain.items() if site.phase != "optimizer"]
        hoards += _concatenations(steps)
    added = [later - earlier for earlier, later in pairwise(totals)]
    steady = statistics.median_low(added) if min(added) > 0 else 0
    return Growth(max(sum(hoard.bytes for hoard in hoards), steady), hoards)
