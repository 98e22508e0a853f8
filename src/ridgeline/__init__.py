"""How fast a PyTorch workload could run on your hardware, why it doesn't, and what fixes it."""

from importlib import import_module
from typing import TYPE_CHECKING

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


def __getattr__(name: str) -> object:
    if name == "kernels":
        import_module("torch")  # first, so that the kernels become its operators
        return import_module("ridgeline.kernels")
    if name not in _HOMES:
        raise AttributeError(f"module 'ridgeline' has no attribute {name!r}")
    return getattr(import_module(f"ridgeline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _profile_view(profile: "Profile") -> presenting.Presentation:
    from ridgeline.report.profile import ProfileView

    return ProfileView(profile)


presenting.of_profile = _profile_view
