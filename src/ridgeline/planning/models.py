"""The model that a plan is for. Its trace takes seconds and needs torch, so the result is cached."""

import os
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from ridgeline import hub, store
from ridgeline.errors import InputError
from ridgeline.forecast import checkpoints, matrices
from ridgeline.forecast.decoder import Decoder, Unaccounted
from ridgeline.forecast.matrices import Matrix
from ridgeline.progress import stage
from ridgeline.workloads import configs, targets

Source = str | os.PathLike[str]


class Traced(NamedTuple):
    decoder: Decoder
    matrices: list[Matrix]


_traced: dict[str, Traced] = {}


class Model(NamedTuple):
    name: str
    served_as: str  # on an engine's command line
    decoder: Decoder
    matrices: list[Matrix]
    dtype: str
    quantization: object

    @property
    def adapted(self) -> int:
        """The parameters of adapters on all its linear layers, for each of their rank."""
        return sum(each.stacked * (each.rows + each.columns) for each in self.matrices)


@cache
def _tracer() -> str:
    """All that a description depends on, beside its config."""
    files = [Path(matrices.__file__), *sorted(Path(matrices.__file__).with_name("describing").glob("*.py"))]
    versions = [metadata.version(name) for name in ("ridgeline", "transformers")]
    return store.digest(versions, Decoder._fields, [file.read_bytes() for file in files])


def _trace(source: str, name: str, trust_remote_code: bool) -> Traced:
    stage("Importing torch")
    from ridgeline.forecast import describing
    from ridgeline.workloads import huggingface
    from ridgeline.workloads.options import Options

    stage(f"Tracing {name}")
    options = Options(dtype="bf16", trust_remote_code=trust_remote_code, weightless=True)
    model, _ = huggingface.weightless_model(huggingface.read_config(source, options), options)
    if not describing.is_decoder(model):
        raise NoDecoder(f"{name} is a {type(model).__name__}, and no decoder of text such as a Llama.")
    try:
        return Traced(found := describing.describe(model), list(matrices.of(model, found)))
    except Unaccounted as missing:
        raise NoDecoder(f"There is no plan for {name}, because {missing}.") from None


class NoDecoder(InputError):
    """The model can be built, and has no description as a decoder."""


def _described(source: str, name: str, config: dict[str, Any], trust_remote_code: bool) -> Traced:
    if trust_remote_code:  # its code may change while its config doesn't
        return _trace(source, name, trust_remote_code)
    if (key := store.digest(config, _tracer())) not in _traced:
        path = store.cache_dir("decoders") / f"{key}.json"
        if not (found := store.read_cached(path, Traced)):
            store.write_cached(path, found := _trace(source, name, trust_remote_code))
        _traced[key] = found
    return _traced[key]


def load(model: Source, *, trust_remote_code: bool = False) -> Model:
    """From a Hugging Face name, a folder or a config's path."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model is a name, a folder or a config's path, not a {type(model).__name__}.")
    if not (source := targets.model_source(os.fspath(model))):
        raise InputError(f"{model} is a script. Give a model's name, its folder or its config.json.")
    config, name = configs.read(source), hub.name_of(source)
    tables = [each for each in (config, config.get("text_config")) if isinstance(each, dict)]
    saved = [str(table.get(key)) for table in tables for key in ("dtype", "torch_dtype")]
    found = _described(source, name, config, trust_remote_code)
    is_local = os.path.exists(source)  # noqa: PTH110  # never raises
    dtype = "fp16" if "float16" in saved else "bf16"
    return Model(name, "MODEL" if is_local else source, *found, dtype, checkpoints.quantization_of(config, source))
