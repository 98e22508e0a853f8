"""Every chart. Each function returns a Vega-Lite specification."""

from ridgeline.report.charts.common import Spec, image
from ridgeline.report.charts.launches import latency_hiding
from ridgeline.report.charts.lessons import curves, joint_roofline
from ridgeline.report.charts.policies import policy_map, policy_maps
from ridgeline.report.charts.predictions import engine_rates, forecasts, throughput
from ridgeline.report.charts.profiles import changes, roofline, time_by_module, time_by_step
from ridgeline.report.charts.runs import losses, rung_counts, rungs
from ridgeline.report.charts.sweeps import MAX_SHAPES, SWEEP_TITLES, sweep_charts, sweep_sheet

__all__ = [
    "MAX_SHAPES",
    "SWEEP_TITLES",
    "Spec",
    "changes",
    "curves",
    "engine_rates",
    "forecasts",
    "image",
    "joint_roofline",
    "latency_hiding",
    "losses",
    "policy_map",
    "policy_maps",
    "roofline",
    "rung_counts",
    "rungs",
    "sweep_charts",
    "sweep_sheet",
    "throughput",
    "time_by_module",
    "time_by_step",
]
