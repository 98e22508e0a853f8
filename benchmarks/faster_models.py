"""`ridgeline.accelerate` against eager PyTorch and torch.compile, on real models that are downloaded on first use.

python benchmarks/faster_models.py [generate] [compile] [others] [costs]

Targets: greedy generate() gives identical tokens, at a geomean of 1.8x eager at batch 1 and 2.7x at batch 4.
The other models match eager's outputs, and are at most 3% slower. A twin that shares adds under 10% to the weights'
memory, and so does a frozen one once the original is deleted.
"""

import copy
import ctypes
import gc
import statistics
import sys
import tempfile
from functools import partial
from unittest import mock

import psutil
import torch
import torch._inductor.config
import transformers
from harness import Scorecard, ratio_text

import ridgeline
from ridgeline import timing, units
from ridgeline.ladder.peers import level_field
from ridgeline.timing.comparison import speedups
from ridgeline.workloads.inputs import InputMaker

DECODERS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
OTHERS = ("google-bert/bert-base-uncased", "google/vit-base-patch16-224", "microsoft/resnet-50", "openai/whisper-tiny")
PROMPTS = (
    "The roofline model says that",
    "A long time ago there lived",
    "To make good bread, you",
    "My code is slow because it",
)
TARGETS, NEW_TOKENS, ROUNDS = {1: 1.8, 4: 2.7}, 32, 7


def load(name):
    """A copy, because weights mapped from a file can be unaligned, which costs eager up to a fifth."""
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
    return copy.deepcopy(kind.from_pretrained(name, dtype=torch.float32).eval())


def generation(name, batch):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    inputs = tokenizer(list(PROMPTS[:batch]), return_tensors="pt", padding=True)
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    return lambda model: model.generate(**inputs, **lengths, do_sample=False, pad_token_id=tokenizer.eos_token_id)


def race(run, models, rounds=ROUNDS):
    """Each one's output, and its speed-ups over the first."""
    outputs = {name: (run(model), run(model))[1] for name, model in models.items()}
    times = timing.interleave({name: partial(run, model) for name, model in models.items()}, rounds=rounds)
    return outputs, times, {name: speedups(times["eager"], times[name]) for name in models}


def generate(card):
    medians = {batch: [] for batch in TARGETS}
    for name in DECODERS:
        model = load(name)
        models = {"eager": model, "fp32": ridgeline.accelerate(model)}
        models["frozen"] = ridgeline.accelerate(model, frozen=True)
        models |= {dtype: ridgeline.accelerate(model, weights=dtype) for dtype in ("bf16", "int8")}
        for batch in TARGETS:
            tokens, times, ratios = race(generation(name, batch), models)
            medians[batch].append(statistics.median(ratios["fp32"]))
            pace = " to ".join(units.seconds(times[each].median_s / NEW_TOKENS) for each in ("eager", "fp32"))
            narrow = ", ".join(f"{dtype} {ratio_text(ratios[dtype])}" for dtype in ("frozen", "bf16", "int8"))
            figures = f"{pace} a token, {ratio_text(ratios['fp32'])}; {narrow}"
            card.add(f"{name}, batch {batch}, identical tokens", figures, torch.equal(tokens["eager"], tokens["fp32"]))
    for batch, target in TARGETS.items():
        geomean = statistics.geometric_mean(medians[batch])
        card.add(f"batch {batch}, geomean {target}x", f"{geomean:.2f}x", geomean >= target)


@torch._inductor.config.patch(freezing=True)
def compile(card):
    """Dynamic shapes, so that nothing is compiled while it is timed. Freezing lets Inductor pack the weights too."""
    for name in DECODERS:
        model = load(name)
        models = {"eager": model, "accelerate": ridgeline.accelerate(model), "torch.compile": copy.deepcopy(model)}
        models["torch.compile"].forward = torch.compile(models["torch.compile"].forward, dynamic=True)
        for batch in TARGETS:
            run = generation(name, batch)
            first_s = timing.once(partial(run, models["torch.compile"]))
            _, _, ratios = race(run, models, rounds=5)
            figures = ", ".join(f"{each} {ratio_text(ratios[each])}" for each in ("torch.compile", "accelerate"))
            card.inform(f"{name}, batch {batch}", f"{figures}; compiling took {units.seconds(first_s)}")
        torch.compiler.reset()


def others(card):
    for name in OTHERS:
        model = load(name)
        inputs = InputMaker(model, name, 1, None, spare_positions=0).make()
        models = {"eager": model, "fast": ridgeline.accelerate(model)}
        outputs, times, ratios = race(lambda model, inputs=inputs: model(**inputs).logits, models, rounds=3 * ROUNDS)
        error = ((outputs["fast"] - outputs["eager"]).abs().max() / outputs["eager"].abs().max()).item()
        figures = f"{units.seconds(times['eager'].median_s)}, {ratio_text(ratios['fast'])}, error {error:.0e}"
        card.add(f"{name}, 0.97x", figures, statistics.median(ratios["fast"]) >= 0.97 and error < 1e-4)


def resident_bytes():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss


def costs(card):
    for name in DECODERS:
        model, run = load(name), generation(name, 1)
        run(model)
        with tempfile.TemporaryDirectory() as empty, mock.patch.dict("os.environ", RIDGELINE_CACHE=empty):
            weights = sum(p.nbytes for p in model.parameters())
            cold_s = timing.once(partial(ridgeline.accelerate, model))
            warm_s = timing.once(partial(ridgeline.accelerate, model))
            freeze_s = timing.once(partial(ridgeline.accelerate, model, frozen=True))
            card.inform(
                name,
                f"accelerate {units.seconds(cold_s)} with no policies and {units.seconds(warm_s)} with; "
                f"frozen {units.seconds(freeze_s)}",
            )
            before = resident_bytes()
            for label, options in (("shared", {}), ("frozen", {"frozen": True}), ("int8", {"weights": "int8"})):
                model = ridgeline.accelerate(model, **options)  # which deletes the one before
                run(model)
                held = resident_bytes() - before + weights
                figures = f"{units.size(held)} for {units.size(weights)} of weights"
                card.add(f"{name}, {label}, under 110% of the weights' memory", figures, held < 1.1 * weights)
        del model


def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    parts = {part.__name__: part for part in (costs, generate, others, compile)}
    card = Scorecard()
    with level_field(torch.get_num_threads()):
        for name in sys.argv[1:] or parts:
            parts[name](card)
    card.finish()


if __name__ == "__main__":
    main()
