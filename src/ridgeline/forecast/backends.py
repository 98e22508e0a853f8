"""Which kernels a GPU's libraries would pick, and how they find the GPU."""

import re

from ridgeline.forecast import coefficients
from ridgeline.forecast.gpu_kernels import Device
from ridgeline.records import Hardware
from ridgeline.records.contractions import AttentionSize

FLASH, EFFICIENT, MATH = "flash", "memory-efficient", "math"
MAX_FLASH_HEAD_DIM = 256


def is_apple(hardware: Hardware) -> bool:
    return bool(re.match(r"(?i)apple\b|M\d(?!\d)|A1\d\b.*(pro|core)", hardware.name.strip()))


def is_amd(hardware: Hardware) -> bool:
    return bool(re.search(r"(?i)\b(amd|radeon|instinct|mi\d+)", hardware.name))


def device(hardware: Hardware, dtype: str | None) -> Device:
    """Below 32 bits the formulas are fitted to NVIDIA's libraries, and AMD's get a correction."""
    found = Device.of(hardware, dtype)
    if is_amd(hardware) and dtype not in (None, "fp32", "fp64"):
        return found.adjusted(coefficients.load("torch").classes["AMD"].terms)
    return found


def matmul_class(hardware: Hardware, dtype: str | None, *, thin: bool = False) -> str:
    """A thin product only streams its operand, on whichever units."""
    found = Device.of(hardware, dtype)
    has_matrix_units = hardware.peak_flops.get("tf32") or found.peak > 2.5 * found.vector_peak
    return "matrix matmul" if thin or (dtype not in ("fp32", "fp64") and has_matrix_units) else "vector matmul"


def flash_library(hardware: Hardware) -> str:
    """The correction for torch's own flash attention, where that is slower than an engine's."""
    return "AMD flash" if is_amd(hardware) else ""


def attention_backend(hardware: Hardware, dtype: str | None, size: AttentionSize) -> tuple[str, str]:
    """The backend, and why it isn't a faster one."""
    if is_apple(hardware):
        return MATH, "Apple GPUs have no general fused kernel"
    if dtype == "fp64":
        return MATH, "no fused kernel takes fp64"
    if dtype not in ("fp16", "bf16"):
        cause = "flash takes only fp16 and bf16"
    elif not hardware.peak_flops.get("bf16"):
        cause = "flash needs Ampere or later"
    elif size.has_mask:
        cause = "flash takes no mask tensor"
    elif size.width > 2 * MAX_FLASH_HEAD_DIM:
        cause = f"flash takes heads up to {MAX_FLASH_HEAD_DIM} wide"
    else:
        return FLASH, ""
    return (MATH, f"{cause}, and memory-efficient takes no grouped heads") if size.group > 1 else (EFFICIENT, cause)
