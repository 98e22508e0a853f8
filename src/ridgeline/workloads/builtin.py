"""A small GPT, written the way such models often are, so that there is something to find in it."""

import math

import torch
from torch import Tensor, nn

from ridgeline.workloads import steps
from ridgeline.workloads.options import Options, Workload

VOCABULARY, WIDTH, HEADS, LAYERS = 8192, 384, 6, 6
KeysValues = tuple[Tensor, Tensor]


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, past: KeysValues | None) -> tuple[Tensor, KeysValues]:
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        if past is not None:
            k, v = torch.cat((past[0], k), dim=2), torch.cat((past[1], v), dim=2)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=past is None)
        return self.out(mixed.transpose(1, 2).flatten(2)), (k, v)


class Gelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(WIDTH), Attention()
        self.norm2, self.up = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH)
        self.gelu, self.down = Gelu(), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor, past: KeysValues | None) -> tuple[Tensor, KeysValues]:
        attended, present = self.attention(self.norm1(x), past)
        x = x + attended
        return x + self.down(self.gelu(self.up(self.norm2(x)))), present


class TinyGPT(nn.Module):
    def __init__(self, positions: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(positions, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor, past: list[KeysValues] | None = None) -> dict[str, object]:
        start = past[0][0].shape[2] if past else 0
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1], device=tokens.device) + start)
        cache = []
        for layer, block in enumerate(self.blocks):
            x, present = block(x, past[layer] if past else None)
            cache.append(present)
        return {"logits": self.head(self.norm(x)), "cache": cache}


def build(options: Options) -> Workload:
    batch, seq, mode = options.batch or 1, options.seq or 256, options.mode or "forward"
    torch.manual_seed(0)
    model = TinyGPT(seq + 1).to(options.device, steps.torch_dtype(options.dtype))
    tokens = torch.randint(VOCABULARY, (batch, seq), device=options.device)
    run = steps.compiled(model, options.compile)
    if mode == "train":
        step = steps.training(model, lambda: run(tokens))
    elif mode == "decode":
        with torch.no_grad():
            past, last = model(tokens)["cache"], tokens[:, -1:]
        step = steps.inference(model, lambda: run(last, past))
    else:
        step = steps.inference(model, lambda: run(tokens))
    settings: dict[str, str | int] = {
        "mode": mode,
        "batch": batch,
        "seq": seq,
        "dtype": options.dtype or "fp32",
    }
    return Workload("built-in GPT", step, settings)
