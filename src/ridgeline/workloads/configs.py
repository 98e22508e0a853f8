"""Checks a model's config.json before transformers builds anything from it."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ridgeline import hub, store
from ridgeline.errors import InputError, first_line

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 32
# Each layer and label, and in some models each expert, is a Python object. Other sizes only have to multiply.
LIMITS = {
    re.compile(r"layers?$|depths?$|^(num|n)_blocks$"): 512,
    re.compile(r"experts(_per_tok)?$"): 2**14,
    re.compile(r"^num_labels$"): 2**20,
    re.compile(r"^(hidden|intermediate|vocab|image)_size$|_dim$|_heads?$|^n_embd$|^d_(model|ff)$"): 2**27,
}
POSITIVE = re.compile(r"(hidden|vocab)_size|num_(hidden_layers|attention_heads)|n_(embd|layer|head)|d_model")


def is_config(target: str) -> bool:
    """Under any name, and even if it is damaged."""
    path = Path(target).expanduser()
    if path.name == "config.json" or path.suffix.lower() != ".json":
        return path.name == "config.json"
    try:
        text = store.read_text_bytes(path, MAX_BYTES, legacy=True)
    except InputError:
        return False
    is_recording = b'"traceEvents"' in text or b'"rows"' in text or not text.lstrip().startswith(b"{")
    return not is_recording and any(key in text for key in (b"model_type", b"architectures", b"hidden_size"))


def check(config: dict[str, Any], source: str, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"The config of {source} is nested more than {MAX_DEPTH} deep, which no model's is.")
    for key, value in config.items():
        if isinstance(value, dict) and key not in ("label2id", "id2label"):
            check(value, source, depth + 1)
        most = next((most for pattern, most in LIMITS.items() if pattern.search(str(key))), None)
        for size in value if isinstance(value, list | tuple) else [value]:
            if most and isinstance(size, int | float) and size > most:
                raise InputError(f"{key:.60} in the config of {source} is over {most:,}, the limit. Correct it.")
        # A part of a composite model may be switched off with a 0.
        if not depth and POSITIVE.fullmatch(key) and isinstance(value, int) and value < 1:
            raise InputError(f"{key} in the config of {source} is {value}. It must be at least 1.")


@contextmanager
def readable(source: str) -> Iterator[str]:
    """What to give transformers, which reads only plain UTF-8. A local config is checked first."""
    path = Path(source) / "config.json" if Path(source).is_dir() else Path(source)
    if not path.is_file():
        if path != Path(source):
            raise InputError(f"{source} has no config.json, so it isn't a Hugging Face model folder.")
        yield source
        return
    text = store.read_text_bytes(path, MAX_BYTES, legacy=True)
    _parsed(text, source)
    if text == path.read_bytes():
        yield source
        return
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_bytes(text)
        yield folder


def read(source: str) -> dict[str, Any]:
    """From a file, a model's folder or Hugging Face, without transformers."""
    path = Path(source).expanduser()
    if path.suffix.lower() != ".json" and not os.path.isfile(path):  # noqa: PTH113  # never raises
        path = hub.require(str(path) if hub.is_folder(str(path)) else source, hub.CONFIG)
    return _parsed(store.read_text_bytes(path, MAX_BYTES, legacy=True), source)


def _parsed(text: bytes, source: str) -> dict[str, Any]:
    try:
        config = json.loads(text)  # not msgspec: some configs hold Infinity
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else first_line(error)
        raise InputError(f"Can't use the config of {source}: it isn't valid JSON ({cause}).") from None
    if not isinstance(config, dict) or not isinstance(config.get("model_type"), str):
        raise InputError(f'Can\'t use the config of {source}: it needs a "model_type", such as "llama".')
    check(config, source)
    return config
