"""Live profiling on a CUDA GPU. Name `ceilings`, `models`, `diff`, `ladders` or `training` to run only those parts.

Targets: no ceiling under what a plain op reaches; `wall_s` within 10% of a plain loop, or within the loop's own noise;
`kernel_s` and the exported trace within 5% of torch's profiler; peak memory within 10% of the allocator's; at least
98% of op time costed; no row with over 1% of the time beating its floor; every planted slowdown caught, and no other;
every rung right, and the best faster than the first; the trainer's losses within 0.1% of the CPU's.
"""

import gc
import json
import statistics
import sys
import tempfile
from pathlib import Path

import harness
import torch
from harness import Scorecard

import ridgeline
from ridgeline import timing, units
from ridgeline.capture import cupti
from ridgeline.kernels.ops import PROBLEMS
from ridgeline.records import BETWEEN_OPS
from ridgeline.workloads import targets
from ridgeline.workloads.options import Options

# Time depends on shapes and not on weights, so a config is enough. The Llama has SmolLM2-135M's sizes.
CONFIGS = {
    "gpt2": {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]},
    "bert": {"model_type": "bert", "architectures": ["BertForMaskedLM"]},
    "resnet-50": {"model_type": "resnet", "architectures": ["ResNetForImageClassification"], "num_labels": 1000},
    "llama": {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "vocab_size": 49152,
        "tie_word_embeddings": True,
    },
}
SIZES = {"built-in": (32, 256), "gpt2": (8, 512), "bert": (8, 512), "resnet-50": (64, None), "llama": (8, 512)}
DECODERS = ("built-in", "gpt2", "llama")
PAIRS = 5


def event_timed_s(fn: timing.Step, calls: int = 10) -> float:
    """The best of a few graph replays on the device's own clock, so that nothing of ours or the host's is in it."""
    fn()
    graph, times_s = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for _ in range(calls):
            fn()
    for _ in range(5):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times_s.append(start.elapsed_time(end) / 1e3 / calls)
    return min(times_s)


def ceilings(card: Scorecard, folder: Path) -> None:
    gpu, n = harness.ridgeline("machine", "--device", "cuda", "--refresh"), 8192
    for name, dtype in (("fp64", "double"), ("fp32", "float"), ("tf32", "float"), ("bf16", "bfloat16")):
        torch.backends.cuda.matmul.fp32_precision = "tf32" if name == "tf32" else "ieee"
        x = torch.randn(n, n, device="cuda", dtype=getattr(torch, dtype))
        plain, zeros = (2 * n**3 / event_timed_s(lambda a=a: a @ a.T, 2) for a in (x, torch.zeros_like(x)))
        peak, ours = gpu["peak_flops"][name], gpu["matmul"][name]["flops"]
        rates = (peak, ours, plain, zeros)
        text = "ceiling {}, our matmul {}, by events {}, on zeros {}".format(*map(units.flop_rate, rates))
        card.add(name, text, peak >= 0.97 * max(plain, zeros))
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    for name in sorted({"fp16", "fp8", "int8"} & gpu["matmul"].keys()):
        rates = (gpu["peak_flops"][name], gpu["matmul"][name]["flops"])
        card.inform(name, "ceiling {}, our matmul {}".format(*map(units.flop_rate, rates)))
    for level, size in (("L2", gpu["capacity_bytes"]["L2"] // 2), ("DRAM", 2**30)):
        x = torch.randn(size // 4, device="cuda")
        a, b = x.chunk(2)
        passes = {
            "copy": (lambda a=a, b=b: a.copy_(b), 1),
            "add": (lambda a=a, b=b: a.add_(b), 1.5),
            "fill": (x.zero_, 1),
        }
        rates = {name: moved * size / event_timed_s(op) for name, (op, moved) in passes.items()}
        text = ", ".join(f"{name} {units.byte_rate(rate)}" for name, rate in rates.items())
        ceiling = gpu["bandwidth"][level]
        card.add(level, f"ceiling {units.byte_rate(ceiling)}, {text}", ceiling >= 0.97 * max(rates.values()))


def check_model(card: Scorecard, name: str, fn: timing.Step, folder: Path) -> None:
    def step() -> None:
        fn()
        torch.cuda.synchronize()

    timing.warm_up(step)
    before_s = timing.repeat(step, budget_s=0.4, min_calls=5).median_s
    profile = ridgeline.profile(fn)
    after_s = timing.repeat(step, budget_s=0.4, min_calls=5).median_s
    torch.cuda.reset_peak_memory_stats()
    step()
    memory = profile.peak_memory_bytes / torch.cuda.max_memory_allocated()
    with cupti.detaching(), torch.profiler.profile(record_shapes=True, acc_events=True) as traced:
        step()
    traced.export_chrome_trace(str(folder / "trace.json"))
    events = json.loads((folder / "trace.json").read_text(errors="replace"), strict=False)["traceEvents"]
    kernels = profile.kernel_s / sum(event["dur"] / 1e6 for event in events if event.get("cat") == "kernel")
    trace = ridgeline.load(folder / "trace.json")

    ops = [row for row in profile.rows if row.op != BETWEEN_OPS]
    costed = 1 - profile.uncosted_s / sum(row.time_s for row in ops)
    closest = max((row.efficiency or 0 for row in ops if row.time_s > 0.01 * profile.kernel_s), default=0)
    wall, noise = profile.wall_s / statistics.mean((before_s, after_s)), abs(after_s / before_s - 1)
    work = trace.matmul_flops / profile.matmul_flops
    card.add(
        name,
        f"{units.seconds(profile.wall_s)}, kernels {units.seconds(profile.kernel_s)}, floor "
        f"{units.seconds(profile.floor_s)}, {costed:.1%} costed, highest floor/time {closest:.2f}; wall {wall:.2f}x a "
        f"loop that moved {noise:.0%}, kernels {kernels:.3f}x, memory {memory:.2f}x; the trace has {work:.3f}x the "
        f"matmul FLOPs and {trace.floor_s / profile.floor_s:.2f}x the floor",
        abs(wall - 1) <= max(0.1, noise)
        and max(abs(kernels - 1), abs(work - 1)) <= 0.05
        and abs(memory - 1) <= 0.1
        and costed >= 0.98
        and closest <= 1,
    )
    for note in profile.notes:
        card.inform("note", note)


def models(card: Scorecard, folder: Path) -> None:
    for name, config in CONFIGS.items():
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
    runs = [
        (name, mode, dtype, False)
        for name in SIZES
        for mode in ("forward", "train", *(["decode"] if name in DECODERS else []))
        for dtype in ("fp32", "bf16")
    ]
    runs += [("built-in", "train", "bf16", True), ("gpt2", "forward", "bf16", True)]
    for name, mode, dtype, compiled in runs:
        options = Options(*SIZES[name], dtype, "cuda", mode, compiled)
        fn = targets.build(str(folder / name) if name in CONFIGS else None, options).step
        check_model(card, f"{name} {mode} {dtype}{' compiled' * compiled}", fn, folder)
        del fn
        gc.collect()


def transformer(batch: int, slowed: bool) -> timing.Step:
    layers = [torch.nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True) for _ in range(4)]
    model = torch.nn.Sequential(*layers).to("cuda", torch.bfloat16)
    x = torch.randn(batch, 256, 1024, device="cuda", dtype=torch.bfloat16)
    if slowed:
        layers[2].register_forward_hook(lambda layer, inputs, _: layer.forward(*inputs))
    return lambda: model(x)


def unchanged(batch: int) -> timing.Step:
    return transformer(batch, slowed=False)


def planted(batch: int) -> timing.Step:
    """The third of four layers runs twice."""
    return transformer(batch, slowed=True)


def diff(card: Scorecard, folder: Path) -> None:
    def profiled(function: str, batch: int, name: str) -> Path:
        harness.ridgeline("profile", f"{__file__}:{function}", "--batch", batch, "-o", folder / name)
        return folder / name

    for title, batch in (("bound by the GPU", 64), ("bound by the host", 1)):
        same = [profiled("unchanged", batch, f"same{i}.json") for i in range(PAIRS + 1)]
        slow = [profiled("planted", batch, f"slow{i}.json") for i in range(PAIRS)]
        for case, news in (("no change", same[1:]), ("one layer twice", slow)):
            diffs = [harness.ridgeline("diff", old, new) for old, new in zip(same, news, strict=False)]
            text = ", ".join(
                f"{each['verdict']} {each['ratio']:.2f}x"
                + "".join(f" in {m['module']}" for m in each["modules"][:1] if m["status"] == "slower")
                for each in diffs
            )
            card.add(f"{case}, {title}", text, all((each["verdict"] == "slower") == (news is slow) for each in diffs))


def ladders(card: Scorecard, folder: Path) -> None:
    for op in (name for name, problem in PROBLEMS.items() if problem.gpu_rungs):
        rungs = harness.ridgeline("ladder", op, "--device", "cuda")["rungs"]
        ours_s = [rung["time_s"] for rung in rungs if rung["kind"] == "rung"]
        text = ", ".join(
            f"{rung['name']} {units.seconds(rung['time_s'])} ({units.percent(rung['roof_share'])} of the roof)"
            if rung["time_s"]
            else f"{rung['name']} {rung['status']}"
            for rung in rungs
        )
        card.add(op, text, all(ours_s) and min(ours_s[1:]) < ours_s[0])


def pytorchs_step_s(vocabulary: int, batch: int, seq: int) -> float:
    """GPT-2 124M in eager float32, with fused AdamW."""
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(vocab_size=vocabulary, use_cache=False)).cuda().eval()  # eval: no dropout
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    tokens = torch.randint(vocabulary, (batch, seq), device="cuda")

    def step() -> None:
        model(tokens, labels=tokens).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()

    timing.warm_up(step)
    return timing.repeat(step, budget_s=2, min_calls=5).median_s


def training(card: Scorecard, folder: Path) -> None:
    gpu, cpu = (harness.ridgeline("train", "--steps", 20, "--device", device)["losses"] for device in ("cuda", "cpu"))
    apart = max(abs(ours / theirs - 1) for ours, theirs in zip(gpu, cpu, strict=True))
    card.add("20 steps of the tiny model", f"losses within {apart:.0e} of the CPU's", apart <= 1e-3)
    batch, seq, text = 4, 1024, folder / "text.txt"
    text.write_text(" ".join(map(str, range(50_000))))
    options = "--size", "124M", "--data", text, "--batch", batch, "--seq", seq, "--steps", 20, "--sample-tokens", 0
    run = harness.ridgeline("train", *options, "--device", "cuda", "-o", folder / "run")
    vocabulary = json.loads((folder / "run/latest/config.json").read_text())["vocab_size"]
    ours, theirs = units.seconds(run["profile"]["wall_s"]), units.seconds(pytorchs_step_s(vocabulary, batch, seq))
    card.inform(
        "124M on bytes", f"{ours} a step, {units.percent(run['peak_share'])} of the peak; then PyTorch {theirs}"
    )


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device.")
    card = Scorecard()
    card.inform("GPU", f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}")
    for part in (ceilings, models, diff, ladders, training):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                part(card, Path(folder))
    card.finish()


if __name__ == "__main__":
    main()
