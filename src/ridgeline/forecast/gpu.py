"""An op's time on a GPU: picks the formula, and says where no measurement stands behind it."""

import math
from typing import Any

from ridgeline.cost.floors import Floor
from ridgeline.cost.residency import Traffic
from ridgeline.forecast import backends, coefficients, gpu_kernels
from ridgeline.forecast.coefficients import Estimate
from ridgeline.records import Hardware, OpGroup
from ridgeline.records.contractions import AttentionSize, Contraction, MatmulSize

# Judged, not fitted. A doubt is an interval's half-width, and a slowdown is a factor on a fitted time.
SOME_DOUBT, MUCH_DOUBT = math.log(1.4), math.log(2)
EFFICIENT_SLOWDOWN = 1.5  # beside flash
BACKWARD_SLOWDOWN = 2.5  # five products to the forward pass's two
ROW_FAMILIES = ("norm", "softmax", "reduction", "pooling")
MEASURED_PASSES = ("pointwise", "norm", "softmax", "copy")
MIN_MEASURED_FP32 = 64  # rows or columns
DECODE_QUERIES = 4  # up to this many, against more keys, take the decoding kernel


def _in_turn(parts: list[Estimate]) -> Estimate:
    return parts[0]._replace(time_s=sum(part.time_s for part in parts))


class Gpu:
    def __init__(self, hardware: Hardware, engine: bool) -> None:
        self.hardware, self._engine, self._fitted = hardware, engine, coefficients.load("gpu")
        self._torch = coefficients.load("torch").classes
        self.backends: dict[str, None] = {}
        self.score_bytes = 0  # the most that a call of unfused attention holds, which a fused trace doesn't show

    def _by(self, name: str, dtype: str | None, traffic: Traffic, size: object, *, library: str = "") -> Estimate:
        """`library` names a correction, where torch's kernel is slower than those that the class was fitted to."""
        fitted, device = self._fitted.classes[name], backends.device(self.hardware, dtype)
        device = device.adjusted(self._torch[library].terms) if library else device
        time_s = float(gpu_kernels.FORMULAS[name](fitted.terms, device, traffic.accesses(), size))
        return Estimate(time_s, name, fitted.device_error, fitted.shape_error)

    def estimate(self, ops: OpGroup, traffic: Traffic, floor: Floor) -> Estimate:
        found = self._contractions(ops, traffic) if ops.matmul_flops else self._pass(ops, traffic)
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

    def _pass(self, ops: OpGroup, traffic: Traffic) -> Estimate:
        family, flops = ops.family, (ops.flops or 0) / ops.calls
        # A forward batch norm scales and shifts. Indexing an element takes as long as so many FLOPs.
        is_scaling = "batch_norm" in ops.op and ops.phase == "forward"
        flops += self._torch["indexing"].terms["flops"] * ops.strided_elements / ops.calls
        found = self._by(
            "row pass" if family in ROW_FAMILIES and not is_scaling else "elementwise", ops.dtype, traffic, flops
        )
        return found if family in MEASURED_PASSES else found.doubted(f"{family or 'other'} ops", SOME_DOUBT)

    def _matmul(self, dtype: str | None, traffic: Traffic, size: MatmulSize, *, has_bias: bool = False) -> Estimate:
        name = backends.matmul_class(self.hardware, dtype)
        if name == "vector matmul" and min(size.m, size.n) < MIN_MEASURED_FP32:  # it only streams its operand
            found = self._by("matrix matmul", dtype, traffic, size)
            return found._replace(basis=name).doubted("thin matmuls without matrix units", SOME_DOUBT)
        found = self._by(name, dtype, traffic, size, library="bias" * (has_bias and name == "matrix matmul"))
        if dtype not in (("bf16", "fp16") if name == "matrix matmul" else ("fp32",)):
            return found.doubted(f"{dtype} matmuls on this kind of GPU", SOME_DOUBT)
        return self._by_vendor(found) if dtype != "fp32" else found

    def _by_vendor(self, found: Estimate) -> Estimate:
        is_amd = backends.is_amd(self.hardware)
        return (
            found._replace(device_error=max(found.device_error, self._torch["AMD"].device_error)) if is_amd else found
        )

    def convolution_inputs(self, ops: OpGroup, traffic: Traffic, size: MatmulSize) -> tuple[Any, ...]:
        """All that `convolution_s` takes but its own terms. Only matrix units need the channels last."""
        name = backends.matmul_class(self.hardware, ops.dtype)
        share = size.flops / sum(each.per_call * each.flops for each in ops.contractions or [size])
        transposed = (name == "matrix matmul") * share * ops.strided_elements / ops.calls * ops.item_bytes
        return name, backends.device(self.hardware, ops.dtype), traffic.accesses(), size, transposed

    def convolution(self, ops: OpGroup, traffic: Traffic, size: MatmulSize) -> Estimate:
        name, *inputs = self.convolution_inputs(ops, traffic, size)
        fitted = self._torch["convolution"]
        time_s = float(gpu_kernels.convolution_s(self._fitted.classes[name].terms | fitted.terms, *inputs))
        found = self._by_vendor(Estimate(time_s, "convolution", fitted.device_error, fitted.shape_error))
        return found if ops.dtype in ("fp16", "bf16") else found.doubted(f"{ops.dtype} convolutions", MUCH_DOUBT)

    def _product(self, ops: OpGroup, traffic: Traffic, size: MatmulSize) -> Estimate:
        if ops.family == "convolution" and ops.contractions:
            return self.convolution(ops, traffic, size)
        if "grouped_mm" in ops.op and ops.contractions and ops.dtype in ("fp16", "bf16"):
            return self._by_vendor(self._by("experts", ops.dtype, traffic, size))
        found = self._matmul(ops.dtype, traffic, size, has_bias=ops.flops != ops.matmul_flops)
        if ops.family == "matmul" and ops.contractions:
            return found
        return found.doubted(
            "products of unknown sizes" if ops.family == "matmul" else f"{ops.family} layers", MUCH_DOUBT
        )

    def _attention(self, ops: OpGroup, traffic: Traffic, size: AttentionSize) -> Estimate:
        backend, why = backends.attention_backend(self.hardware, ops.dtype, size)
        backend = backends.FLASH if self._engine else backend
        if not size.backward:
            self.backends[f"{backend} ({why})" if why else backend] = None
        if backend == backends.MATH:
            return self._unfused(ops, traffic, size).slowed(2 if size.backward else 1)
        if size.queries <= DECODE_QUERIES and size.visible_keys > size.queries and not size.backward:
            found = self._by("decode attention", ops.dtype, traffic, size)
        else:
            library = "" if self._engine else backends.flash_library(self.hardware)
            found = self._by("prefill attention", ops.dtype, traffic, size, library=library)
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
            self._by("elementwise", ops.dtype, over, scores),
            self._by("row pass", ops.dtype, over, 5 * scores),
            self._matmul(ops.dtype, around, MatmulSize(heads, size.queries, half, size.keys)),
        ]
        return _in_turn(parts)._replace(basis="unfused attention").doubted("attention on the math backend", SOME_DOUBT)
