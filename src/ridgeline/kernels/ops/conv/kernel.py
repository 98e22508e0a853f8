"""The reference and the peers."""

from functools import partial

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn import functional as F

from ridgeline.hardware.library import operator
from ridgeline.kernels.contenders import Array, Contenders, Run


def _numpy(out: Array, x: Array, weight: Array) -> Array:
    """Each window becomes a column, and the whole is one matmul."""
    windows = sliding_window_view(x, weight.shape[2:], axis=(2, 3))
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), weight[0].size, -1)
    np.matmul(weight.reshape(len(weight), -1), columns, out=out.reshape(*out.shape[:2], -1))
    return out


def _onednn(x: Tensor, weight: Tensor) -> Run:
    """Channels last is a layout that oneDNN computes in, so no call spends time on reordering."""
    x, settings = x.contiguous(memory_format=torch.channels_last), ([0, 0], [1, 1], [1, 1], 1)
    laid_out = operator("mkldnn::_reorder_convolution_weight")(weight, *settings, list(x.shape))
    convolve = operator("mkldnn::_convolution_pointwise").default
    return partial(convolve, x, laid_out, None, *settings, "none", [], "")


CONV = Contenders(reference=F.conv2d, torch=lambda out, x, weight: F.conv2d(x, weight), numpy=_numpy, onednn=_onednn)
