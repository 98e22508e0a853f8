"""A row's time on a GPU: picks the formula, and says where no measurement stands behind it."""

import math
from collections.abc import Callable
from typing import Any

from ridgeline.cost.floors import Floor
from ridgeline.forecast import backends, coefficients, gpu_kernels, sizes
from ridgeline.forecast.coefficients import Estimate
from ridgeline.forecast.gpu_kernels import Attention, Device, Matmul, Traffic
from ridgeline.records import Hardware, Row

# Judged, not fitted. A doubt is an interval's half-width, and a slowdown is a factor on a fitted time.
SOME_DOUBT, MUCH_DOUBT = math.log(1.4), math.log(2)
EFFICIENT_SLOWDOWN = 1.5  # beside flash
BACKWARD_SLOWDOWN = 2.5  # five products to the forward pass's two
DEPTHWISE_SLOWDOWN = 2  # beside a plain pass over the same bytes
ROW_FAMILIES = ("norm", "softmax", "reduction", "pooling")
MEASURED_PASSES = ("pointwise", "norm", "softmax", "copy")
MIN_MEASURED_FP32 = 64  # rows or columns
DECODE_QUERIES = 4  # up to this many, against more keys, take the decoding kernel


class Gpu:
    def __init__(self, hardware: Hardware, engine: bool) -> None:
        self.hardware, self._engine, self._fitted = hardware, engine, coefficients.load("gpu")
        self.backends: dict[str, None] = {}
        self.score_bytes = 0  # the most that a call of unfused attention holds, which a fused trace doesn't show

    def _by(
        self, name: str, formula: Callable[..., Any], dtype: str | None, traffic: Traffic, size: object
    ) -> Estimate:
        fitted = self._fitted.classes[name]
        time_s = float(formula(fitted.terms, Device.of(self.hardware, dtype), traffic, size))
        return Estimate(time_s, name, fitted.device_error, fitted.shape_error)

    def estimate(self, row: Row, traffic: Traffic, floor: Floor) -> Estimate:
        if row.matmul_flops and (heads := sizes.attention(row)):
            found = self._attention(row, traffic, heads)
        elif row.matmul_flops:
            found = self._contraction(row, traffic)
        else:
            found = self._pass(row.family, traffic, (row.flops or 0) / row.calls)
        return found.doubted("Apple GPUs", MUCH_DOUBT) if backends.is_apple(self.hardware) else found

    def _pass(self, family: str | None, traffic: Traffic, flops: float) -> Estimate:
        found = self._by(
            "row pass" if family in ROW_FAMILIES else "elementwise", gpu_kernels.pass_s, None, traffic, flops
        )
        return found if family in MEASURED_PASSES else found.doubted(f"{family or 'other'} ops", SOME_DOUBT)

    def _matmul(self, dtype: str | None, traffic: Traffic, size: Matmul) -> Estimate:
        peaks, device = self.hardware.peak_flops, Device.of(self.hardware, dtype)
        has_matrix_units = peaks.get("tf32") or device.peak > 2.5 * device.vector_peak
        name = "matrix matmul" if dtype not in ("fp32", "fp64") and has_matrix_units else "vector matmul"
        if name == "vector matmul" and min(size.m, size.n) < MIN_MEASURED_FP32:  # it only streams its operand
            found = self._by("matrix matmul", gpu_kernels.matmul_s, dtype, traffic, size)
            return found._replace(basis=name).doubted("thin matmuls without matrix units", SOME_DOUBT)
        found = self._by(name, gpu_kernels.matmul_s, dtype, traffic, size)
        if dtype not in (("bf16", "fp16") if name == "matrix matmul" else ("fp32",)):
            return found.doubted(f"{dtype} matmuls on this kind of GPU", SOME_DOUBT)
        return self._by_vendor(found) if dtype != "fp32" else found

    def _by_vendor(self, found: Estimate) -> Estimate:
        return found.doubted("16-bit kernels on AMD GPUs", SOME_DOUBT) if backends.is_amd(self.hardware) else found

    def _contraction(self, row: Row, traffic: Traffic) -> Estimate:
        size = sizes.matmul(row)
        if row.family == "convolution" and size.n < 8 <= size.batch:
            found = self._pass("pointwise", traffic, (row.flops or 0) / row.calls)
            found = found._replace(time_s=found.time_s * DEPTHWISE_SLOWDOWN)
        else:
            found = self._matmul(row.dtype, traffic, size)
        if row.family == "matmul":
            return found.doubted("grouped matmuls for experts", SOME_DOUBT) if "grouped_mm" in row.op else found
        return found.doubted("convolutions" if row.family == "convolution" else f"{row.family} layers", MUCH_DOUBT)

    def _attention(self, row: Row, traffic: Traffic, size: Attention) -> Estimate:
        backend, why = backends.attention_backend(self.hardware, row.dtype, size, sizes.has_mask(row))
        backend, backward = backends.FLASH if self._engine else backend, row.op.endswith("backward")
        if not backward:
            self.backends[f"{backend} ({why})" if why else backend] = None
        if backend == backends.MATH:
            found = self._unfused(row, traffic, size._replace(keys=sizes.all_keys(row)))
            return found._replace(time_s=found.time_s * (2 if backward else 1))
        if size.queries <= DECODE_QUERIES and size.keys > size.queries and not backward:
            found = self._by("decode attention", gpu_kernels.decode_s, row.dtype, traffic, size)
        else:
            found = self._by("prefill attention", gpu_kernels.prefill_s, row.dtype, traffic, size)
        if backend == backends.EFFICIENT:
            found = found._replace(time_s=found.time_s * (1 if row.dtype == "fp32" else EFFICIENT_SLOWDOWN))
            found = found.doubted("memory-efficient attention", MUCH_DOUBT)
        if backward:
            found = found._replace(time_s=found.time_s * BACKWARD_SLOWDOWN).doubted(
                "attention's backward pass", SOME_DOUBT
            )
        return self._by_vendor(found)

    def _unfused(self, row: Row, traffic: Traffic, size: Attention) -> Estimate:
        """Two products, with a mask and a softmax over the stored scores between them."""
        heads, half = size.groups * size.group, size.width / 2
        scores = heads * size.queries * size.keys
        # torch widens the scores to fp32, and holds them both before and after the softmax.
        self.score_bytes = max(self.score_bytes, round(2 * scores * max(4, sizes.item_bytes(row))))
        score_bytes = scores * sizes.item_bytes(row)
        around = traffic._replace(stored=traffic.stored * size.group / 2, fresh=traffic.fresh / 2 + score_bytes)
        over = Traffic(0, 2 * score_bytes, 0)
        parts = [
            self._matmul(row.dtype, around, Matmul(heads, size.queries, size.keys, half)),
            self._pass("pointwise", over, scores),
            self._pass("softmax", over, 5 * scores),
            self._matmul(row.dtype, around, Matmul(heads, size.queries, half, size.keys)),
        ]
        whole = parts[0]._replace(time_s=sum(part.time_s for part in parts), basis="unfused attention")
        return whole.doubted("attention on the math backend", SOME_DOUBT)
