"""M6: fusion, then batching and 8-bit weights. Without a GPU they are measured on the CPU, beside a forecast."""

from ridgeline.lab.modules import Findings, decoding, fusion
from ridgeline.lab.setup import Setup, no_gpu_note


def measure(setup: Setup) -> Findings:
    found = fusion.measure(setup) + decoding.measure(setup)
    if not setup.has_gpu:
        found.missing.append(no_gpu_note(setup.gpu.name))
    return found
