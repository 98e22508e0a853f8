"""`ridgeline.accelerate` beside llama.cpp, ONNX Runtime and OpenVINO, interleaved and at equal threads.

python benchmarks/rivals.py [decoders] [quality] [encoders] [shipping]

It needs: pip install onnx onnxruntime openvino gguf llama-cpp-python, the last built for this CPU. Each rival runs in a
process of its own, and is idle while another is timed. llama.cpp is timed as llama-bench does it, with no sampling,
and we through `generate()`.
"""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import rival_engines
import torch
import transformers
from harness import Scorecard, ratio_text

import ridgeline
from ridgeline import timing, units
from ridgeline.gpt2 import finding, texts
from ridgeline.hardware import local
from ridgeline.llm import eight_bit
from ridgeline.timing.comparison import speedups

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
import write_gguf

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
MIXES = {"bf16": "F16", "int8": "Q8_0", "int4": "Q4_0"}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ENCODERS = [
    (MINILM, 1, 16),
    (MINILM, 16, 128),
    ("google-bert/bert-base-uncased", 1, 128),
    ("microsoft/resnet-50", 1, 0),
]
ENCODERS += [("google/vit-base-patch16-224", 1, 0), ("distilbert/distilbert-base-uncased", 4, 48)]
THREADS, ROUNDS, SHORT, NEW_TOKENS, LONG, SCORED = torch.get_num_threads(), 9, 8, 128, 512, 4096
SETTLE_S = 0.1  # for another process's threads to stop spinning


@contextmanager
def rival(engine, *arguments):
    """Gives a function that asks it something."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (process := context.Process(target=rival_engines.serve, args=(theirs, engine, THREADS, *arguments))).start()
    theirs.close()

    def ask(*question):
        time.sleep(SETTLE_S)
        ours.send(question)
        return ours.recv()

    try:
        ours.recv()  # it has loaded, and is idle
        yield ask
    finally:
        process.kill()


def settled(timed):
    return lambda: time.sleep(SETTLE_S) or timed()


def decoder(dtype="auto"):
    return transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype=dtype)


def gguf_files(folder):
    write_gguf.write(decoder(), transformers.AutoTokenizer.from_pretrained(DECODER), full := f"{folder}/F16.gguf")
    for mix in "Q8_0", "Q4_0":
        subprocess.run(
            [sys.executable, rival_engines.__file__, full, f"{folder}/{mix}.gguf", mix], check=True, capture_output=True
        )
    return {weights: f"{folder}/{mix}.gguf" for weights, mix in MIXES.items()}


def generation(twin, prompt, tokens, batch=1):
    ids = (7 * torch.arange(batch * prompt).view(batch, prompt) + 1) % 49152
    options = {"attention_mask": torch.ones_like(ids), "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    (run := partial(twin.generate, ids, max_new_tokens=tokens, **options))()
    return settled(partial(timing.once, run))


def decoders(card):
    bandwidth = local.measure("cpu", THREADS).read_bandwidth["DRAM"]
    with tempfile.TemporaryDirectory() as folder:
        files = gguf_files(folder)
        kinds = {"bf16": ridgeline.accelerate(decoder()), "bf16, frozen": ridgeline.accelerate(decoder(), frozen=True)}
        kinds |= {weights: ridgeline.accelerate(decoder(), weights=weights) for weights in ("int8", "int4")}
        kinds["fp32"] = ridgeline.accelerate(decoder(torch.float32))
        for name, twin in kinds.items():
            runs = {"one": generation(twin, SHORT, NEW_TOKENS), "eight": generation(twin, SHORT, NEW_TOKENS, 8)}
            runs["prefill"] = generation(twin, LONG, 1)
            with ExitStack() as stack:
                if mix := MIXES.get(weights := name.partition(",")[0]):
                    ask = stack.enter_context(rival("llama", files[weights]))
                    runs |= {
                        "their one": partial(ask, "time", SHORT, NEW_TOKENS),
                        "their prefill": partial(ask, "time", LONG, 1),
                    }
                times = timing.take_turns(runs, rounds=5)
            rate = NEW_TOKENS / times["one"].median_s
            for stage, tokens, target in (("one", NEW_TOKENS, 1.15), ("prefill", LONG, 1.3)) if mix else ():
                ratios = speedups(times[f"their {stage}"], times[stage])
                rates = " against ".join(f"{tokens / times[each].median_s:.0f}" for each in (stage, f"their {stage}"))
                label = f"{name}, {'decode' if stage == 'one' else stage}, over {mix} ({target}x)"
                card.add(label, f"{ratio_text(ratios)}, {rates} tokens/s", statistics.median(ratios) >= target)
            share = rate * eight_bit.weight_bytes(twin) / bandwidth
            text = f"{share:.0%} at {rate:.0f} tokens/s"
            card.add(
                f"{name}, decode, of the bandwidth bound (75%)", text, share >= 0.75
            ) if "int" not in name else card.inform(f"{name}, decode, of the bandwidth bound", text)
            gains = [8 * each for each in speedups(times["one"], times["eight"])]
            card.add(f"{name}, batch 8 over batch 1 (4x)", ratio_text(gains), statistics.median(gains) >= 4)


def quality(card):
    """Each engine's rise over its own unrounded weights, on two texts."""
    tokenizer, plain = transformers.AutoTokenizer.from_pretrained(DECODER), decoder(torch.float32)
    samples = {
        "the built-in text": "".join(texts.pieces(finding.BUILT_IN)),
        "Python's help": rival_engines.python_help(),
    }
    twins = {"bf16": ridgeline.accelerate(plain)} | {
        w: ridgeline.accelerate(plain, weights=w) for w in ("int8", "int4")
    }
    with tempfile.TemporaryDirectory() as folder:
        files = gguf_files(folder)
        for title, text in samples.items():
            tokens, ours, theirs = tokenizer(text[: 8 * SCORED]).input_ids[: SCORED + 1], {}, {}
            for weights, twin in twins.items():
                ours[weights] = eight_bit.perplexity(twin, torch.tensor(tokens), LONG)
                with rival("llama", files[weights], True) as ask:
                    theirs[weights] = ask("perplexity", tokens, LONG)
            for weights in "int8", "int4":
                rise, their_rise = (each[weights] / each["bf16"] - 1 for each in (ours, theirs))
                figures = (
                    f"{rise:+.1%} from {ours['bf16']:.2f}; {MIXES[weights]} {their_rise:+.1%} from {theirs['bf16']:.2f}"
                )
                card.add(
                    f"{weights}, perplexity on {len(tokens) - 1:,} tokens of {title}",
                    figures,
                    rise <= (0.02 if weights == "int8" else their_rise),
                )


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


@torch.no_grad()
def encoders(card):
    """The rivals get static shapes, and whichever of the two ways to export attention is faster for them."""
    medians = []
    for name, batch, length in ENCODERS:
        ids = torch.randint(1000, 20000, (batch, length), generator=torch.Generator().manual_seed(0))
        inputs = (
            {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
            if length
            else {"pixel_values": torch.randn(batch, 3, 224, 224)}
        )
        kind = transformers.AutoModel if length else transformers.AutoModelForImageClassification
        model = kind.from_pretrained(name, dtype=torch.float32).eval()
        want = model(**inputs)[0]
        twins = {"frozen": ridgeline.accelerate(model, frozen=True), "shared": ridgeline.accelerate(model)}
        errors = [(twin(**inputs)[0] - want).abs().max().item() for twin in twins.values()]
        runs = {label: settled(partial(rival_engines.burst, partial(twin, **inputs))) for label, twin in twins.items()}
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            for attention in ("eager",) if "resnet" in name else ("eager", "sdpa"):
                exported = FirstOutput(
                    kind.from_pretrained(name, dtype=torch.float32, attn_implementation=attention), list(inputs)
                ).eval()
                torch.onnx.export(
                    exported,
                    tuple(inputs.values()),
                    path := f"{folder}/{attention}.onnx",
                    input_names=list(inputs),
                    dynamo=False,
                )
                for engine in "onnxruntime", "openvino":
                    ask = stack.enter_context(rival(engine, path, {key: t.numpy() for key, t in inputs.items()}))
                    np.testing.assert_allclose(ask("output"), want, atol=2e-3)
                    runs[f"{engine}, {attention}"] = partial(ask, "time")
            times = timing.take_turns(runs, rounds=ROUNDS)
        best = min(times.keys() - twins.keys(), key=lambda each: times[each].median_s)
        ratios = {label: speedups(times[best], times[label]) for label in twins}
        medians.append(statistics.median(ratios["frozen"]))
        figures = f"{ratio_text(ratios['frozen'])}, {units.seconds(times['frozen'].median_s)}, over {best}; "
        figures += f"shared {ratio_text(ratios['shared'])}; error {max(errors):.0e}"
        card.add(f"{name}, {batch}x{length or 224} (0.95x)", figures, medians[-1] >= 0.95 and max(errors) < 1e-3)
    card.add(
        "geomean of the frozen twins (1.1x)", f"{(geomean := statistics.geometric_mean(medians)):.2f}x", geomean >= 1.1
    )


FRESH = """
import json, sys, time, numpy as np, psutil, torch, transformers, ridgeline
from transformers import LlamaForCausalLM
from ridgeline import accelerate, load_twin
from ridgeline.llm.eight_bit import weight_bytes
model = LlamaForCausalLM.from_pretrained(sys.argv[2]) if sys.argv[1] != "load" else None
def memory():
    found = psutil.Process().memory_info()
    return np.array([found.rss, found.rss - getattr(found, "shared", 0)])
before, start = memory(), time.perf_counter()
twin = load_twin(sys.argv[2]) if model is None else accelerate(model, **json.loads(sys.argv[1]))
ready_s, ids = time.perf_counter() - start, torch.arange(1, 9)[None]
twin.generate(ids, max_new_tokens=1)
first_s = time.perf_counter() - start
cache = twin.generate(ids, max_new_tokens=32, eos_token_id=None, return_dict_in_generate=True).past_key_values
working = sum(t.untyped_storage().nbytes() for layer in cache.layers for t in (layer.keys, layer.values))
held = memory() - before - working - twin.forward._arena.memory.nbytes
print(json.dumps([ready_s, first_s, *held.tolist(), weight_bytes(twin)]))
"""


def shipping(card):
    def fresh(how, source, **environment):
        done = subprocess.run(
            [sys.executable, "-c", FRESH, how, source], capture_output=True, text=True, env=os.environ | environment
        )
        return json.loads(done.stdout or sys.exit(done.stderr))

    for weights, options in {"bf16": {}, "int8": {"weights": "int8"}, "int4": {"weights": "int4"}}.items():
        with tempfile.TemporaryDirectory() as folder:
            cold_s, warm_s = (
                fresh(json.dumps(options), DECODER, RIDGELINE_CACHE=f"{folder}/cache")[1] for _ in range(2)
            )
            card.add(
                f"{weights}, first token on a new machine (25 s), and later (3 s)",
                f"{cold_s:.1f} s, {warm_s:.1f} s",
                cold_s < 25 and warm_s < 3,
            )
            ridgeline.save_twin(ridgeline.accelerate(decoder(), frozen=True, **options), f"{folder}/twin")
            ready_s, first_s, held, private, packed = fresh("load", f"{folder}/twin")
            card.add(
                f"{weights}, load_twin (2 s)", f"{ready_s:.2f} s, and the first token at {first_s:.1f} s", ready_s < 2
            )
            card.add(
                f"{weights}, memory over the packed weights' (1.15x)",
                f"{held / packed:.2f}x of {units.size(packed)}; {private / packed:.2f}x without torch's code",
                held <= 1.15 * packed,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    parts, card = {part.__name__: part for part in (decoders, quality, encoders, shipping)}, Scorecard()
    for name in sys.argv[1:] or parts:
        parts[name](card)
    card.finish()
