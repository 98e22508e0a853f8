"""What every chart is built from. A chart is a Vega-Lite specification, as plain dicts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Spec = dict[str, Any]
TYPES = {"Q": "quantitative", "N": "nominal", "O": "ordinal"}
TICK_STEPS = (
    (1,),
    (1, 3),
    (1, 2, 5),
    (1, 1.5, 2, 3, 5, 7),
    (1, 1.2, 1.4, 1.6, 1.8, 2, 2.2, 2.5, 3, 3.5, *range(4, 10)),
)


def field(name: str, **properties: object) -> Spec:
    """The name ends in its type, as in "time:Q", unless it is for the far end of a bar or a rule."""
    name, _, kind = name.partition(":")
    return {"field": name, **({"type": TYPES[kind]} if kind else {}), **properties}


def mark(kind: str, **style: object) -> Spec:
    return {"type": kind, **style}


def layer(values: Iterable[Mapping[str, object]], drawn: Spec, **channels: object) -> Spec:
    """A mark for each value. A string, alone or in a tooltip's list, is a field's name."""

    def spelt_out(channel: object) -> object:
        if isinstance(channel, list):
            return [spelt_out(each) for each in channel]
        return field(channel) if isinstance(channel, str) else channel

    encoding = {name: spelt_out(channel) for name, channel in channels.items()}
    return {"data": {"values": list(values)}, "mark": drawn, "encoding": encoding}


def chart(*layers: Spec, height: int) -> Spec:
    """As wide as its place on the page."""
    fitted = {"width": "container", "autosize": {"type": "fit", "contains": "padding"}}
    return {"layer": list(layers), "height": height, **fitted}


def when(test: str, then: object, otherwise: object) -> Spec:
    return {"condition": {"test": test, "value": then}, "value": otherwise}


def colour_by(name: str, colours: Mapping[str, str], present: Iterable[object] | None = None, **legend: object) -> Spec:
    """The legend lists only what is `present`."""
    listed = set(colours if present is None else present)
    domain = [each for each in colours if each in listed]
    scale = {"domain": domain, "range": [colours[each] for each in domain]}
    return field(f"{name}:N", scale=scale, legend={"title": None, "orient": "top", "symbolOpacity": 1, **legend})


def by_decades(name: str, low: float, high: float, title: str, form: str) -> Spec:
    """A logarithmic axis."""
    ticks = [10.0**power for power in range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)]
    scale = {"type": "log", "domain": [low, high], "nice": False}
    return field(f"{name}:Q", scale=scale, axis={"values": ticks, "format": form}, title=title)


def logarithmic(name: str, title: str, values: Sequence[float]) -> Spec:
    """With a few round ticks. Vega's own rule draws nine to a decade and labels some."""
    low, high = min(values) / 1.1, max(values) * 1.1
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    choices = ([step * 10.0**power for power in decades for step in steps] for steps in TICK_STEPS)
    within = [[tick for tick in ticks if low <= tick <= high] for ticks in choices]
    ticks = next((each for each in within if len(each) >= 4), within[-1])
    axis = {"values": ticks, "labelExpr": "format(datum.value, ',.3~r')", "labelOverlap": "greedy"}
    return field(f"{name}:Q", title=title, scale={"type": "log", "nice": False, "domain": [low, high]}, axis=axis)


def by_name(name: str, **axis: object) -> Spec:
    """An axis of names, in the order of the values."""
    return field(f"{name}:N", title=None, sort=None, axis=axis)
