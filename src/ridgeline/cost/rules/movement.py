"""Views, copies and fills."""

import math
from collections.abc import Sequence

from ridgeline.cost.registry import builtin
from ridgeline.cost.traffic import FREE, Cost, Unknown, dtype_from, moves, promote
from ridgeline.records import Arg, Op, Tensor


@builtin(
    "view",
    "view view_as _unsafe_view _reshape_alias as_strided as_strided_ t t_ transpose transpose_ permute "
    "numpy_T mT movedim swapaxes expand expand_as broadcast_to broadcast_tensors squeeze squeeze_ unsqueeze "
    "unsqueeze_ unflatten select slice narrow split split_with_sizes unsafe_split unsafe_split_with_sizes "
    "chunk unsafe_chunk tensor_split unbind diagonal unfold alias detach detach_ lift_fresh view_as_real "
    "view_as_complex real imag _conj _neg_view resolve_conj resolve_neg empty empty_like empty_strided "
    "empty_permuted new_empty new_empty_strided _empty_affine_quantized resize_ resize_as_ set_ result_type "
    "size stride is_same_size is_floating_point is_complex is_pinned record_stream cudnn_is_acceptable "
    "_has_compatible_shallow_copy_type _fused_sdp_choice _assert_async _assert_tensor_metadata q_scale "
    "q_zero_point qscheme _nested_view_from_buffer _nested_tensor_size prim::device prim::layout "
    "_fw_primal _make_dual _unpack_dual _has_same_storage_numel _efficientzerotensor sym_is_contiguous sym_size "
    "sym_stride sym_numel sym_storage_offset is_contiguous dim numel _nested_get_values _nested_get_offsets "
    "_nested_get_lengths _nested_get_ragged_idx _nested_get_min_seqlen _nested_get_max_seqlen "
    "_nested_get_jagged_dummy _nested_view_from_jagged _c10d_functional::_wrap_tensor_autograd "
    "inductor::_reinterpret_tensor inductor::_alloc_from_pool profiler::_record_function_enter_new "
    "profiler::_record_function_exit",
)
def view() -> Cost:
    """Touches only metadata."""
    return FREE


@builtin("copy", "copy_")
def copy(destination: Tensor, source: Tensor, *_: Arg) -> Cost:
    return moves((source,), (destination,))


@builtin(
    "copy",
    "clone flip roll pixel_shuffle pixel_unshuffle channel_shuffle lift_fresh_copy _pin_memory to_mkldnn _to_dense "
    "rot90 alias_copy view_copy t_copy transpose_copy permute_copy squeeze_copy unsqueeze_copy unbind_copy "
    "split_with_sizes_copy mkldnn::_reorder_linear_weight",
)
def clone(x: Tensor) -> Cost:
    return moves((x,), (x.like(),))


@builtin("copy", "_to_copy")
def to_copy(x: Tensor, dtype: Arg, *, op: Op) -> Cost:
    inner = next((child for child in op.children if child.name == "aten::copy_"), None)
    made = inner.tensors()[0].dtype if inner else dtype_from(dtype, x.dtype)
    return moves((x,), (x.like(dtype=made),))


@builtin("copy", "to type_as contiguous reshape reshape_as flatten ravel")
def copy_if_needed(x: Tensor, *, op: Op) -> Cost:
    """Only the ops that these called tell whether they copied."""
    inner = op.find("aten::_to_copy", "aten::clone", "aten::copy_")
    if inner is None:
        return FREE
    if inner.name == "aten::_to_copy" and inner.args:
        return to_copy(x, inner.args[1], op=inner)
    return copy(*inner.tensors()) if inner.name == "aten::copy_" else clone(x)


@builtin("copy", "cat stack")
def concatenate(parts: list[Tensor]) -> Cost:
    return moves(parts, (Tensor((sum(t.numel() for t in parts),), promote(parts)),))


@builtin("copy", "repeat")
def repeat(x: Tensor, counts: Sequence[int]) -> Cost:
    return moves((x,), (x.like((x.numel() * math.prod(counts),)),))


@builtin(
    "copy",
    "constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d "
    "replication_pad3d",
)
def pad(x: Tensor, padding: Sequence[int]) -> Cost:
    shape = list(x.shape)
    for position, amount in enumerate(padding):  # pairs, from the last axis back
        shape[-1 - position // 2] += amount
    out = x.like(shape)
    return moves((x.part(out.numel()),), (out,))  # negative padding crops


@builtin("copy", "slice_backward select_backward diagonal_backward unfold_backward")
def embed_in_zeros(grad: Tensor, shape: Sequence[int]) -> Cost:
    return moves((grad,), (grad.like(tuple(shape)),))


@builtin("copy", "slice_scatter select_scatter diagonal_scatter")
def replace_part(x: Tensor, part: Tensor) -> Cost:
    return moves((x.part(x.numel() - part.numel()), part), (x.like(),))


@builtin("copy", "quantize_per_tensor quantize_per_tensor_dynamic")
def quantise(x: Tensor) -> Cost:
    return moves((x,), (x.like(dtype="int8"),), flops=2 * x.numel(), dtype=x.dtype)


@builtin("copy", "dequantize")
def dequantise(x: Tensor) -> Cost:
    return moves((x,), (x.like(dtype="fp32"),), flops=2 * x.numel(), dtype="fp32")


@builtin("fill", "fill_ zero_ normal_ uniform_ bernoulli_ random_ exponential_ cauchy_ geometric_ log_normal_")
def fill(x: Tensor) -> Cost:
    return moves(writes=(x,))


@builtin("fill", "zeros_like ones_like rand_like randn_like")
def fill_like(x: Tensor, dtype: Arg) -> Cost:
    return moves(writes=(x.like(dtype=dtype_from(dtype, x.dtype)),))


@builtin("fill", "fill")
def fill_copy(x: Tensor) -> Cost:
    return moves(writes=(x.like(),))


@builtin("fill", "bernoulli")
def bernoulli(x: Tensor, probability: Arg) -> Cost:
    """Unless it is given one probability, `x` holds them."""
    return moves(() if isinstance(probability, float) else (x,), (x.like(),))


@builtin("fill", "full_like")
def full_like(x: Tensor, value: Arg, dtype: Arg) -> Cost:
    return fill_like(x, dtype)


@builtin("fill", "new_zeros new_ones")
def new_filled(x: Tensor, shape: Sequence[int], dtype: Arg) -> Cost:
    return fill_like(x.like(tuple(shape)), dtype)


@builtin("fill", "new_full")
def new_full(x: Tensor, shape: Sequence[int], value: Arg, dtype: Arg) -> Cost:
    return new_filled(x, shape, dtype)


@builtin("fill", "zeros ones full rand randn randint randint_like randperm arange linspace logspace eye")
def create(*, op: Op) -> Cost:
    """These have many overloads, and all of them size the result with a call that shows its shape."""
    made = None
    for child in op.walk():
        args = child.args or [None]
        if child.name in ("aten::empty", "aten::empty_strided") and isinstance(args[0], list):
            code = args[1 if child.name == "aten::empty" else 2]
            made = Tensor(tuple(args[0]), dtype_from(code, "fp32"))  # type: ignore[arg-type]
        elif child.name == "aten::resize_" and isinstance(args[0], Tensor):
            made = args[0].like(args[1])  # type: ignore[arg-type]
    if made is None:
        raise Unknown
    return moves(op.tensors() if op.name.endswith("space") else (), (made,))


@builtin("fill", "scalar_tensor")
def scalar_tensor(value: Arg, dtype: Arg) -> Cost:
    return moves(writes=(Tensor((), dtype_from(dtype, "fp32")),))


@builtin("copy", "diag_embed")
def diagonal_matrix(x: Tensor, offset: int) -> Cost:
    side = x.shape[-1] + abs(offset)
    return moves((x,), (x.like((*x.shape[:-1], side, side)),))
