"""An op's time on a GPU: picks the formula, and says where no measurement stands behind it."""

import math
from collections.abc import Callable
from typing import Any

from ridgeline.cost.floors import Floor
from ridgeline.cost.residency import Traffic
from ridgeline.forecast import backends, coefficients, gpu_kernels
from ridgeline.forecast.coefficients import Estimate
from ridgeline.forecast.gpu_kernels import Device
from ridgeline.records import Hardware, OpGroup
from ridgeline.records.contractions import AttentionSize, Contraction, MatmulSize

# Judged, not fitted. A doubt is an interval's half-width, and a slowdown is a factor on a fitted time.
SOME_DOUBT, MUCH_DOUBT = math.log(1.4), math.log(2)
EFFICIENT_SLOWDOWN = 1.5  # beside flash
BACKWARD_SLOWDOWN = 2.5  # five products to the forward pass's two
DEPTHWISE_SLOWDOWN = 2  # beside a plain pass over the same bytes
ROW_FAMILIES = ("norm", "softmax", "reduction", "pooling")
MEASURED_PASSES = ("pointwise", "norm", "softmax", "copy")
UNMEASURED = {"convolution": "convolutions", "matmul": "products of unknown sizes"}
MIN_MEASURED_FP32 = 64  # rows or columns
DECODE_QUERIES = 4  # up to this many, against more keys, take the decoding kernel


def _in_turn(parts: list[Estimate]) -> Estimate:
    return parts[0]._replace(time_s=sum(part.time_s for part in parts))


class Gpu:
    def __init__(self, hardware: Hardware, engine: bool) -> None:
        self.hardware, self._engine, self._fitted = hardware, engine, coefficients.load("gpu")
        self.backends: dict[str, None] = {}
        self.score_bytes = 0  # the most that a call of unfused attention holds, which a fused trace doesn't show

    def _by(
        self, name: str, formula: Callable[..., Any], dtype: str | None, traffic: Traffic, size: object
    ) -> Estimate:
        fitted = self._fitted.classes[name]
        time_s = float(formula(fitted.terms, Device.of(self.hardware, dtype), traffic.accesses(), size))
        return Estimate(time_s, name, fitted.device_error, fitted.shape_error)

    def estimate(self, ops: OpGroup, traffic: Traffic, floor: Floor) -> Estimate:
        if ops.matmul_flops:
            found = self._contractions(ops, traffic)
        else:
            found = self._pass(ops.family, traffic, (ops.flops or 0) / ops.calls)
        return found.doubted("Apple GPUs", MUCH_DOUBT) if backends.is_apple(self.hardware) else found

    def _contractions(self, ops: OpGroup, traffic: Traffic) -> Estimate:
        """They share the op's traffic by their FLOPs. Where its rule gives no sizes, a cube has as many."""
        side = max(1, ((ops.matmul_flops or 0) / ops.calls / 2) ** (1 / 3))
        sizes: list[Contraction] = ops.contractions or [MatmulSize(1, side, side, side)]
        flops, parts = sum(size.per_call * size.flops for size in sizes), []
        for size in sizes:
            share = size.flops / flops
            own = Traffic(share * traffic.persistent, share * traffic.fresh, traffic.working_set)
            found = self._product(ops, own, size) if isinstance(size, MatmulSize) else self._attention(ops, own, size)
            parts.append(found.slowed(size.per_call))
        return _in_turn(parts)

    def _pass(self, family: str | None, traffic: Traffic, flops: float) -> Estimate:
        name = "row pass" if family in ROW_FAMILIES else "elementwise"
        found = self._by(name, gpu_kernels.pass_s, None, traffic, flops)
        return found if family in MEASURED_PASSES else found.doubted(f"{family or 'other'} ops", SOME_DOUBT)

    def _matmul(self, dtype: str | None, traffic: Traffic, size: MatmulSize) -> Estimate:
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

    def _product(self, ops: OpGroup, traffic: Traffic, size: MatmulSize) -> Estimate:
        if ops.family == "convolution" and min(size.n, size.k) < 8 <= size.batch:
            found = self._pass("pointwise", traffic, size.flops).slowed(DEPTHWISE_SLOWDOWN)
        else:
            found = self._matmul(ops.dtype, traffic, size)
        if ops.family == "matmul" and ops.contractions:
            return found.doubted("grouped matmuls for experts", SOME_DOUBT) if "grouped_mm" in ops.op else found
        return found.doubted(UNMEASURED.get(ops.family or "", f"{ops.family} layers"), MUCH_DOUBT)

    def _attention(self, ops: OpGroup, traffic: Traffic, size: AttentionSize) -> Estimate:
        backend, why = backends.attention_backend(self.hardware, ops.dtype, size)
        backend = backends.FLASH if self._engine else backend
        if not size.backward:
            self.backends[f"{backend} ({why})" if why else backend] = None
        if backend == backends.MATH:
            return self._unfused(ops, traffic, size).slowed(2 if size.backward else 1)
        if size.queries <= DECODE_QUERIES and size.visible_keys > size.queries and not size.backward:
            found = self._by("decode attention", gpu_kernels.decode_s, ops.dtype, traffic, size)
        else:
            found = self._by("prefill attention", gpu_kernels.prefill_s, ops.dtype, traffic, size)
        if backend == backends.EFFICIENT:
            found = found.slowed(1 if ops.dtype == "fp32" else EFFICIENT_SLOWDOWN)
            found = found.doubted("memory-efficient attention", MUCH_DOUBT)
        if size.backward:
            found = found.slowed(BACKWARD_SLOWDOWN).doubted("attention's backward pass", SOME_DOUBT)
        return self._by_vendor(found)

    def _unfused(self, ops: OpGroup, traffic: Traffic, size: AttentionSize) -> Estimate:
        """Two products, with a mask and a softmax over the stored scores between them."""
        heads, half = size.kv_heads * size.group, size.width / 2
        scores = heads * size.queries * size.keys
        # torch widens the scores to fp32, and holds them both before and after the softmax.
        self.score_bytes = max(self.score_bytes, round(2 * scores * max(4, ops.item_bytes)))
        score_bytes = scores * ops.item_bytes
        around = Traffic(traffic.persistent * size.group / 2, traffic.fresh / 2 + score_bytes, traffic.working_set)
        over = Traffic(0, 2 * score_bytes, 0)
        parts = [
            self._matmul(ops.dtype, around, MatmulSize(heads, size.queries, size.keys, half)),
            self._pass("pointwise", over, scores),
            self._pass("softmax", over, 5 * scores),
            self._matmul(ops.dtype, around, MatmulSize(heads, size.queries, half, size.keys)),
        ]
        return _in_turn(parts)._replace(basis="unfused attention").doubted("attention on the math backend", SOME_DOUBT)
