"""What `nn.TransformerEncoder` computes for a padded batch, in ops that a plan can hold.

torch turns such a batch into a nested tensor, and so gives zeros at the padding, but not while it is being traced.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ridgeline.inference.graphs.structures import Uncapturable


def forward(
    encoder: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
) -> Any:
    may_nest = getattr(encoder, "use_nested_tensor", False) and torch.backends.mha.get_fastpath_enabled()
    if (
        may_nest
        and src_key_padding_mask is not None
        and mask is None
        and src.ndim == 3
        and not encoder.layers[0].training
    ):
        padding = src_key_padding_mask != 0
        if (padding == (padding.cumsum(1) > 0)).all():
            src = src.masked_fill(padding[..., None], 0)  # it may hold NaN
            for layer in encoder.layers:
                src = layer(src, src_key_padding_mask=padding)
            src = src.masked_fill(padding[..., None], 0)
            return src if encoder.norm is None else encoder.norm(src)
        if not encoder.mask_check:
            raise Uncapturable("its encoder is told that all padding comes last, and some doesn't")
    unnested = copy.copy(encoder)
    unnested.use_nested_tensor = False
    return nn.TransformerEncoder.forward(unnested, src, mask, src_key_padding_mask, is_causal)
