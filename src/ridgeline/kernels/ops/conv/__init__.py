"""Convolution, with a stride of 1."""

from ridgeline.kernels.folders import Problem
from ridgeline.kernels.ops.maxpool import WINDOW_TOO_LARGE


def _benchdnn(N: int, C: int, H: int, W: int, F: int, S: int) -> list[str]:
    return ["--conv", "--dir=FWD_I", f"mb{N}ic{C}ih{H}iw{W}oc{F}oh{H - S + 1}ow{W - S + 1}kh{S}kw{S}ph0pw0"]


CONV = Problem(
    aliases=("conv2d", "convolution"),
    formula="y[N,F,H-S+1,W-S+1] = x[N,C,H,W] correlated with weight[F,C,S,S], unpadded",
    arrays=lambda N, C, H, W, F, S: {"x": (N, C, H, W), "weight": (F, C, S, S), "y": (N, F, H - S + 1, W - S + 1)},
    too_small=WINDOW_TOO_LARGE,
    depth=lambda N, C, H, W, F, S: C * S * S,
    starter="S = weight.shape[-1]\n"
    'y.copy_(torch.einsum("nchwij,fcij->nfhw", x.unfold(2, S, 1).unfold(3, S, 1), weight))',
    products=lambda N, C, H, W, F, S: N * F * (H - S + 1) * (W - S + 1) * C * S * S,
    default=(1, 64, 58, 58, 64, 3),
    rungs={
        "naive.c": "a sum for each output",
        "vectorised.c": "SIMD along a row; threads",
        "direct.c": "channels last; a register tile",
        "winograd.c": "16 multiplies for 36",
    },
    shortcuts=lambda N, C, H, W, F, S: {"winograd": 16 / 36} if S == 3 and C % 16 == 0 else {},
    notes=(
        "direct and winograd turn the image to channels last and back on every call, which a model does only once.",
        "winograd does 4/9 of the multiplies that its rate counts, and its roof allows for that. It takes 3x3 filters "
        "on a multiple of 16 channels, and is direct on any others.",
    ),
    # The reference and NumPy spell out every window.
    working_floats=lambda N, C, H, W, F, S: 3 * N * (H - S + 1) * (W - S + 1) * C * S * S,
    benchdnn=_benchdnn,
)
