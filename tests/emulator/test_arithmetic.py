"""Random programs, against the same source compiled for the host."""

import ctypes
import random
import shutil
import subprocess

import numpy as np
import pytest
from support import require

INTEGERS = [f"{sign} {name}" for sign in ("signed", "unsigned") for name in ("char", "short", "int", "long long")]
THREADS, VALUES, STATEMENTS = 77, 6, 36
# Nothing here is undefined, and no product can be contracted into an FMA.
HEAD = """
typedef unsigned long long U;
#ifdef WIDE
typedef unsigned __int128 W; typedef __int128 S;
#else
typedef U W; typedef U S;
#endif
const int HALF = 4 * sizeof(W);
#ifdef __CUDA_ARCH__
#define FN __device__
#define APART __device__ __noinline__
FN float times(float a, float b) { return __fmul_rn(a, b); }
FN double times(double a, double b) { return __dmul_rn(a, b); }
#else
#include <math.h>
#include <string.h>
#define FN
#define APART
template <class T> T times(T a, T b) { return a * b; }
#endif
template <class T> FN T quotient(T a, T b) { return b == 0 || b == T(-1) ? a : a / b; }
template <class T> FN T rest(T a, T b) { return b == 0 || b == T(-1) ? a : a % b; }
template <class T> FN U bits(T a) { U u = 0; if (a == a && a != 0) memcpy(&u, &a, sizeof a); return u; }
template <class T> FN U whole(T a) { return fabs(a) < 1e18 ? (long long)a + (fabs(a) < 1e9 ? (int)a : 0) : 1; }
struct Mixed { char c; short s; double d; U u[2]; };
APART Mixed stir(Mixed m, U* p) { *p += m.c; m.s += m.u[m.c & 1]; m.d /= 3; return m; }
APART U tree(U a, int depth) { return depth ? tree(a * 3, depth - 1) ^ (a & 4 ? tree(a >> 1, depth - 1) + 1 : 7) : a; }
APART U triple(U a) { return 3 * a; }
APART U fold(U a) { return a ^ a >> 9; }
typedef U (*Function)(U);
FN Function table[2] = {triple, fold};
"""
INTEGER_FORMS = [
    *(f"(U)({{t}})((U)({{t}}){{a}} {sign} (U)({{t}}){{b}})" for sign in "+-*&|^"),
    *(f"(U)(({{t}}){{a}} {sign} ({{t}}){{b}})" for sign in ("<", ">=", "==")),
    *(f"(U){name}<{{t}}>({{a}}, {by})" for name in ("quotient", "rest") for by in ("{b}", "{b} % 19", "{n}")),
    "(U)(({t}){a} >> {b} % (8 * sizeof({t})))",
    "(U)({t})({a} << {b} % 64)",
    "(U)(({t}){a} < ({t}){b} ? ({t}){a} : ({t}){b})",
    "(U)((S)({t}){a} * (long long){b} >> HALF)",
    "(U)((W){a} * {b} + ((W){b} << HALF | {a}) - {b} >> {n})",
    "(U)quotient((W){a} << {n} | 1, (W){b})",
    "({a} << {n} | {a} >> (64 - {n}))",
    "({a} >> {n} & 1023)",
    "(U)({t})(-{a})",
    "tree({a}, {b} & 3)",
    "table[{a} & 1]({b})",
    "v[{a} % 6]",
]
FLOAT_FORMS = [
    *(f"({{x}} {sign} {{y}})" for sign in "+-/"),
    *(f"{name}({{x}}, {{y}})" for name in ("times", "fmin", "fmax", "fmod")),
    *(f"{name}({{x}})" for name in ("sqrt", "floor", "ceil", "rint", "trunc", "round", "fabs", "(float)")),
    "fma({x}, {y}, {x})",
    "({x} < {y} ? {x} : -{y})",
]
SHAPES = [
    "if ({e} & 1) {{ {s} }} else {{ {z} }}",
    "for (int i = 0, n = {e} % 5; i < n; i++) {{ if ((v[0] + i) % 3 == 0) continue; {s} if (v[1] & 2) break; {z} }}",
    "switch ({e} % 9) {{ case 0: {s} case 1: v[2]++; break; case 2: case 5: {z} break; case 3: v[3] *= 5; break;"
    " case 4: v[4] ^= v[0]; case 7: v[5] -= 9; }}",
    "for (int i = 0; i < 3; i++) for (int j = 0; j < 2; j++) {{ {s} if ({e} % 5 == 0) goto L{n}; }} {z} L{n}:;",
    "{{ int i = 0; if ({e} & 2) goto L{n}; do {{ {s} L{n}: {z} }} while (++i < (int)(v[2] & 3)); }}",
    "{{ Mixed m = stir({{(char)v[0], (short)v[1], (double)v[2], {{{e}, v[3]}}}}, v + 4); v[5] ^= m.s + bits(m.d); }}",
]


def number(rng, kind, depth):
    if not depth:
        return f"(({kind})({rng.choice(INTEGERS)})v[{rng.randrange(VALUES)}] / {rng.choice((1, 7, 1000))}.1f)"
    return f"({kind})" + rng.choice(FLOAT_FORMS).format(x=number(rng, kind, depth - 1), y=number(rng, kind, 0))


def expression(rng, depth):
    if not depth:
        return f"v[{rng.randrange(VALUES)}]"
    if rng.random() < 0.25:
        return f"{rng.choice(('bits', 'whole'))}({number(rng, rng.choice(('float', 'double')), depth)})"
    a, b = expression(rng, depth - 1), expression(rng, 0)
    return rng.choice(INTEGER_FORMS).format(t=rng.choice(INTEGERS), a=a, b=b, n=rng.randrange(1, 64))


def statement(rng, depth):
    if not depth or rng.random() < 0.6:
        return f"v[{rng.randrange(VALUES)}] += {expression(rng, 2)};"
    inner = {name: statement(rng, depth - 1) for name in "sz"}
    return rng.choice(SHAPES).format(e=expression(rng, 1), n=rng.getrandbits(40), **inner)


def program(seed):
    rng = random.Random(seed)
    record = "*out++ = v[0] ^ v[1] ^ v[2] ^ v[3] ^ v[4] ^ v[5];"
    body = "\n".join(f"{statement(rng, 2)} {record}" for _ in range(STATEMENTS))
    return f"{HEAD} FN void work(const U* in, U* out) {{ U v[6]; for (int i = 0; i < 6; i++) v[i] = in[i];\n{body} }}\n"


CALL = f"work(in + {VALUES} * t, out + {STATEMENTS} * t);"
KERNEL = f"__global__ void k(U* in, U* out) {{ int t = threadIdx.x; {CALL} }}"


def check(emulate, folder, source, kernel, **options):
    host = f'extern "C" void all(U* in, U* out) {{ for (int t = 0; t < {THREADS}; t++) {CALL} }}'
    flags = ["-xc++", "-", "-w", "-shared", "-fPIC", "-ffp-contract=off", "-fsigned-char", "-o", folder / "host.so"]
    subprocess.run([require("g++"), *flags], input=source + host, text=True, check=True)
    rng = np.random.default_rng(len(source))
    inputs = rng.integers(-(2**63), 2**63, (THREADS, VALUES)) >> rng.choice([0, 0, 32, 56, 63], (THREADS, VALUES))
    expected, found = np.zeros((2, THREADS, STATEMENTS), np.uint64)
    ctypes.CDLL(str(folder / "host.so")).all(*(ctypes.c_void_p(each.ctypes.data) for each in (inputs, expected)))
    emulate(kernel, inputs.view(np.uint64), found, block=THREADS, **options)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("seed", "arch"), list(enumerate(["sm_75", "sm_80", "sm_90"])))
def test_a_random_program_agrees_with_the_host(emulate, tmp_path, seed, arch):
    check(emulate, tmp_path, program(seed), program(seed) + KERNEL, arch=arch)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA toolkit")
@pytest.mark.parametrize(("seed", "flag"), [(3, "-O3"), (4, "-G")])
def test_so_does_nvccs_ptx_with_128_bit_integers(emulate, tmp_path, seed, flag):
    source = f"#define WIDE\n{program(seed)}"
    (tmp_path / "k.cu").write_text(source + KERNEL)
    subprocess.run(["nvcc", "-ptx", "-w", "-arch=sm_80", flag, "k.cu"], cwd=tmp_path, check=True)
    check(emulate, tmp_path, source, tmp_path / "k.ptx", max_steps=10**7)
