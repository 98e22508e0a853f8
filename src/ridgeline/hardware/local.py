"""The ceilings of whichever of this machine's devices runs the work."""

from ridgeline.hardware.machine import measure_cpu
from ridgeline.records import Hardware


def measure(device: str, threads: int) -> Hardware:
    if device == "cpu":
        return measure_cpu(threads)
    from ridgeline.hardware.gpu import measure_gpu  # it imports torch, which llama.cpp on a CPU doesn't need

    return measure_gpu(device)
