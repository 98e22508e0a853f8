"""Reads a Python stack: whose lines are in it, which phase of a step it is, and what it is busy with."""

import re
from collections.abc import Sequence
from itertools import pairwise
from sys import stdlib_module_names

from ridgeline.records.source import Frame, Site, StepPhase, Task

COLLECTOR = Frame("gc", 0, "collect", "gc")  # stands innermost while the garbage collector runs

INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
GENERATED = re.compile(r"torchinductor|/inductor/|^<eval_with_key|/transformers_modules/|/c[a-z0-9]{51}\.py$")

# These match "file:function" of a library's frame, or ":function" of the user's.
LOADING = re.compile(r"^(torch/utils/data|torchdata|datasets|webdataset)/|/(data_loader|fetchers|data_collator)\.py")
PHASES: dict[StepPhase, re.Pattern[str]] = {
    "data": re.compile(LOADING.pattern + r"|^:_?((get|next|load|make|sample|fetch|read)_\w*(batch|data)|\w*collate)"),
    "backward": re.compile(r"^torch/autograd/\w+\.py:(backward|grad)$"),
    "optimizer": re.compile(
        r"^torch/(optim/|nn/utils/clip_grad|amp/grad_scaler\.py:(step|update|unscale_))|:zero_grad$"
    ),
    "forward": re.compile(
        r"^torch/nn/modules/module\.py:(_wrapped)?_call_impl$|:(forward|training_step|compute_loss)$"
    ),
    "other": re.compile(r":\w*closure$"),  # an optimizer that is given one runs the whole step
}
ASKS_LEVEL = re.compile(r"torch/|logging/")
LOGGERS = "logging|loguru|rich|tqdm|wandb|tensorboard|tensorboardX|mlflow|comet_ml|neptune|aim|clearml|trackio"
# A function named like log_metrics or write_logs, but not like log_softmax.
LOGARITHMS = "soft|prob|sig|lik|sum|det|abs|norm|mel|spec|var|std|dens|[pq]$"
LOGS = rf"^(?!torch/).*:(?:_?log(?:_(?!{LOGARITHMS})\w+)?|\w+_log(?:s|ging)?)$"
TASKS: dict[Task, re.Pattern[str]] = {
    "checkpointing": re.compile(r"^torch/serialization\.py:save$|:_?save_(checkpoint|pretrained|file)$"),
    "logging": re.compile(rf"^({LOGGERS})/|/(tensorboard|loggers|progress|logger_connector)/|_tensor_str|{LOGS}"),
    "tokenising": re.compile(r"^(?!tokenize\.py).*tokeni[sz]|^(tiktoken|sentencepiece)/"),
    "loader": PHASES["data"],
}
# Native functions leave no frame, so these match the text of the user's line.
CALLS: dict[Task, re.Pattern[str]] = {
    "garbage collection": re.compile(r"\bgc\.collect\("),
    "logging": re.compile(r"\bprint\(|\.(write|writerow|flush|fsync)\(|\bjson\.dump"),
    "tokenising": re.compile(r"(?i)tok\w*\.encode|\.encode_(batch|ordinary)"),
}


def _label(frame: Frame) -> str:
    return f"{frame.file if frame.library else ''}:{frame.function}"


def is_sign(frame: Frame) -> bool:
    """Whether it bears on a stack's phase or task."""
    return any(sign.search(_label(frame)) for sign in (*PHASES.values(), *TASKS.values()))


def _phase(labels: Sequence[str]) -> StepPhase:
    """The innermost sign decides, but a module that the loader or the backward pass calls is part of those."""
    phase: StepPhase = "other"
    for label in labels:
        phase = next((name for name, sign in PHASES.items() if sign.search(label)), phase)
        if phase in ("data", "backward"):
            break
    return phase


def _task(stack: Sequence[Frame], labels: Sequence[str], phase: StepPhase) -> Task | None:
    if stack and stack[-1] == COLLECTOR:
        return "garbage collection"
    # A progress bar that wraps the loader stands above it, and isn't what takes the time.
    first = max((at for at, label in enumerate(labels) if LOADING.search(label)), default=0)
    # torch asks its own loggers for their level in every backward pass.
    signs = [b for a, b in pairwise(["", *labels[first:]]) if not (b.startswith("logging/") and ASKS_LEVEL.match(a))]
    found = (task for task, sign in TASKS.items() if any(map(sign.search, signs)))
    # In print(model(x)), the model's time isn't the print's.
    text = next((frame.text for frame in reversed(stack) if not frame.library), "")
    text = text if phase == "other" or (stack and not stack[-1].library) else ""
    task = next(found, None) or next((task for task, sign in CALLS.items() if sign.search(text)), None)
    return "loader" if phase == "data" and task != "tokenising" else task


def site_of(stack: Sequence[Frame]) -> Site:
    """`stack` runs from the outermost frame to the innermost."""
    labels = [_label(frame) for frame in stack]
    own = [at for at, frame in enumerate(stack) if not frame.library]
    below = [frame.library for frame in stack[own[-1] + 1 if own else 0 :]]
    library = next((name for name in reversed(below) if name not in stdlib_module_names), None)
    phase = _phase(labels)
    task = _task(stack, labels, phase) or ("dispatch" if library == "torch" else "library" if library else "python")
    return Site(tuple(stack[at] for at in own), "data" if task == "tokenising" else phase, task, library)
