"""How fast a PyTorch workload could run on your hardware, why it doesn't, and what fixes it."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ridgeline import presenting

if TYPE_CHECKING:
    from ridgeline.capture.counting import count as count
    from ridgeline.cost import rule as rule
    from ridgeline.emulator.launching import emulate as emulate
    from ridgeline.errors import InputError as InputError
    from ridgeline.errors import RidgelineWarning as RidgelineWarning
    from ridgeline.forecast.tracing import predict as predict
    from ridgeline.inference.model import accelerate as accelerate
    from ridgeline.records import Profile as Profile
    from ridgeline.records import Work as Work
    from ridgeline.records.policy import Policy as Policy
    from ridgeline.records.prediction import Prediction as Prediction
    from ridgeline.roofline.live import profile as profile
    from ridgeline.roofline.live import record as record
    from ridgeline.roofline.loading import load as load

__version__ = "0.1.0"

# Resolved on first use: importing torch takes seconds, and reading a saved profile doesn't need it.
_HOMES = {
    "InputError": "errors",
    "Policy": "records.policy",
    "Prediction": "records.prediction",
    "Profile": "records",
    "RidgelineWarning": "errors",
    "Work": "records",
    "accelerate": "inference.model",
    "count": "capture.counting",
    "emulate": "emulator.launching",
    "load": "roofline.loading",
    "predict": "forecast.tracing",
    "profile": "roofline.live",
    "record": "roofline.live",
    "rule": "cost",
}
__all__ = list(_HOMES)


def _on_first_use(names: dict[str, Any], homes: dict[str, str]) -> Callable[[str], object]:
    """The `__getattr__` of the package whose globals are `names`."""

    def resolve(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {names['__name__']!r} has no attribute {name!r}")
        home = import_module(f"{names['__name__']}.{homes[name]}")
        if name not in names:  # a subpackage is there by now
            names[name] = getattr(home, name)
        return names[name]

    return resolve


__getattr__ = _on_first_use(globals(), _HOMES | {"kernels": "kernels.operators"})
__dir__ = __all__.copy


def _profile_view(profile: "Profile") -> presenting.Presentation:
    from ridgeline.report.profile import ProfileView

    return ProfileView(profile)


presenting.of_profile = _profile_view
