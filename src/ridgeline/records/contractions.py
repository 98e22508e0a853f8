"""The sizes of the matrix products and the attention that an op is made of."""

from typing import Annotated

import msgspec

Size = Annotated[float, msgspec.Meta(gt=0, le=1e24)]  # a mean, where experts or sequences differ


class MatmulSize(msgspec.Struct, frozen=True, tag="matmul", tag_field="kind"):
    """`batch` products of [m, k] by [k, n]."""

    batch: Size
    m: Size
    n: Size
    k: Size
    per_call: Size = 1  # less where only some of a row's calls have this size
    taps: Size = 1  # of a convolution's filter: k is so many times its channels

    @property
    def flops(self) -> float:
        return 2 * self.batch * self.m * self.n * self.k

    def gradients(self) -> tuple["MatmulSize", "MatmulSize"]:
        """The products that give the first operand's gradient, and the second's."""
        return MatmulSize(self.batch, self.m, self.k, self.n), MatmulSize(self.batch, self.k, self.n, self.m)


class AttentionSize(msgspec.Struct, frozen=True, tag="attention", tag_field="kind"):
    kv_heads: Size  # over the whole batch
    group: Size  # query heads that share one
    queries: Size
    keys: Size
    visible_keys: Size  # the mean number that a query sees
    width: Size  # D + Dv
    has_mask: bool = False  # as a tensor
    backward: bool = False
    per_call: Size = 1

    @property
    def flops(self) -> float:
        return 2.0 * (1 + self.backward) * self.kv_heads * self.group * self.queries * self.visible_keys * self.width


Contraction = MatmulSize | AttentionSize
