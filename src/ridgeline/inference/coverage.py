"""`ridgeline.coverage`: what a twin has run natively so far, and why the rest hasn't."""

from collections import Counter
from collections.abc import Iterator

import msgspec
from torch import nn

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.inference.plans.plan import InTorch, Plan
from ridgeline.inference.replayed import Replayed
from ridgeline.inference.routed import Routed


class PlanUse(msgspec.Struct, frozen=True):
    module: str
    inputs: str  # n0, n1 and so on may differ from call to call
    calls: int
    steps: dict[str, int]  # by kernel
    native_s: float  # over all calls, as the next is
    torch_s: dict[str, float]  # by the op that has no kernel


class Unplanned(msgspec.Struct, frozen=True):
    module: str
    calls: int
    reason: str


class Coverage(msgspec.Struct, frozen=True):
    plans: list[PlanUse]
    unplanned: list[Unplanned]  # these ran layer by layer

    @property
    def native_share(self) -> float | None:
        """Of the time in plans."""
        native_s = sum(plan.native_s for plan in self.plans)
        return native_s / (native_s + sum(sum(plan.torch_s.values()) for plan in self.plans)) if native_s else None

    def _lines(self) -> Iterator[str]:
        if self.native_share is not None:
            calls, plans = units.plural(sum(p.calls for p in self.plans), "call"), units.plural(len(self.plans), "plan")
            yield f"{calls} ran from {plans}, natively for {units.percent(self.native_share)} of the plans' time."
        for plan in self.plans:
            steps, count = units.plural(sum(plan.steps.values()), "step"), max(1, plan.calls)
            each_call = f"{units.plural(plan.calls, 'call')} of {steps}, {units.seconds(plan.native_s / count)} each"
            yield f"  {plan.module}({plan.inputs}): {each_call}"
            for op, time_s in plan.torch_s.items():
                yield f"    {op} has no kernel, and takes {units.seconds(time_s / count)} in torch"
        for each in self.unplanned:
            yield f"{units.plural(each.calls, 'call')} of {each.module} ran layer by layer, because {each.reason}."

    def __repr__(self) -> str:
        return "\n".join(self._lines()) or "No call has been planned yet. Call the twin, and ask again."


def _use(module: str, plan: Plan) -> PlanUse:
    steps: Counter[str] = Counter()
    for (source, function), count in plan.kernels.items():
        steps[source.removesuffix(".c") if function == "linear_step" else function.removesuffix("_step")] += count
    in_torch = {part.name: float(plan.torch_s[part.name]) for part in plan.parts if type(part) is InTorch}
    return PlanUse(module, plan.description, plan.calls, dict(steps), plan.native_s, in_torch)


def coverage(twin: nn.Module) -> Coverage:
    """Print it for a summary. A plan is made at a call, so call the twin first."""
    forwards = (
        {name: vars(module).get("forward") for name, module in twin.named_modules()}
        if isinstance(twin, nn.Module)
        else {}
    )
    if not any(isinstance(forward, Replayed | Routed) for forward in forwards.values()):
        raise InputError("coverage takes what ridgeline.accelerate returned, and none of this runs on our kernels.")
    found = Coverage([], [])
    for path, forward in forwards.items():
        if isinstance(forward, Replayed):
            name, by_form = path or type(twin).__name__, forward.plans.by_form if forward.plans else {}
            found.plans.extend(_use(name, plan) for plans in list(by_form.values()) for plan in plans)
            found.unplanned.extend(Unplanned(name, calls, why) for why, calls in forward.unplanned.most_common())
    return found
