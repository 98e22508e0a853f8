"""Nests the host's events by time, and finds the op that launched each piece of GPU work."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgeline.arrays import Flags, Floats, Ints, flags, latest, nearest, pick
from ridgeline.errors import InputError
from ridgeline.traces.table import MODULE, Events, Table

MAX_NESTING = 250


@dataclass
class Tree:
    table: Table
    host: Events  # each thread's in turn, every event before those inside it
    parent: Ints
    caller: Ints  # for each API call, the innermost host event around it
    launch: Ints  # for each GPU event, its API call
    launcher: Ints  # for each GPU event, the innermost host event around its launch

    def named(self, test: Callable[[str], object]) -> Flags:
        """For each host event, whether its name passes the test."""
        return flags(test(signature.name) for signature in self.table.signatures)[self.host.kind]

    def outermost(self, marked: Flags) -> Ints:
        """For each host event, the outermost marked one around it, which may be itself."""
        return nearest(self.parent, marked & (pick(nearest(self.parent, marked), self.parent, -1) < 0))


def build(table: Table) -> Tree:
    host, api, gpu = table.host, table.api, table.gpu
    is_module = flags(signature.name.startswith(MODULE) for signature in table.signatures)[host.kind]
    # Of two events with the same span, the outer one got its id first.
    host = table.host = host[np.lexsort((host.external, ~is_module, -host.length, host.start, host.thread))]
    parent = _parents(host)
    caller = _callers(host, parent, api)

    # Ids can recur in traces that were joined. The clocks can disagree, so a launch may seem to come late.
    launch = latest(api.link, api.start, gpu.link, gpu.start)
    if (late := launch < 0).any():
        launch[late] = latest(api.link, -api.start, gpu.link[late], -gpu.start[late])
    launch[gpu.link < 0] = -1
    launcher = pick(caller, launch, -1)
    # With no launches or no correlation ids, the external id is all that there is. In some traces it names no op.
    if (alone := (gpu.external > 0) & ((gpu.link < 0) | (len(api) == 0))).any():
        named = latest(host.external, host.start, gpu.external[alone], gpu.start[alone])
        if (named >= 0).mean() > 0.5:
            launcher[alone] = named
    return Tree(table, host, parent, caller, launch, launcher)


def _parents(host: Events) -> Ints:
    """The last earlier event that is still open as this one ends, give or take the rounding of their times."""
    end, closing = np.append(host.end, np.inf), host.end - np.minimum(host.length / 2, 1.5 + 0.01 * host.length)
    parent = np.arange(len(host)) - 1
    parent[np.diff(host.thread, prepend=-1) != 0] = -1
    pending = np.arange(len(host))
    for _ in range(2 * MAX_NESTING):
        if not len(pending := pending[end[parent[pending]] <= closing[pending]]):
            break
        parent[pending] = parent[parent[pending]]
    above = parent
    for _ in range(MAX_NESTING):
        if not len(above := parent[above[above >= 0]]):
            return parent
    raise InputError(f"The trace's ops are nested more than {MAX_NESTING} deep, the limit.")


def around(host: Events, parent: Ints, thread: Ints, start: Floats, until: Floats) -> Ints:
    """The innermost host event that had begun by each start, and lasts until then."""
    end, found = np.append(host.end, np.inf), latest(host.thread, host.start, thread, start)
    pending = np.arange(len(thread))
    while len(pending := pending[end[found[pending]] < until[pending]]):
        found[pending] = parent[found[pending]]
    return found


def _callers(host: Events, parent: Ints, api: Events) -> Ints:
    end, middle = np.append(host.end, np.inf), api.start + api.length / 2
    caller = around(host, parent, api.thread, api.start, middle)
    # Some platforms number the driver's threads differently. Trust an id only if its op was running then.
    if (lost := (caller < 0) & (api.external > 0)).any():
        named = latest(host.external, host.start, api.external[lost], api.start[lost])
        caller[lost] = np.where(end[named] >= middle[lost], named, -1)
    return caller
