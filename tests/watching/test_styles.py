"""`ridgeline run` on scripts that know nothing of it. Each one's step is built again here, and counted."""

import functools
import importlib.util
import os
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from support import missing, require
from torch import nn

import ridgeline

pytestmark = pytest.mark.runs_exclusively
STYLES = Path(__file__).parent / "styles"


def training(model, optimizer, loss, *, accumulate=1, clip=False):
    def step():
        for _ in range(accumulate):
            (loss() / accumulate if accumulate > 1 else loss()).backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def plain_loop():
    model, ids = runpy.run_path(STYLES / "gpt.py")["GPT"](), torch.randint(256, (4, 64))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    return training(model, optimizer, lambda: model(ids, ids)[1], accumulate=3, clip=True)


def llama(vocabulary, width, hidden, layers):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": vocabulary, "hidden_size": width, "intermediate_size": hidden, "num_hidden_layers": layers}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2))


def trainer_lora():
    from peft import LoraConfig, get_peft_model

    lora = LoraConfig(r=8, lora_dropout=0.05, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model, ids = get_peft_model(llama(512, 128, 256, 2), lora), torch.randint(512, (4, 64))
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], fused=True)
    return training(model, optimizer, lambda: model(ids, labels=ids, use_cache=False).loss, accumulate=2, clip=True)


def lightning_classifier():
    first = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*first, nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(8192, 10))
    images, labels = torch.randn(32, 3, 32, 32), torch.randint(10, (32,))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    return training(model, optimizer, lambda: F.cross_entropy(model(images), labels))


def accelerate_loop():
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        vocab_size=512, hidden_size=96, intermediate_size=256, num_hidden_layers=2, num_attention_heads=4
    )
    model, ids, labels = BertForSequenceClassification(config), torch.randint(512, (8, 32)), torch.randint(2, (8,))
    return training(model, torch.optim.AdamW(model.parameters()), lambda: model(ids, labels=labels).loss, accumulate=2)


def compiled_loop():
    model = first, second, last = nn.ModuleList([nn.Linear(128, 512), nn.Linear(512, 512), nn.Linear(512, 8)])
    x, y = torch.randn(256, 128), torch.randn(256, 8)

    def loss():
        hidden = F.gelu(first(x))
        return F.mse_loss(last(hidden + F.gelu(second(hidden))), y)

    return training(model, torch.optim.Adam(model.parameters()), loss)


def batch_inference():
    layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 2)
    model, ids = nn.Sequential(nn.Embedding(1000, 128), layers).eval(), torch.randint(1000, (16, 48))
    return torch.inference_mode()(lambda: F.normalize(model(ids).mean(1), dim=1))


def gan():
    generator = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 784), nn.Tanh())
    critic = nn.Sequential(nn.Linear(784, 256), nn.LeakyReLU(0.2), nn.Linear(256, 1))
    optimizers = {net: torch.optim.Adam(net.parameters(), betas=(0.5, 0.999)) for net in (generator, critic)}
    real, labels = torch.rand(128, 784), torch.ones(128, 1)

    def step():
        fake = generator(torch.randn(128, 64))
        for net, batches in (critic, [real, fake.detach()]), (generator, [fake]):
            net.zero_grad()
            for batch in batches:
                F.binary_cross_entropy_with_logits(critic(batch), labels).backward()
            optimizers[net].step()

    return step


def grad_scaler():
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0)
    x, y = torch.randn(64, 64), torch.randint(10, (64,))

    def step():
        with torch.autocast("cpu", dtype=torch.float16):
            loss = F.cross_entropy(model(x), y)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    return step


class Style(NamedTuple):
    kind: str
    steps: range  # a script's first and last may each be taken for start-up or the end
    needs: tuple[str, ...] = ()


def about(steps):
    return range(steps - 1, steps + 1)


SCRIPTS = {
    "plain_loop": Style("optimizer", about(50)),
    "trainer_lora": Style("optimizer", about(40), ("transformers", "accelerate", "peft")),
    "lightning_classifier": Style("optimizer", about(60), ("lightning",)),
    "accelerate_loop": Style("optimizer", about(40), ("transformers", "accelerate")),
    "compiled_loop": Style("optimizer", about(100)),
    "batch_inference": Style("module", about(63)),
    "generation": Style("decode", about(4 * 31), ("transformers",)),
    "gan": Style("optimizer", about(80)),
    "grad_scaler": Style("optimizer", range(73, 81)),  # six of the 80 overflow, and skip the optimizer
}
STEPS = (
    plain_loop,
    trainer_lora,
    lightning_classifier,
    accelerate_loop,
    compiled_loop,
    batch_inference,
    gan,
    grad_scaler,
)


@pytest.fixture(scope="module")
def watch(tmp_path_factory):
    """Runs a script once for all the tests. Gives its profile, and what it printed with Ridgeline and without."""

    @functools.cache
    def watch_(name):
        for package in SCRIPTS[name].needs:
            if not importlib.util.find_spec(package):
                missing(f"needs {package}: pip install -r requirements-dev.txt")
        if name == "compiled_loop":
            require("g++")
        saved = tmp_path_factory.mktemp(name) / "profile.json"
        with ThreadPoolExecutor() as pool:  # side by side, since most of either is imports
            plain = pool.submit(python, f"{name}.py")
            printed = python("-m", "ridgeline", "run", "-o", saved, f"{name}.py")
        return ridgeline.load(saved), printed, plain.result()

    return watch_


def python(*arguments):
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run([sys.executable, *arguments], cwd=STYLES, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def result(printed):
    (found,) = re.findall(r"result ([0-9a-f]{64})", printed)
    return found


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_step_is_found(watch, name):
    run = watch(name)[0].run
    assert (run.kind, run.ending) == (SCRIPTS[name].kind, "finished")
    assert run.steps in SCRIPTS[name].steps


@functools.cache
def counted(build):
    step = build()
    step()  # an optimizer's first step makes its state
    return ridgeline.count(step)


@pytest.mark.parametrize("build", STEPS)
def test_the_contractions_are_those_of_one_step(watch, build):
    assert watch(build.__name__)[0].matmul_flops == counted(build).matmul_flops


@pytest.mark.parametrize("build", STEPS)
def test_all_the_flops_are_those_of_one_step(watch, build):
    # A library's loop adds sums of its own on scalars and labels.
    slack = 1e-5 if build in (trainer_lora, lightning_classifier) else 0
    assert watch(build.__name__)[0].flops == pytest.approx(counted(build).flops, rel=slack)


@torch.no_grad()
def test_generate_splits_into_prefill_and_decode(watch):
    profile, model = watch("generation")[0], llama(2048, 256, 768, 3).eval()

    def generating(tokens):
        prompt = torch.randint(3, 2048, (1, 48))
        options = {"attention_mask": torch.ones_like(prompt), "do_sample": True, "eos_token_id": None}
        return ridgeline.count(lambda: model.generate(prompt, max_new_tokens=tokens, **options)).matmul_flops

    prefill = generating(1)
    assert profile.prefill.matmul_flops == prefill
    # Each token attends to one more than the last did.
    assert generating(2) - prefill <= profile.matmul_flops <= generating(32) - generating(31)


@pytest.mark.parametrize("name", SCRIPTS)
def test_nine_tenths_of_the_step_lie_on_a_line_or_in_a_named_phase(watch, name):
    profile = watch(name)[0]
    on_lines_s = sum(line.time_s for line in profile.lines)
    in_phases_s = sum(time_s for phase, time_s in profile.phases.items() if phase != "other")
    assert 0.9 <= max(on_lines_s, in_phases_s) / profile.wall_s <= 1.001


@pytest.mark.parametrize("name", SCRIPTS)
def test_results_are_those_of_plain_python(watch, name):
    assert result(watch(name)[1]) == result(watch(name)[2])


@pytest.mark.parametrize("name", ["plain_loop", "trainer_lora", "lightning_classifier"])
def test_evaluation_and_checkpoints_are_kept_apart(watch, name):
    run = watch(name)[0].run
    assert run.evaluation_s > 0
    assert run.checkpoint_s > 0


def test_compilation_is_kept_apart(watch):
    assert watch("compiled_loop")[0].run.compile_s > 0


def test_a_model_in_a_second_file_has_its_backward_pass_on_its_forward_lines(watch):
    source = (STYLES / "gpt.py").read_text().splitlines()
    lines = {source[each.line - 1].strip(): each for each in watch("plain_loop")[0].lines if each.file == "gpt.py"}
    for text in "hidden = F.gelu(self.up(self.norm2(x)))", "logits = self.head(self.norm(x))":
        assert lines[text].backward_s > 0
        assert lines[text].floor_s > 0


@pytest.mark.parametrize("name", SCRIPTS)
def test_code_after_the_loop_is_no_part_of_the_step(watch, name):
    assert {line.file for line in watch(name)[0].lines} <= {f"{name}.py", "gpt.py"}
