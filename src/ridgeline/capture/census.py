"""Lists the tensors that are alive, with whose they are. It runs no op, and keeps no reference to any of them."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, compress, starmap, tee
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ridgeline import garbage
from ridgeline.capture.internals import tensors as internals
from ridgeline.capture.internals.dispatcher import unrecorded
from ridgeline.capture.internals.module_tables import buffers_of, parameters_of
from ridgeline.records.census import Census, Owner, Stored
from ridgeline.records.source import MemoryKind

MAX_TENSORS = 10_000  # that no module or optimizer owns, at 2 microseconds each
MAX_NODES = 5_000
NO_NUMBER = 2**63  # and above: a node that adds to a leaf's gradient
MAPS = Path("/proc/self/maps")


def take(named: Iterable[tuple[nn.Module, str]] = ()) -> Census:
    """`named` gives modules their names. Others are found anyway, as optimizers are, unless gc.freeze() hides them."""
    with garbage.uncollected(), internals.no_torch_functions():
        found = _instances(Tensor, nn.Module, Optimizer)
        tensors, modules, stepping = (
            [x for x in found if issubclass(type(x), c)] for c in (Tensor, nn.Module, Optimizer)
        )
        count = _Count()
        for module, name in (*named, *((module, None) for module in modules)):
            with suppress(AttributeError):  # it is still being built
                count.add_module(module, name)
        for optimizer in stepping:
            count.add_optimizer(optimizer)
        return count.finish(tensors)


def _instances(*bases: type) -> list[Any]:
    """In one call into C: another thread that is building a tuple fails if it runs while we refer to that tuple."""
    classes, unvisited = set(), list(bases)
    while unvisited:
        classes.add(id(cls := unvisited.pop()))
        unvisited += type.__subclasses__(cls)
    objects, twins = tee(chain.from_iterable(starmap(gc.get_objects, [()])))
    return list(compress(objects, map(classes.__contains__, map(id, map(type, twins)))))


def _plain(tensor: Tensor) -> Iterator[Tensor]:
    """The dense tensors that hold its data: a shard, or a sparse tensor's parts. Fake and meta ones have none."""
    if type(tensor) not in (Tensor, nn.Parameter):
        if isinstance(tensor, internals.FakeTensor):
            return
        if flatten := getattr(type(tensor), "__tensor_flatten__", None):
            for name in flatten(tensor)[0]:
                if isinstance(inner := getattr(tensor, name), Tensor):
                    yield from _plain(inner)
            return
    if tensor.is_sparse:
        with unrecorded():
            parts = internals.coo_indices(tensor), internals.coo_values(tensor)
        yield from parts
    elif internals.has_storage(tensor) and not tensor.is_meta:
        yield tensor


def _mapped_files() -> list[range]:
    """Shared memory has a name too, but isn't backed by a disk."""
    try:
        rows = [line.split(maxsplit=5) for line in MAPS.read_bytes().splitlines()]
    except OSError:
        return []
    files = (row for row in rows if row[5:] and row[5].startswith(b"/"))
    on_disk = (row[0].split(b"-") for row in files if not row[5].startswith((b"/dev/", b"/memfd:", b"/SYSV")))
    return [range(int(first, 16), int(last, 16)) for first, last in on_disk]


def _edges(nodes: list[Any]) -> Iterator[tuple[int, int]]:
    """From the newest node, by the oldest parent first, which reaches earlier steps soon."""
    seen: set[int] = set()
    stack = sorted(((internals.node_number(node), node) for node in nodes), key=lambda pair: pair[0])
    while stack and len(seen) < MAX_NODES:
        number, node = stack.pop()
        if number not in seen:
            seen.add(number)
            parents = {internals.node_number(parent): parent for parent, _ in node.next_functions if parent is not None}
            for older in sorted(parents, reverse=True):
                if older < NO_NUMBER:
                    yield number, older
                    stack.append((older, parents[older]))


class _Count:
    def __init__(self) -> None:
        self._storages: dict[int, Stored] = {}
        self._owners: dict[int, dict[int, Owner]] = {}  # by storage, and by offset in it
        self._parameters: dict[int, tuple[Tensor, str | None, list[int]]] = {}  # by id, with their module and storages
        self._optimized: set[int] = set()
        self._gradients: dict[int, int] = {}  # from a parameter's storage to its gradient's
        self._owned: set[int] = set()
        self._files: list[range] | None = None

    def _add(self, tensor: Tensor, kind: MemoryKind | None = None, module: str | None = None) -> list[int]:
        addresses = []
        if kind:
            self._owned.add(id(tensor))
        try:
            for part in _plain(tensor):
                if address := internals.storage_address(part):
                    addresses.append(address)
                    if address not in self._storages:
                        self._storages[address] = self._stored(part, address)
                    if kind:
                        owner = Owner(kind, module, part.numel() * part.element_size())
                        self._owners.setdefault(address, {}).setdefault(int(part.storage_offset()), owner)
        except Exception:  # a subclass can raise anything, and the script must go on
            pass
        return addresses

    def _stored(self, tensor: Tensor, address: int) -> Stored:
        storage, is_mapped = tensor.untyped_storage(), False
        if tensor.is_cpu and not storage.resizable():
            if self._files is None:
                self._files = _mapped_files()
            is_mapped = any(address in span for span in self._files)
        return Stored(storage.nbytes(), "cpu" if tensor.is_cpu else tensor.device.type, (), is_mapped)

    def _add_parameter(self, parameter: Tensor, module: str | None) -> None:
        if id(parameter) not in self._parameters:
            addresses = self._add(parameter, "parameters", module)
            self._parameters[id(parameter)] = parameter, module, addresses
            if parameter.is_leaf and parameter.grad is not None:
                self._gradients.update(zip(addresses, self._add(parameter.grad, "gradients", module), strict=False))

    def add_module(self, module: nn.Module, name: str | None) -> None:
        for parameter in [*parameters_of(module).values()]:
            if isinstance(parameter, Tensor):
                self._add_parameter(parameter, name)
        for buffer in [*buffers_of(module).values()]:
            if isinstance(buffer, Tensor) and id(buffer) not in self._owned:
                self._add(buffer, "other", name)

    def add_optimizer(self, optimizer: Optimizer) -> None:
        fields = vars(optimizer)  # a wrapper has neither of these, and what it wraps is found too
        for parameter in [each for group in fields.get("param_groups", ()) for each in group.get("params", ())]:
            self._add_parameter(parameter, None)
            _, module, addresses = self._parameters[id(parameter)]
            self._optimized.update(addresses)
            state = fields.get("state", {}).get(parameter)
            for value in [*state.values()] if isinstance(state, dict) else ():
                for each in value if isinstance(value, list) else (value,):
                    if isinstance(each, Tensor) and id(each) not in self._owned:
                        self._add(each, "optimizer state", module)

    def finish(self, tensors: list[Tensor]) -> Census:
        loose = [tensor for tensor in tensors if id(tensor) not in self._owned]
        # The collector lists its youngest generation first, and the youngest of its oldest last.
        seen = loose if len(loose) <= MAX_TENSORS else loose[: MAX_TENSORS // 2] + loose[-MAX_TENSORS // 2 :]
        nodes = []
        for tensor in seen:
            if isinstance(tensor, nn.Parameter):
                self._add_parameter(tensor, None)
            elif (addresses := self._add(tensor)) and tensor.requires_grad:
                with suppress(RuntimeError):  # a view that was changed in place where autograd forbids it
                    if (node := internals.node_of(tensor)) is not None:
                        nodes.append(node)
                        self._storages[addresses[0]] = self._storages[addresses[0]]._replace(has_graph=True)
                    elif tensor.is_leaf and tensor.grad is not None:
                        self._add(tensor.grad, "gradients")
        for address, owners in self._owners.items():
            self._storages[address] = self._storages[address]._replace(owners=tuple(owners.values()))
        parameters = self._parameters.values()
        cuda = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        return Census(
            storages=self._storages,
            tensors=len(loose),
            left_out=len(loose) - len(seen),
            parameters=frozenset(internals.identity(each) for each, _, _ in parameters),
            strays=tuple(pair for pair in self._gradients.items() if pair[0] not in self._optimized),
            optimized=frozenset(self._optimized),
            graphs=tuple(map(internals.node_number, nodes)),
            edges=tuple(_edges(nodes)),
            cuda_bytes=sum(map(torch.cuda.memory_allocated, cuda)) if cuda else None,
        )
