"""PTX that didn't come from NVRTC: Triton's, written by hand, and broken."""

import contextlib
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from support import require_extra

import ridgeline

PTX = """.version 8.0
.target sm_80
.address_size 64
.const .align 4 .u32 steps[2] = {3, 0x10};
.func (.param .b32 result) twice(.param .b32 value) {
  .reg .b32 %r<2>;
  ld.param.u32 %r0, [value]; add.cc.u32 %r1, %r0, %r0; addc.u32 %r1, %r1, 0; st.param.b32 [result], %r1;
  ret;
}
.visible .entry k(.param .u64 out) {
  .reg .pred %p<2>; .reg .b16 %h<2>; .reg .b32 %r<6>; .reg .b64 %rd<3>; .reg .f32 %f<2>;
  .shared .align 4 .b8 s[128];
  ld.param.u64 %rd0, [out]; cvta.to.global.u64 %rd0, %rd0;
  mov.u32 %r0, %tid.x; ld.const.u32 %r1, [steps+4];
again:
  setp.lt.u32 %p0|%p1, %r1, %r0;
  @%p0 add.u32 %r1, %r1, 4;
  @!%p1 bra again;
  { .param .b32 a; .param .b32 b; st.param.b32 [a], %r1; call.uni (b), twice, (a); ld.param.b32 %r1, [b]; }
  mov.u32 %r2, s; mad.lo.u32 %r2, %r0, 4, %r2; st.shared.u32 [%r2], %r1;
  bar.sync 0;
  ld.shared.u32 %r3, [%r2]; selp.b32 %r3, %r3, 0, %p1; shfl.sync.bfly.b32 %r3, %r3, 1, 31, -1;
  cvt.rn.f32.u32 %f0, %r3; fma.rn.f32 %f1, %f0, 0f3F000000, 1.0; cvt.rzi.s32.f32 %r4, %f1;
  mov.b32 {%h0, %h1}, %r4; mov.b32 %r5, {%h0, %h1};
  mul.wide.u32 %rd1, %r0, 4; add.s64 %rd2, %rd0, %rd1; atom.global.add.u32 %r5, [%rd2], %r5;
  ret;
}
"""
TRITON = """
import sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def k(a, b, c, steps):
    rows, inner = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    scores = tl.zeros((32, 32), tl.float32)
    for i in range(steps):
        scores += tl.dot(tl.load(a + 1024 * i + rows * 32 + inner), tl.load(b + 1024 * i + rows * 32 + inner))
    powers = tl.exp(scores - tl.max(scores, 1)[:, None])
    tl.store(c + rows * 32 + inner, powers / tl.sum(powers, 1)[:, None], mask=rows < 30)

signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "steps": "i32"}
hints = {(at,): [["tt.divisibility", 16]] for at in range(3)}
if triton.__version__.startswith("3.2."):
    hints = triton.backends.compiler.AttrsDescriptor.from_hints(dict.fromkeys(range(3), 16))
source = triton.compiler.ASTSource(k, signature, attrs=hints)
print(triton.compile(source, target=GPUTarget("cuda", int(sys.argv[1]), 32)).asm["ptx"])
"""


def run(text, out):
    return ridgeline.emulate(text, "k", grid=1, block=32, args=[out], max_steps=2000)


def test_ptx_written_by_hand():
    out = np.zeros(32, np.uint32)
    assert run(PTX, out).hazards == []
    assert out.tolist() == [max(16, -(-(t ^ 1) // 4) * 4) + 1 for t in range(32)]


def test_broken_ptx_runs_or_is_refused_in_words():
    tokens, rng = re.findall(r"[%\w]+|\s+|.", PTX), random.Random(0)
    spare = [*tokens, "9" * 30, "-1", "pred", "f16x2", "b128", "_"]
    for _ in range(300):
        mutant = tokens.copy()
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(6, len(mutant))
            mutant[at : at + rng.randint(1, 3)] = rng.choices(spare, k=rng.randint(0, 1))
        with contextlib.suppress(ridgeline.InputError):
            run("".join(mutant), np.zeros(32, np.uint32))


@pytest.mark.parametrize("arch", [80, 90])
def test_tritons_pipelined_matmul_and_softmax(tmp_path, monkeypatch, arch):
    require_extra("triton", "triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    (tmp_path / "scores.py").write_text(TRITON)
    ptx = subprocess.check_output([sys.executable, tmp_path / "scores.py", str(arch)], text=True)
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 3, 32, 32)).astype("f2")
    c, scratch = np.zeros((32, 32), "f4"), [0] * (len(re.findall(r"\.param .*k_param_", ptx)) - 4)
    found = ridgeline.emulate(ptx, "k", grid=1, block=128, args=[a, b, c, 3, *scratch], shared_bytes=16384)
    powers = np.exp((a.astype(float) @ b).sum(axis=0))
    np.testing.assert_allclose(c[:30], (powers / powers.sum(axis=1, keepdims=True))[:30], rtol=1e-4)
    assert found.hazards == [] and not c[30:].any() and "mma.sync" in ptx
