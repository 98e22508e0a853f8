"""Convolution, with a stride of 1. Its ladder has only the libraries and the user's kernel."""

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
    default=(1, 64, 58, 58, 64, 3),
    # The reference and NumPy spell out every window.
    working_floats=lambda N, C, H, W, F, S: 3 * N * (H - S + 1) * (W - S + 1) * C * S * S,
    benchdnn=_benchdnn,
)
