"""Floating-point instructions, against exact rational arithmetic."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
import scipy.special

COUNT = 256
FORMATS = {"f16": (11, -14, 15), "bf16": (8, -126, 127), "f32": (24, -126, 127), "f64": (53, -1022, 1023)}
WHOLE = {"rn": round, "rz": math.trunc, "rd": math.floor, "ru": math.ceil}
HEADERS = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>"


def rounded(exact, name, mode="rn"):
    precision, least, most = FORMATS[name]
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, least) - precision + 1)
    kept, largest = WHOLE[mode](exact / unit) * unit, (2**precision - 1) * 2 ** (most - precision + 1)
    if abs(kept) <= largest:
        return float(kept)
    inward = mode == "rz" or mode == ("rd" if exact > 0 else "ru")
    return (1 if exact > 0 else -1) * (float(largest) if inward else math.inf)


def samples(name):
    """Ordinary numbers, ties, numbers of every size, and all pairs of the special ones."""
    (precision, least, most), rng = FORMATS[name], np.random.default_rng(0)
    sizes = np.where(np.arange(COUNT) % 2, rng.integers(least - precision, most, (3, COUNT)), 3)
    values = np.ldexp(rng.uniform(-2, 2, (3, COUNT)), sizes)
    largest, tiny = (2 - 2.0 ** (1 - precision)) * 2.0**most, 2.0 ** (least - precision + 1)
    special = [0, 1, -1.5, 2.0**-precision, largest, -largest, tiny, math.inf, math.nan]
    values[:2, :81] = np.reshape(np.meshgrid(special, special), (2, -1))
    values[2, :81:2] = -largest
    return np.vectorize(lambda x: rounded(Fraction(x), name) if math.isfinite(x) else x)(values)


def reference(function, inputs, name, mode="rn"):
    def one(*values):
        try:
            return rounded(function(*map(Fraction, values)), name, mode)
        except (ValueError, OverflowError, ZeroDivisionError):
            # Only the signs of the finite operands matter beside an infinity, a NaN or a division by zero.
            return function(*(np.sign(each) if math.isfinite(each) else each for each in values))

    with np.errstate(all="ignore"):
        return [one(*column) for column in inputs.T]


def root(a):
    """Between the same two floats as the true root."""
    if not isinstance(a, Fraction):
        return np.sqrt(a)
    whole = math.isqrt(scaled := int(a * 4**1200)) if a >= 0 else int("no root")
    return Fraction(2 * whole + (whole * whole != scaled), 2 * 2**1200)


def agree(found, expected):
    wrong = {
        text: int(np.flatnonzero(differs)[0])
        for text, values in expected.items()
        if (differs := (found[text] != values) & ~(np.isnan(found[text]) & np.isnan(values))).any()
    }
    assert not {text: (at, found[text][at], expected[text][at]) for text, at in wrong.items()}


@pytest.mark.parametrize(("name", "type_name", "dtype"), [("f32", "float", "f4"), ("f64", "double", "f8")])
def test_each_operation_rounds_once_in_each_direction(evaluate, name, type_name, dtype):
    inputs, letter = samples(name), type_name[0]
    forms = {
        f"__{letter}add_MODE(a, b)": (operator.add, 2),
        f"__{letter}sub_MODE(a, b)": (operator.sub, 2),
        f"__{letter}mul_MODE(a, b)": (operator.mul, 2),
        f"__{letter}div_MODE(a, b)": (operator.truediv, 2),
        f"__{letter}rcp_MODE(a)": (lambda a: 1 / a, 1),
        f"__{letter}sqrt_MODE(a)": (root, 1),
        f"__fma{'f' * (name == 'f32')}_MODE(a, b, c)": (lambda a, b, c: a * b + c, 3),
    }
    inputs[inputs == 0] = 0
    expected = {
        form.replace("MODE", mode): reference(function, inputs[:operands], name, mode)
        for form, (function, operands) in forms.items()
        for mode in WHOLE
    }
    agree(evaluate(expected, type_name, inputs.astype(dtype), type_name, dtype), expected)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
@pytest.mark.parametrize(("name", "half"), [("f16", "__half"), ("bf16", "__nv_bfloat16")])
def test_half_precision_alone_and_in_pairs(evaluate, name, half, arch):
    if (name, arch) == ("bf16", "sm_75"):
        arch = "sm_80"
    inputs, (a, b, c) = samples(name), (f"H({each})" for each in "abc")
    head = f"{HEADERS}\ntypedef {half} H; typedef {half}2 P;"
    fma = reference(lambda a, b, c: a * b + c, inputs, name)
    expected = {f"__hfma({a}, {b}, {c})": fma, f"__hfma2(P({b}, {a}), P({c}, {b}), P({a}, {c})).y": fma}
    for short in ("add", "sub", "mul"):
        values = reference(getattr(operator, short), inputs[:2], name)
        expected[f"__h{short}({a}, {b})"] = expected[f"__h{short}2(P({a}, {c}), P({b}, {c})).x"] = values
    expected |= {
        f"__hfma_sat({a}, {b}, {c})": np.nan_to_num(np.clip(fma, 0, 1)),
        f"__hmax({a}, {b})": np.fmax(*inputs[:2]),
        f"__hmin_nan({a}, {b})": np.minimum(*inputs[:2]),
        f"__habs(__hneg({a}))": abs(inputs[0]),
        f"__hlt({a}, {b})": inputs[0] < inputs[1],
        f"__hgeu2(P({c}, {a}), P({c}, {b})).y": ~(inputs[0] < inputs[1]),
        f"__hisnan({a})": np.isnan(inputs[0]),
        f"hfloor({a})": np.floor(inputs[0]),
    }
    agree(evaluate(expected, "float", inputs.astype("f4"), "float", "f4", head, arch=arch), expected)


def test_conversions_round_and_saturate(evaluate):
    inputs = samples("f32")
    inputs[1] = np.random.default_rng(1).uniform(-1, 1, COUNT) * 2.0 ** (np.arange(COUNT) % 63)
    inputs[2] = np.where(np.isnan(inputs[0]), 0, inputs[0])
    wholes, expected = np.array([[int(each) | 1 for each in inputs[1]]], object), {}
    for mode, whole in WHOLE.items():
        expected[f"(float)__float2half_{mode}(a)"] = reference(lambda a: a, inputs[:1], "f16", mode)
        expected[f"(float)__float2bfloat16_{mode}(a)"] = reference(lambda a: a, inputs[:1], "bf16", mode)
        expected[f"__double2float_{mode}(b)"] = reference(lambda a: a, inputs[1:2], "f32", mode)
        expected[f"__ll2float_{mode}((long long)b | 1)"] = reference(lambda a: a, wholes, "f32", mode)
        expected[f"__ll2double_{mode}((long long)b | 1)"] = reference(lambda a: a, wholes, "f64", mode)
        for target, low, high in (("int", -(2**31), 2**31 - 1), ("uint", 0, 2**32 - 1), ("ll", -(2**63), 2**63 - 1)):
            clamped = [float(whole(min(max(each, low), high))) for each in inputs[2].tolist()]
            expected[f"__float2{target}_{mode}(c)"] = expected[f"__double2{target}_{mode}(c)"] = clamped
    expected["__float2int_rz(a)"] = expected["__float2int_rz(c)"]
    expected["__saturatef(a)"] = np.nan_to_num(np.clip(inputs[0], 0, 1))
    agree(evaluate(expected, "double", inputs, "double", "f8", HEADERS), expected)


@pytest.mark.parametrize(("type_name", "dtype"), [("float", "f4"), ("double", "f8")])
def test_the_maths_library(evaluate, type_name, dtype):
    names = ["sin", "cos", "tan", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sinh", "tanh", "cbrt"]
    functions = {name: getattr(np, name) for name in names} | {"asin": np.arcsin, "atan": np.arctan}
    functions |= {"erf": scipy.special.erf, "erfc": scipy.special.erfc, "rsqrt": lambda a: 1 / np.sqrt(a)}
    inputs = np.random.default_rng(0).uniform(-3, 3, (3, 64)).astype(dtype)
    inputs[0, :6] = 0, 77, 1e6, 1e22, np.inf, np.nan
    a, b, _ = inputs.astype(float)
    with np.errstate(all="ignore"):
        expected = {f"{name}(a)": function(a) for name, function in functions.items()}
        expected |= {"pow(a, b)": a**b, "atan2(a, b)": np.arctan2(a, b), "hypot(a, b)": np.hypot(a, b)}
        found = evaluate(expected, type_name, inputs, type_name, dtype)
        for text, values in expected.items():
            np.testing.assert_allclose(found[text], values.astype(dtype), 8 * np.finfo(dtype).eps, 1e-37, err_msg=text)


def test_approximate_functions_and_flushing(evaluate):
    inputs = np.random.default_rng(0).uniform(0.1, 3, (3, 32)).astype("f4")
    inputs[2, :4] = 1e-40, -1e-40, 2e-38, 0
    a, b, c = inputs.astype(float)
    head = '#define FLUSHED(x) [=] { float d; asm("mul.ftz.f32 %0, %1, 4.0;" : "=f"(d) : "f"(x)); return d; }()'
    expected = {"__expf(a)": np.exp(a), "__logf(a)": np.log(a), "__sinf(a)": np.sin(a), "__powf(a, b)": a**b}
    expected |= {"__fdividef(a, b)": a / b, "FLUSHED(c)": 4 * c * (abs(c) > 2.0**-126)}
    for text, found in evaluate(expected, "float", inputs, "float", "f4", head).items():
        np.testing.assert_allclose(found, expected[text], rtol=1e-6, err_msg=text)
