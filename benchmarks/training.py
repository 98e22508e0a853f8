"""`ridgeline train` on GPT-2 124M beside PyTorch: the same numbers, in less time and no more memory.

python benchmarks/training.py [agreement] [short] [long] [memory]
"""

import os

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's tensors get huge pages, as the trainer's do

import statistics
import sys
import tempfile
from functools import partial

import torch
import transformers
from harness import Scorecard, measure, ratio_text, ridgeline
from torch.nn import functional as F

from ridgeline import timing, units
from ridgeline.gpt2 import model, planning, weights
from ridgeline.gpt2.cpu import CpuKernels
from ridgeline.gpt2.finding import BUILT_IN
from ridgeline.gpt2.ranks import Ranks
from ridgeline.gpt2.run import Run
from ridgeline.gpt2.trainer import BETAS, EPS, Trainer
from ridgeline.ladder.peers import level_field
from ridgeline.timing.comparison import speedups

MODEL, THREADS = "openai-community/gpt2", 2
QUIET = {"val_tokens": 0, "sample_tokens": 0}


def plan(**options):
    return planning.plan({"model": MODEL, **QUIET, **options}, None, False, Ranks())


def flags(**options):
    pairs = {"model": MODEL, "threads": THREADS, **QUIET, **options}.items()
    return [word for name, value in pairs for word in ("--" + name.replace("_", "-"), value)]


class PyTorch:
    """At its best: SDPA, the one-pass GELU, no dropout, no KV cache and fused AdamW."""

    def __init__(self):
        options = {"attn_implementation": "sdpa", "activation_function": "gelu_pytorch_tanh"}
        self.model = transformers.GPT2LMHeadModel.from_pretrained(MODEL, **options).eval()
        groups = [
            {"params": [p for p in self.model.parameters() if (p.ndim == 2) == decays], "weight_decay": 0.1 * decays}
            for decays in (True, False)
        ]
        self.optimizer = torch.optim.AdamW(groups, 1e-4, BETAS, EPS, fused=True)

    def logits(self, batch):
        return self.model(batch[:, :-1], use_cache=False).logits.flatten(0, 1)

    def loss(self, batch):
        return F.cross_entropy(self.logits(batch), batch[:, 1:].flatten())

    def step(self, loss_of, batch, *, clip=False):
        """When timed, it is spared the clipping that ours does."""
        self.optimizer.zero_grad()
        with torch.enable_grad():
            (loss := loss_of(batch)).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        return loss.item()


def error(ours, theirs):
    return ((ours - theirs).abs().max() / theirs.abs().max()).item()


def agreement(card):
    """The first step is set against PyTorch in float64, and ten steps against it in float32."""
    planned, peer, k = plan(batch=4, seq=64), PyTorch(), CpuKernels(THREADS)
    batches = [planned.data.batch(range(4 * step, 4 * step + 4), 0) for step in range(10)]
    trainer, first = Trainer(planned.config, 4, 64, k.zeros), torch.from_numpy(batches[0]).long()
    weights.load(trainer.weights.named, weights.files_of(MODEL), MODEL)
    loss = trainer.find_gradients(k, batches[:1], 4 * 64)
    model.forward(k, planned.config, trainer.weights, trainer.kept)
    exact = PyTorch()
    exact.model.double()
    (expected := exact.loss(first)).backward()
    peer.loss(first).backward()
    truth = {name: p.grad for name, p in exact.model.named_parameters()}
    errors = {name: error(trainer.gradients.named[name], gradient) for name, gradient in truth.items()}
    worst, logits = max(errors, key=errors.get), error(trainer.kept.logits, exact.logits(first))
    card.add("logits, over the largest", f"{logits:.1e}", logits < 1e-4)
    card.add("loss", f"{loss:.6f} against {expected.item():.6f}", abs(loss - expected.item()) < 1e-4)
    card.add(f"{len(errors)} gradients, each over its largest", f"{errors[worst]:.1e} in {worst}", errors[worst] < 1e-3)
    in_float32 = max(error(p.grad, truth[name]) for name, p in peer.model.named_parameters())
    card.inform("the same for PyTorch in float32", f"{in_float32:.1e}")
    del trainer, exact, truth

    ours, gaps = ridgeline("train", *flags(batch=4, seq=64, steps=10)), []
    for batch, rate, loss in zip(batches, ours["learning_rates"], ours["losses"], strict=True):
        for group in peer.optimizer.param_groups:
            group["lr"] = rate
        gaps.append(abs(loss - peer.step(peer.loss, torch.from_numpy(batch).long(), clip=True)))
    card.add("ten steps' losses (1e-2)", f"within {max(gaps):.1e}", max(gaps) < 1e-2)


def speed(card, *, B, T, rounds, target, share):
    planned, peer = plan(batch=B, seq=T, steps=rounds + 10), PyTorch()
    batch = torch.from_numpy(planned.data.batch(range(B), 0)).long()
    events, shares = Run(planned, None, Ranks(), THREADS).events(), []
    contenders = {
        "ours": lambda: shares.append(next(events).peak_share),
        "eager": partial(peer.step, peer.loss, batch),
        "torch.compile": partial(peer.step, torch.compile(peer.loss, dynamic=False), batch),
    }
    with level_field(THREADS):
        timing.interleave(contenders, rounds=2)
        times = timing.interleave(contenders, rounds=rounds)
    name, shares = f"B={B}, T={T}", shares[2:]
    card.inform(name, ", ".join(f"{who} {units.seconds(each.median_s)}" for who, each in times.items()))
    best = min(("eager", "torch.compile"), key=lambda who: times[who].median_s)
    ratios = speedups(times[best], times["ours"])
    card.add(f"{name}, over {best} ({target})", ratio_text(ratios), statistics.median(ratios) >= target)
    reached = f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"
    if share:
        card.add(f"{name}, share of the peak ({share:.0%})", reached, statistics.median(shares) >= share)
    else:
        card.inform(f"{name}, share of the peak", reached)


def memory(card):
    """Whole processes. Ours also validates, samples and saves. PyTorch's has the allocator that holds the least."""
    for B, T in (4, 64), (1, 1024):
        with tempfile.TemporaryDirectory() as folder:
            options = flags(batch=B, seq=T, steps=3, val_data=BUILT_IN, val_tokens=1024, sample_tokens=8, output=folder)
            ours = measure([sys.executable, "-m", "ridgeline", "train", *options]).peak_bytes
        theirs = measure(["env", "THP_MEM_ALLOC_ENABLE=0", sys.executable, __file__, "peer", B, T]).peak_bytes
        card.add(f"B={B}, T={T}, peak memory", f"{units.size(ours)} against {units.size(theirs)}", ours <= theirs)


def peer_alone(B, T):
    peer = PyTorch()
    for _ in range(3):
        peer.step(peer.loss, torch.randint(50257, (B, T + 1)))


PARTS = {
    "agreement": agreement,
    "short": partial(speed, B=4, T=64, rounds=21, target=1.35, share=0.7),
    "long": partial(speed, B=1, T=1024, rounds=7, target=1.25, share=None),
    "memory": memory,
}

if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(THREADS)
    if sys.argv[1:2] == ["peer"]:
        peer_alone(*map(int, sys.argv[2:]))
    else:
        card = Scorecard()
        for part in sys.argv[1:] or PARTS:
            PARTS[part](card)
        card.finish()
