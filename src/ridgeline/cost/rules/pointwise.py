"""Elementwise ops, their in-place forms and their `_foreach` forms."""

from collections.abc import Callable

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules.attention import below
from ridgeline.cost.traffic import FREE, Cost, Unknown, broadcast, is_number, leading, moves, promote, real_of, total
from ridgeline.records import Arg, Op, Tensor

# (leading arguments that are operands, FLOPs an element, output) -> ops.
# A transcendental function is one FLOP. Output is the promoted dtype, its real part, a float, or a bool.
TABLE = {
    (1, 1, "same"): "neg sign sgn ceil floor round trunc frac relu relu6 square bitwise_not nan_to_num "
    "hardtanh threshold hardshrink _conj_physical",
    (1, 1, "real"): "abs angle",
    (1, 1, "float"): "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma digamma sinc deg2rad rad2deg i0 mvlgamma",
    (1, 1, "special"): "airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 entr erfcx i0e i1 i1e log_ndtr ndtri "
    "modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 "
    "scaled_modified_bessel_k1 spherical_bessel_j0",
    (2, 1, "special"): "xlog1py zeta hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l "
    "legendre_polynomial_p chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v "
    "chebyshev_polynomial_w shifted_chebyshev_polynomial_t shifted_chebyshev_polynomial_u "
    "shifted_chebyshev_polynomial_v shifted_chebyshev_polynomial_w",
    (1, 1, "bool"): "isnan isinf isfinite isneginf isposinf logical_not signbit",
    (1, 2, "same"): "leaky_relu softshrink rrelu_with_noise",
    (1, 3, "float"): "sigmoid logit softplus log_sigmoid log_sigmoid_forward hardsigmoid elu selu celu",
    (1, 4, "float"): "silu hardswish",
    (1, 5, "float"): "gelu mish",
    (2, 1, "same"): "add sub rsub mul pow fmod remainder floor_divide maximum minimum fmax fmin clamp_min "
    "clamp_max copysign bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift "
    "__lshift__ __rshift__ threshold_backward hardtanh_backward hardshrink_backward softshrink_backward "
    "hardsigmoid_backward heaviside gcd lcm nextafter",
    (2, 1, "float"): "div atan2 hypot ldexp igamma igammac",
    (2, 1, "bool"): "eq ne lt le gt ge logical_and logical_or logical_xor",
    (2, 2, "same"): "_prelu_kernel leaky_relu_backward native_dropout_backward xlogy _add_relu",
    (2, 3, "same"): "sigmoid_backward tanh_backward hardswish_backward softplus_backward logit_backward "
    "log_sigmoid_backward logaddexp logaddexp2",
    (2, 8, "same"): "gelu_backward silu_backward mish_backward",
    (3, 2, "same"): "clamp",
    (3, 3, "same"): "addcmul addcdiv lerp",
    (6, 3, "same"): "elu_backward",
}
FLOPS = {name: flops for (_, flops, _), names in TABLE.items() for name in names.split()}
NUMBERS: dict[type, str] = {bool: "bool", int: "int64", float: "fp64", complex: "complex128"}


def _with_numbers(args: tuple[Arg, ...]) -> list[Tensor]:
    numbers = [Tensor((), NUMBERS[type(arg)]) for arg in args if type(arg) in NUMBERS]
    return [arg for arg in args if isinstance(arg, Tensor)] + numbers


def elementwise(args: tuple[Arg, ...], flops: int, output: str = "same", *, in_place: bool = False) -> Cost:
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    if args[0] is None or not tensors:
        raise Unknown
    dtype = promote(_with_numbers(args))
    out = Tensor(broadcast(*(t.shape for t in tensors)), dtype)
    if in_place:
        out = tensors[0]
    elif output != "same":
        as_float = dtype if out.is_float else "fp32"
        out = out.like(dtype={"bool": "bool", "real": real_of(dtype)}.get(output, as_float))
    reads = [t for t in tensors if t is tensors[0] or not is_number(t)]
    return moves(reads, (out,), flops=flops * out.numel(), dtype=dtype)


def _single(operands: int, flops: int, output: str, *, in_place: bool) -> Callable[..., Cost]:
    return lambda *args: elementwise(args[:operands], flops, output, in_place=in_place)


def each(formula: Callable[..., Cost]) -> Callable[..., Cost]:
    """The `_foreach` form of a formula: lists are taken an item at a time, and the rest is shared."""

    def over_lists(*args: Arg) -> Cost:
        length = max(len(arg) for arg in args if isinstance(arg, list))
        calls = ([arg[i] if isinstance(arg, list) else arg for arg in args] for i in range(length))
        return total([formula(*call) for call in calls])

    return over_lists


for (operands, flops, output), names in TABLE.items():
    for name in (f"special_{name}" if output == "special" else name for name in names.split()):
        for suffix in ("", "_"):
            formula = _single(operands, flops, output, in_place=bool(suffix))
            builtin("pointwise", name + suffix)(formula)
            builtin("pointwise", f"_foreach_{name}{suffix}")(each(formula))


# Only torch.compile writes it, in place of an optimizer's addcmul.
builtin("pointwise", "prims::fma")(_single(3, 2, "same", in_place=False))


def _choose(operands: tuple[Arg, ...], dtype: str) -> Cost:
    tensors = [t for t in operands if isinstance(t, Tensor)]
    reads = [t for t in tensors if t.dtype == "bool" or not is_number(t)]
    return moves(reads, (Tensor(broadcast(*(t.shape for t in tensors)), dtype),), dtype=dtype)


@builtin("pointwise", "where")
def where(condition: Tensor, a: Arg, b: Arg) -> Cost:
    if a is None:  # it finds where the condition holds, and how much it writes is data
        return moves((condition,))
    dtype = promote(_with_numbers((a, b)))
    if dtype == "fp64" and not isinstance(a, Tensor) and not isinstance(b, Tensor):
        dtype = "fp32"
    return _choose((condition, a, b), dtype)


@builtin("pointwise", "masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Arg) -> Cost:
    return _choose((x, mask, value), x.dtype)


@builtin("pointwise", "masked_fill_")
def masked_fill_(x: Tensor, mask: Tensor) -> Cost:
    """How much it writes depends on the mask's values, so only reading the mask is compulsory."""
    return moves((mask,), dtype=x.dtype)


@builtin("pointwise", "complex polar")
def make_complex(a: Tensor, b: Tensor) -> Cost:
    return moves((a, b), (a.like(broadcast(a.shape, b.shape), f"complex{16 * a.element_size()}"),))


@builtin("pointwise", "glu")
def glu(x: Tensor) -> Cost:
    return moves((x,), (x.like((x.numel() // 2,)),), flops=2 * x.numel())


@builtin("pointwise", "_prelu_kernel_backward")
def prelu_backward(grad: Tensor, x: Tensor, weight: Tensor) -> Cost:
    return moves((grad, x, weight), (x.like(), x.like()), flops=3 * x.numel())


@builtin("pointwise", "dropout dropout_ feature_dropout feature_dropout_ alpha_dropout")
def dropout(x: Tensor, probability: float | None, training: bool | None) -> Cost:
    if training is None:
        raise Unknown
    return elementwise((x,), 2) if training and probability else FREE


@builtin("pointwise", "native_dropout")
def native_dropout(x: Tensor) -> Cost:
    return moves((x,), (x.like(), x.like(dtype="bool")), flops=2 * x.numel())


@builtin("pointwise", "tril triu tril_ triu_")
def triangle(x: Tensor, diagonal: int, *, op: Op) -> Cost:
    """In place it writes only the zeros. Otherwise it reads only what it keeps."""
    rows, columns = x.shape[-2:]
    if "tril" in op.name:
        kept = leading(x, 2) * below(rows, columns, diagonal)
    else:
        kept = leading(x, 2) * below(columns, rows, -diagonal)
    return moves(writes=(x.part(x.numel() - kept),)) if op.name.endswith("_") else moves((x.part(kept),), (x.like(),))


@builtin("pointwise", "polygamma")
def polygamma(order: Arg, x: Tensor) -> Cost:
    return elementwise((x,), 1, "float")


@builtin("pointwise", "frexp")
def mantissa_and_exponent(x: Tensor) -> Cost:
    return moves((x,), (x.like(), x.like(dtype="int32")), flops=x.numel())


@builtin("pointwise", "addr addr_")
def add_outer_product(x: Tensor, a: Tensor, b: Tensor) -> Cost:
    out = a.like((a.numel(), b.numel()))
    return moves((x, a, b), (out,), flops=2 * out.numel())
