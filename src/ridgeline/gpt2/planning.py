"""Settles what a run will train, and on what. All that can be refused is refused here, before any weights load."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ridgeline import hub, store, units
from ridgeline.errors import InputError, warn
from ridgeline.gpt2 import checkpoints, config, data, devices, finding, options, tokenizer
from ridgeline.gpt2.checkpoints import State
from ridgeline.gpt2.config import Config
from ridgeline.gpt2.ranks import Ranks
from ridgeline.gpt2.tokenizer import Tokenizer
from ridgeline.gpt2.trainer import bytes_needed
from ridgeline.progress import stage
from ridgeline.records.training import History, Settings

DEFAULT_SEQ, DEFAULT_SIZE = 64, "tiny"
FINE_TUNING_RATE = 1e-4
RATE_TIMES_CHANNELS = 0.4  # from scratch, a wider model needs a lower rate: this gives GPT-2 124M about its usual 6e-4
MAX_RATE = 2e-3  # above it, the tiny model's loss spikes


class Plan(NamedTuple):
    state: State  # with every setting filled in, and paths that work from here
    seq: int
    config: Config
    tokenizer: Tokenizer | None
    data: data.Data
    prompt: list[int]
    files: dict[str, bytes]  # what a checkpoint holds beside its tensors and its state
    source: str | None  # of the weights; None from scratch
    checkpoint: Path | None  # that is being resumed
    notes: list[str]
    device: str


def _last_checkpoint(given: Mapping[str, Any], folder: Path | None, resume: bool) -> Path | None:
    if folder is None:
        if resume:
            raise InputError("--resume needs the run's folder: add -o FOLDER.")
        return None
    if os.path.isfile(folder / checkpoints.STATE):  # noqa: PTH113  # Path's raises if the folder is unreadable
        raise InputError(f"{folder} is a checkpoint. -o takes the run's folder, which holds them.")
    if whole := checkpoints.listed(folder):
        if not resume:
            raise InputError(f"{folder} already holds a run. Add --resume to go on with it, or choose another folder.")
        return whole[-1]
    if resume and not given:
        raise InputError(f"{folder} has no checkpoint to resume. Repeat the first command to start again.")
    if resume:
        warn(f"{folder} has no checkpoint yet, so the run starts from its first step.")
    return None


def _newest(source: str | None) -> str | None:
    """A run's folder stands for its last checkpoint."""
    whole = checkpoints.listed(Path(source)) if source and hub.is_folder(source) else []
    return str(whole[-1]) if whole else source


def _tokenizer(chosen: str | None, source: str | None, *, has_text: bool, has_tokens: bool) -> Tokenizer | None:
    if chosen:
        if not (found := tokenizer.load(chosen)):
            raise hub.not_found(chosen, tokenizer.DEFINITION)
        return found
    found = tokenizer.load(source) if source else None if has_tokens else tokenizer.load(tokenizer.BYTES)
    if has_text and not found:
        cause = f"{source} has no tokenizer" if source else "The token files don't say which tokenizer made them"
        raise InputError(f"{cause}, and the text needs one. Add --tokenizer with a name, a folder or bytes.")
    return found


def _read_config(source: str) -> dict[str, Any]:
    stage(f"Reading {hub.name_of(source)}")
    return hub.read_json(hub.require(source, hub.CONFIG))


def _check_fit(name: str, shape: Config, batch: int, seq: int, ranks: Ranks, device: str) -> None:
    if seq > shape.n_positions:
        raise InputError(
            f"A sequence of {seq} is longer than the {shape.n_positions} positions that {name} has. "
            f"Use --seq {shape.n_positions} or less."
        )
    needed = ranks.here * bytes_needed(shape, batch, seq)
    free = ranks.here * devices.free_bytes(device, ranks.here)
    if needed > free:
        raise InputError(
            f"Training {name} at batch {batch} and seq {seq} needs {units.size(needed)} of memory, and "
            f"{units.size(free)} is free. Use a smaller model, or a smaller --batch with --accumulate."
        )


def plan(given: Mapping[str, Any], folder: Path | None, resume: bool, ranks: Ranks, device: str = "cpu") -> Plan:
    """`given` has the options that were typed."""
    checkpoint = _last_checkpoint(given, folder, resume)
    saved = checkpoint and checkpoints.read_state(checkpoint)
    settings = options.checked(
        options.resumed(saved.settings, given, folder) if saved and folder else Settings(**given)
    )
    train, val = finding.find(settings.data, settings.val_data, skip=folder)

    source = str(checkpoint) if checkpoint else _newest(settings.model)
    name = saved.name if saved else hub.name_of(settings.model) if settings.model else "A new GPT-2"
    with checkpoints.with_way_back(checkpoint) if checkpoint else nullcontext():
        document = _read_config(source) if source else None
        positions = config.parse(document, name).n_positions if document is not None else DEFAULT_SEQ
        chosen = None if saved else _newest(settings.tokenizer)
        words = _tokenizer(chosen, source, has_text=bool(train.texts or val.texts), has_tokens=bool(train.tokens))
    seq = settings.seq or min(DEFAULT_SEQ, positions)
    if document is None:
        vocabulary, end_of_text = (words.size, words.end_of_text) if words else (config.GPT2_VOCABULARY, None)
        document = config.from_scratch(settings.size or DEFAULT_SIZE, vocabulary, seq, end_of_text)
        name = f"GPT-2 {(settings.size or DEFAULT_SIZE).strip()} from scratch"
    shape = config.parse(document, name)
    _check_fit(name, shape, settings.batch, seq, ranks, device)

    step_sequences = settings.batch * settings.accumulate * ranks.size
    tokens = data.load(train, val, words, shape.vocab_size, seq, step_sequences)
    digest = store.digest(tokens.digest, len(tokens.train))
    if saved and saved.data_digest != digest:
        raise InputError(
            f"The data isn't what the run in {folder} was trained on, so its position in it means nothing. "
            f"Give the first --data and --val-data, or start a new run with --model {folder} and another -o."
        )
    if saved and settings.steps < (done := len(saved.history.losses)):
        raise InputError(f"The run in {folder} has already done {done:,} steps. Raise --steps to go on.")

    rate = FINE_TUNING_RATE if settings.model else min(MAX_RATE, float(f"{RATE_TIMES_CHANNELS / shape.n_embd:.1g}"))
    defaults = {"seq": seq, "lr": rate, "warmup": settings.steps // 10}
    settings = msgspec.structs.replace(settings, **{k: v for k, v in defaults.items() if getattr(settings, k) is None})
    position, history = (saved.position, saved.history) if saved else (0, History())
    state = State(name=name, settings=settings, position=position, data_digest=digest, history=history)
    document = {key: value for key, value in document.items() if key not in ("_name_or_path", "torch_dtype")}
    document |= {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "dtype": "float32"}
    files = {hub.CONFIG: store.to_json(document)} | (words.files if words else {})
    notes = _notes(settings, tokens, words)
    prompt = _prompt(settings.prompt, words, tokens)
    return Plan(state, seq, shape, words, tokens, prompt, files, source, checkpoint, notes, device)


def _prompt(text: str, words: Tokenizer | None, tokens: data.Data) -> list[int]:
    """Without one, samples start with the data's first token."""
    typed = words.encode([text])[0] if words else []
    if max(typed, default=0) >= tokens.vocabulary:
        raise InputError(f"--prompt has the token {max(typed)}, beyond the model's vocabulary of {tokens.vocabulary}.")
    return typed or tokens.checked(tokens.train.batch([0]))[0, :1].tolist()


def _notes(settings: Settings, tokens: data.Data, words: Tokenizer | None) -> list[str]:
    notes = []
    if not tokens.val and settings.val_tokens:
        notes.append(
            "There is no validation loss: only text of ten sequences or more is split. Add --val-data for one."
        )
    if not words and settings.sample_tokens:
        notes.append("No text is sampled, since there is no tokenizer. Add --tokenizer for that.")
    if (settings.warmup or 0) > settings.steps:
        notes.append("The warm-up is longer than the run, so the rate never reaches --lr.")
    return notes
