"""Sets `ridgeline.count` against a dispatch-level count, on the samples of torch's own OpInfo and ModuleInfo tables.

    python tests/cost/op_oracle.py [--most SAMPLES] [--every NTH] [NAME...]

The oracle sees real tensors, so it needs no formula for any op's output. Its contractions are torch's own formulas.
Importing the tables changes torch's settings, so this runs in a process of its own.
"""

import argparse
import itertools
import logging
import re
import sys
import warnings
from collections import Counter, defaultdict
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch.utils.flop_counter import flop_registry

import ridgeline
from ridgeline.cost import lookup
from ridgeline.cost.registry import BY_PARTS

aten = torch.ops.aten
DTYPES = (torch.float32, torch.complex64, torch.int32)
BATCH = 3
FUSED = {"aten::_trilinear", "aten::_native_multi_head_attention", "aten::_transformer_encoder_layer_fwd"}

# These need less than all of their operands, so our bytes may be fewer than the oracle's. They may never be more.
PARTIAL = re.compile(
    # They touch only some of an operand: selected elements, a triangle, or what a stride or a crop doesn't skip.
    r"embedding|gather|take|index|put|scatter|trace|tri[lu]_?$|nll_loss|bucketize|searchsorted|grid_sampler"
    r"|conv|pool|pad|upsample|im2col"
    # Their values decide how much they move.
    r"|nonzero|masked_(select|fill_)|unique|bincount|histogram|::equal|_to_sparse|_coalesce"
    # They also return what only a backward pass or a check needs.
    r"|native_\w+_norm|_batch_norm_|log_sigmoid_forward|rrelu|_linalg_(slog)?det|linalg_\w+_ex|lstsq|triangular_solve"
    r"|multilabel_margin|flash_attention"
)
# Their first argument lends only its shape.
LENDS_SHAPE = re.compile(
    r"::(copy_|fill_?|zero_|(log_)?normal_|uniform_|random_|exponential_|cauchy_|geometric_|\w+_like|new_\w+)(\.|$)"
    r"|bernoulli(_|\.p)"
)
OTHER_OPS_WHEN_WATCHED = ("quantile", "nanquantile")  # under a dispatch mode they skip their checks on values
SCALAR_BYTES = 16  # the profiler can't tell a Python number from a 0-d tensor


def distinct_bytes(tensor):
    """By listing each element's place in the storage."""
    if tensor.layout == torch.sparse_coo:
        return tensor._values().nbytes + tensor._indices().nbytes
    if tensor.layout == torch.sparse_csr:
        return tensor.values().nbytes + tensor.crow_indices().nbytes + tensor.col_indices().nbytes
    if tensor.is_contiguous() or not tensor.numel():
        return tensor.nbytes
    span = 1 + sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return len(torch.arange(span).as_strided(tensor.shape, tensor.stride()).unique()) * tensor.element_size()


def tensors_in(values):
    return list({id(t): t for t in tree_leaves(values) if isinstance(t, torch.Tensor)}.values())


def scalars_among(op, args):
    """Where the schema has a tensor: a Python number, or a 0-d tensor that looks like one."""
    tensors = [arg for arg, slot in zip(args, op._schema.arguments, strict=False) if str(slot.type) == "Tensor"]
    return sum(not torch.is_tensor(t) or (not t.ndim and t.dtype not in DTYPES) for t in tensors)


def is_composite(op):
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")


class Operands(TorchDispatchMode):
    """Adds up the bytes that go into and come out of each op. One that has no rule is followed into its parts."""

    def __init__(self):
        super().__init__()
        self.bytes, self.names, self.partial, self.scalars = 0, Counter(), False, 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op._schema.name
        if not lookup(name) and is_composite(op):
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if name in BY_PARTS or (name in FUSED and lookup(name)):
            with self:
                return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)
        given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs
        outs = [given.pop(argument.name) for argument in op._schema.arguments if argument.is_out]
        result = op(*args, **kwargs)
        inputs, outputs = tensors_in(given), tensors_in((result, outs))
        self.scalars += scalars_among(op, args)
        aliased = outputs and all(any(torch._C._is_alias_of(t, source) for source in inputs) for t in outputs)
        if (aliased and not op._schema.is_mutable) or torch.Tag.inplace_view in op.tags or is_bookkeeping(name):
            return result
        if LENDS_SHAPE.search(op.name()):
            inputs = [t for t in inputs if t is not args[0]]
        self.bytes += sum(map(distinct_bytes, inputs + outputs))
        self.names[name] += 1
        is_empty = not all(t.numel() for t in outputs[:1])
        is_sparse = any(t.layout != torch.strided for t in inputs)  # its pattern selects from the dense operand
        is_causal = given.get("is_causal")  # no query looks at the keys beyond the last query's position
        resolves = name == "aten::clone" and (args[0].is_conj() or args[0].is_neg())  # within the op that needs it
        self.partial |= bool(PARTIAL.search(name) or is_empty or is_sparse or is_causal or resolves)
        return result


def is_bookkeeping(name):
    rule = lookup(name)
    return bool(rule) and rule.family == "view" and ("empty" in name or not name.endswith("copy"))


class Contractions(TorchDispatchMode):
    """Follows every op into its parts."""

    def __init__(self):
        super().__init__()
        self.flops = self.masked = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        self.masked += op.overloadpacket is aten._scaled_dot_product_flash_attention_for_cpu  # it has its own formula
        if op is aten.linalg_vecdot.default:  # a contraction, even where it runs as a product and a sum
            self.flops += (8 if args[0].is_complex() else 2) * torch.broadcast_shapes(*(t.shape for t in args)).numel()
            return op(*args, **kwargs)
        if is_composite(op):
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if op._schema.name in BY_PARTS | FUSED:
            with self:
                return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)
        result = op(*args, **kwargs)
        flops = contraction(op, args, kwargs, result)
        self.flops += flops * (4 if flops and tensors_in(result)[0].is_complex() else 1)
        return result


@contextmanager
def only_unmasked(counter):
    """Causal attention counts the share of its products that its mask keeps."""
    attend = torch.nn.functional.scaled_dot_product_attention

    def scaled(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, **options):
        before, mask = counter.flops, torch.ones(q.shape[-2], k.shape[-2]).tril()
        masked = counter.masked
        result = attend(q, k, v, attn_mask, dropout_p, is_causal, **options)
        if is_causal and mask.numel() and counter.masked == masked:
            counter.flops = before + (counter.flops - before) * int(mask.sum()) // mask.numel()
        return result

    # oneDNN's LSTM hides its products.
    with patch("torch.nn.functional.scaled_dot_product_attention", scaled), torch.backends.mkldnn.flags(enabled=False):
        yield


def contraction(op, args, kwargs, result):
    """torch's formulas, and the plain products that it has none for."""
    packet = getattr(aten, op._schema.name.removeprefix("aten::").removesuffix("_"), None)
    if sparse := [t for t in tensors_in(args) if t.layout != torch.strided]:
        if packet is aten.sparse_sampled_addmm:
            return 2 * result.values().numel() * args[1].shape[-1]
        products = (aten.mm, aten.addmm, aten._sparse_addmm, aten._sparse_mm_reduce_impl)
        return 2 * sparse[0]._nnz() * tensors_in(result)[0].shape[-1] if packet in products else 0
    if packet in (aten.mv, aten.dot, aten.vdot, aten.addmv):
        return 2 * args[packet is aten.addmv].numel()
    if packet is aten._addmm_activation:
        packet, kwargs = aten.addmm, {}
    if packet is aten.addbmm:
        return 2 * args[1].numel() * args[2].shape[-1]
    if packet is aten._scaled_dot_product_flash_attention_for_cpu:
        q, k, v = args[:3]
        mask = torch.ones(q.shape[-2], k.shape[-2])
        pairs = int(mask.tril().sum()) if args[4:5] == (True,) else mask.numel()
        return 2 * q.shape[:-2].numel() * pairs * (q.shape[-1] + v.shape[-1])
    return flop_registry[packet](*args, **kwargs, out_val=result) if packet in flop_registry else 0


def under_vmap(fn, arguments):
    """Every tensor gets a batch. One that was given twice is still one tensor."""
    leaves, layout = tree_flatten(arguments)
    tensors = tensors_in(leaves)
    stacked = [t.expand(BATCH, *t.shape).clone() for t in tensors]

    def one(*samples):
        sample_of = dict(zip(map(id, tensors), samples, strict=True))
        args, kwargs = tree_unflatten([sample_of.get(id(leaf), leaf) for leaf in leaves], layout)
        return tensors_in(fn(*args, **kwargs))

    return lambda: torch.vmap(one, randomness="different")(*stacked)


def samples(most):
    """The name of each entry of the tables, with its calls: a function, and its arguments."""
    for info in (info for info in op_db if info.name not in OTHER_OPS_WHEN_WATCHED):

        def of_op(info=info):
            for dtype in (dtype for dtype in DTYPES if dtype in info.supported_dtypes("cpu")):
                for sample in itertools.islice(info.sample_inputs("cpu", dtype), most):
                    yield info.op, ((sample.input, *sample.args), sample.kwargs)

        yield info.full_name, of_op
    for info in module_db:

        def of_module(info=info):
            for training in (False, True) if info.train_and_eval_differ else (False,):
                options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": training}
                for sample in info.module_inputs_func(info, **options)[:most]:
                    if call := sample.forward_input:
                        module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
                        yield module.train(training), (call.args, call.kwargs)

        yield info.name, of_module


def watched(mode, step):
    torch.manual_seed(0)
    with mode, only_unmasked(mode) if isinstance(mode, Contractions) else nullcontext():
        step()
    return mode


def judge(step):
    """The verdict, and its grounds. In inference mode, a dispatch mode sees an op before it is split into parts."""
    with torch.inference_mode():
        try:
            step()
            operands, contractions = watched(Operands(), step), watched(Contractions(), step)
        except Exception:
            return "not run", ""
        torch.manual_seed(0)
        work = ridgeline.count(step)
    if work.uncosted:
        return "unknown", " ".join(work.uncosted)
    if work.matmul_flops != contractions.flops:
        return "wrong", f"{work.matmul_flops} FLOPs for {contractions.flops}: {dict(operands.names)}"
    if work.bytes == operands.bytes:
        return "equal", ""
    if work.bytes < operands.bytes and operands.partial:
        return "fewer bytes by convention", ""
    if work.bytes and abs(work.bytes - operands.bytes) <= SCALAR_BYTES * operands.scalars:
        return "equal but for a scalar", ""
    return "wrong", f"{work.bytes} bytes for {operands.bytes}: {dict(operands.names)}"


def verdicts(calls):
    for fn, arguments in calls():
        yield "plain", arguments, judge(lambda fn=fn, arguments=arguments: fn(*arguments[0], **arguments[1]))
        if (tensors := tensors_in(arguments)) and all(t.layout == torch.strided for t in tensors):
            yield "vmap", arguments, judge(under_vmap(fn, arguments))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--most", type=int, help="samples of each op and dtype")
    parser.add_argument("--every", type=int, default=1, help="take only every nth op")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    tally, seen, unruled = defaultdict(Counter), {}, Counter()
    for name, calls in list(samples(options.most))[:: options.every]:
        if options.names and name not in options.names:
            continue
        torch.manual_seed(0)
        found = seen[name] = Counter()
        for kind, arguments, (verdict, detail) in verdicts(calls):
            tally[kind][verdict] += 1
            found[kind, verdict] += 1
            unruled.update(detail.split() if verdict == "unknown" else ())
            if verdict == "wrong" and found[kind, verdict] <= 2:
                shown = [f"{t.dtype}{list(t.shape)}" if torch.is_tensor(t) else t for t in tree_leaves(arguments)]
                print(f"WRONG {name}, {kind}: {detail} {shown}".replace("aten::", "").replace("torch.", "")[:330])
    ran = [found for found in seen.values() if found.total() > found["plain", "not run"] + found["vmap", "not run"]]
    ruled = sum(not found["plain", "unknown"] for found in ran)
    print("No rule:", " ".join(sorted(name.removeprefix("aten::") for name in unruled)))
    for kind, counts in tally.items():
        print(f"{kind}: " + ", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common()))
    print(f"{ruled} of {len(ran)} ops and modules ({ruled / len(ran):.1%}) have a rule for every plain sample.")
    sys.exit(any(counts["wrong"] for counts in tally.values()))


if __name__ == "__main__":
    main()
