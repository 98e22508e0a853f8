"""Times each backend over a grid of sizes, through the very layers that a model would get."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ridgeline import timing
from ridgeline.capture.internals.module_tables import parameters_of
from ridgeline.inference.backends import BACKENDS, TORCH
from ridgeline.inference.recognition import Kind
from ridgeline.inference.routed import Routed, Settings
from ridgeline.progress import stage
from ridgeline.records.policy import Policy
from ridgeline.routing.timings import Reading, Timings, combine

ROWS = (1, 4, 16, 64, 256, 1024)
WEIGHTS = ((16, 16), (64, 64), (768, 8), (256, 256), (128, 1024), (1024, 128), (768, 768), (768, 3072), (3072, 768))
ELEMENTS, WIDTH = tuple(4**power for power in range(3, 11)), 1024
# In a model, other layers pass through the caches between a layer's calls. So a deep model's worth take turns.
POOL_BYTES, MAX_LAYERS = 64 * 2**20, 24
PASSES, PASS_S = 3, 0.002


class Sweep(NamedTuple):
    op: str
    sizes: list[str]
    readings: list[tuple[int, Reading]]  # with the pass

    def timings(self) -> Timings:
        title = f"{self.op} on this machine"
        return combine(title, self.sizes, (reading for _, reading in self.readings))

    def rows(self) -> Iterator[Sequence[object]]:
        yield ["pass", *self.sizes, "backend", "ok", "ms"]
        for number, (_, point, backend, ms) in self.readings:
            yield [number, *point, backend, int(ms is not None), "" if ms is None else f"{ms:.4g}"]


def sizes(op: str) -> list[str]:
    return ["M", "K", "N"] if op == "linear" else ["elements"]


def _values(*shape: int) -> Tensor:
    """Not random, so that the user's seed is left alone."""
    return torch.linspace(-1, 1, torch.Size(shape).numel(), dtype=torch.float32, device="cpu").view(shape)


def _layer(op: str, K: int, N: int) -> nn.Module:
    makers: dict[str, Callable[[], nn.Module]] = {
        "linear": lambda: nn.Linear(K, N, device="meta"),
        "layernorm": lambda: nn.LayerNorm(K, device="meta"),
        "rmsnorm": lambda: nn.RMSNorm(K, 1e-5, device="meta"),
        "gelu": nn.GELU,
        "gelu-tanh": lambda: nn.GELU("tanh"),
    }
    layer = makers[op]()
    for name, parameter in list(layer.named_parameters()):
        setattr(layer, name, nn.Parameter(_values(*parameter.shape)))
    return layer


def _contenders(op: str, layers: Sequence[nn.Module]) -> dict[str, Iterator[Routed]]:
    contenders: dict[str, Iterator[Routed]] = {}
    for name in (*BACKENDS[op], TORCH):
        settings = Settings({op: Policy(sizes=sizes(op), backends=[name], rule=name)})
        kinds = (Kind(op, 1e-5, parameters=tuple(parameters_of(layer))) for layer in layers)
        contenders[name] = cycle([Routed(layer, kind, settings) for layer, kind in zip(layers, kinds, strict=True)])
    return contenders


def _race(contenders: dict[str, Iterator[Routed]], x: Tensor, point: tuple[int, ...]) -> Iterator[tuple[int, Reading]]:
    def timed(layers: Iterator[Routed]) -> float:
        times_s: list[float] = []
        while not times_s or sum(times_s) < PASS_S:
            (routed := next(layers)).prepare(x.shape)
            times_s.append(timing.once(partial(routed, x)))
        return statistics.median_low(times_s)

    times = timing.take_turns({name: partial(timed, layers) for name, layers in contenders.items()}, rounds=PASSES)
    for name, samples in times.items():
        yield from ((number, Reading(0, point, name, 1e3 * time_s)) for number, time_s in enumerate(samples.times_s))


@torch.inference_mode(False)
@torch.no_grad()
@torch.autocast("cpu", enabled=False)  # type: ignore[untyped-decorator]
def sweep(op: str) -> Sweep:
    found = Sweep(op, sizes(op), [])
    for K, N in WEIGHTS if op == "linear" else ():
        stage(f"Timing the backends (cached afterwards), linear [{N},{K}]")
        layers = [_layer(op, K, N) for _ in range(min(MAX_LAYERS, POOL_BYTES // (4 * K * N)))]
        contenders = _contenders(op, layers)
        for M in ROWS:
            found.readings.extend(_race(contenders, _values(M, K), (M, K, N)))
    for elements in ELEMENTS if op != "linear" else ():
        x = _values(elements // (width := min(elements, WIDTH)), width)
        found.readings.extend(_race(_contenders(op, [_layer(op, width, 0)]), x, (elements,)))
    return found
