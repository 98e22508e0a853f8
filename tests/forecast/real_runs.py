"""An oracle for serving figures: a tiny model with real weights, torch's own FLOP formulas, and its real cache.

It shares no code with the description. Where an engine skips work that transformers does, the run's values show how
much: a masked key has a probability of exactly 0, and so does the input of an expert that wasn't chosen.
"""

import inspect
import re
from collections import defaultdict
from typing import NamedTuple

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten


class Step(NamedTuple):
    kv_bytes: int
    decode_flops: int
    prefill_flops: int | None  # None where transformers' algorithm for a prompt isn't an engine's


class Counter(TorchDispatchMode):
    def __init__(self, model, decodes):
        super().__init__()
        self.model, self.decodes = model, decodes
        self.stack, self.flops, self.hooks = [model], 0, []
        self.last_product, self.softmaxed = defaultdict(int), set()

    def __enter__(self):
        for module in self.model.modules():
            self.hooks.append(module.register_forward_pre_hook(lambda module, _: self.stack.append(module)))
            self.hooks.append(module.register_forward_hook(lambda *_: self.stack.pop() and None))
        return super().__enter__()

    def __exit__(self, *error):
        for hook in self.hooks:
            hook.remove()
        return super().__exit__(*error)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out, op = func(*args, **(kwargs or {})), func.overloadpacket
        module = self.stack[-1]
        if op in (aten._softmax, aten._safe_softmax):
            self.softmaxed.add(module)
        if op in flop_registry and "Rotary" not in type(module).__name__:
            self.flops += self.useful(op, flop_registry[op](*args, out_val=out), args, out, module)
        return out

    def useful(self, op, flops, args, out, module):
        parent = self.stack[-2] if len(self.stack) > 1 else None
        if op is aten.convolution:  # only the newest position is new
            return flops // out.shape[-1]
        if module is self.model.get_output_embeddings() or (self.decodes and module is getattr(parent, "kv_b_proj", 0)):
            return flops // out.shape[:-1].numel()
        if op is aten.bmm and "Experts" in type(module).__name__:
            return flops * int(args[0].any(-1).sum()) // args[0].shape[:-1].numel()
        if op is aten.bmm and module in self.softmaxed and re.search("Attention|MLA", type(module).__name__):
            self.softmaxed.remove(module)
            scores, both = self.last_product[module], self.last_product[module] + flops
            if self.decodes and hasattr(module, "kv_b_proj"):
                both = 2 * args[0].numel() * (2 * module.kv_lora_rank + module.qk_rope_head_dim)
            return both * int(args[0].count_nonzero()) // args[0].numel() - scores
        self.last_product[module] = flops
        return flops


def tensors_in(item):
    if isinstance(item, torch.Tensor):
        return [item] if item.numel() > 1 else []  # the rest count tokens
    if isinstance(item, transformers.PretrainedConfig | type):
        return []
    parts = (
        item
        if isinstance(item, list | tuple)
        else (item if isinstance(item, dict) else getattr(item, "__dict__", {})).values()
    )
    return [tensor for part in parts for tensor in tensors_in(part)]


def cache_bytes(model, cache):
    total = sum(tensor.nbytes for tensor in tensors_in(cache))
    for layer in getattr(cache, "layers", ()):
        if getattr(layer, "is_sliding", False) and layer.cumulative_length >= layer.sliding_window:
            total += layer.keys[:, :, 0].nbytes + layer.values[:, :, 0].nbytes  # dropped at the end of the step
    held = (
        value
        for module in model.modules()
        for name, value in vars(module).items()
        if name.endswith(("_state", "_states"))
    )
    return total + sum(tensor.nbytes for tensor in tensors_in(list(held)))


def build(config):
    torch.manual_seed(0)
    options = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model = getattr(transformers, config.architectures[0])._from_config(config, dtype=torch.bfloat16, **options)
    for parameter in model.parameters():  # some start at 0, or are never set, which would look like masks
        torch.nn.init.uniform_(parameter, -0.05, 0.05)
    return model.eval()


@torch.no_grad()
def run(model, context):
    """The decode step that sees `context` tokens. A model with no cache gives None."""
    tokens = torch.randint(64, 128, (1, context), generator=torch.Generator().manual_seed(0))
    accepts = inspect.signature(model.forward).parameters
    with Counter(model, decodes=False) as prefill:
        output = model(input_ids=tokens, use_cache=True)
    carried = {}
    if "cache" in accepts and not output.keys() & accepts.keys() and "lengths" not in accepts:  # XLM's is a dict
        carried = {"cache": transformers.DynamicCache(config=model.config)}
    output = model(input_ids=tokens[:, :-1], use_cache=True, **carried)
    if not (carried := carried or {key: value for key, value in output.items() if key in accepts}):
        return None
    with Counter(model, decodes=True) as decode:
        output = model(input_ids=tokens[:, -1:], use_cache=True, **carried)
    [cache] = [output.get(key, value) for key, value in carried.items()]
    layers = getattr(getattr(cache, "self_attention_cache", cache), "layers", [None])
    plain = (
        transformers.DynamicLayer,
        transformers.cache_utils.DynamicSlidingWindowLayer,
        transformers.cache_utils.DummyLayer,
    )
    is_plain = all(type(layer) in plain for layer in layers) and not hasattr(cache, "linear_cache")
    is_plain &= not any(isinstance(module, torch.nn.Conv1d) for module in model.modules())
    return Step(cache_bytes(model, cache), decode.flops, prefill.flops if is_plain else None)
