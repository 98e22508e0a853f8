"""A Hugging Face model, by name or folder."""

import inspect
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers.utils import cached_file

from ridgeline.errors import InputError, first_line
from ridgeline.progress import stage
from ridgeline.timing import Step
from ridgeline.workloads import memory, steps
from ridgeline.workloads.inputs import SCRIPT_INSTEAD, InputMaker
from ridgeline.workloads.options import Options, Workload

WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json")


def build(source: str, options: Options) -> Workload:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = Path(source).resolve().name if Path(source).is_dir() else source
    mode, device, dtype = options.mode or "forward", options.device or "cpu", steps.torch_dtype(options.dtype)
    torch.manual_seed(0)

    # Everything that can be refused is checked on a weightless model, before the download.
    stage(f"Reading the config of {name}")
    config = _config(source, options)
    skeleton = _skeleton(config, options)
    if mode == "decode" and not skeleton.can_generate():
        raise InputError(f"{type(skeleton).__name__} doesn't generate tokens. Use --mode forward or train.")
    memory.check_weights_fit(name, sum(p.numel() for p in skeleton.parameters()), dtype, mode, device)
    maker = InputMaker(skeleton, source, options.batch or 1, options.seq, spare_positions=int(mode == "decode"))
    inputs = {key: t.to(device, dtype if t.is_floating_point() else None) for key, t in maker.make().items()}

    stage(f"Loading {name}")
    model, notes = _load(source, skeleton, dtype, options)
    model.to(device)
    run = steps.compiled(model, options.compile)
    settings: dict[str, str | int] = {"mode": mode, "batch": maker.batch}
    settings |= {"seq": maker.seq} if maker.seq else {}
    settings["dtype"] = options.dtype or "fp32"
    try:
        with memory.guarded(limit=device == "cpu"):
            if mode == "decode":
                step = _decoding(model, run, inputs)
            else:
                extra = {"use_cache": False} if "use_cache" in inspect.signature(model.forward).parameters else {}
                make = steps.training if mode == "train" else steps.inference
                step = make(model, lambda: run(**inputs, **extra))
            stage("Compiling" if options.compile else "Running it once")
            step()
    except InputError:
        raise
    except Exception as error:
        way_out = "Try --dtype fp32." if "not implemented for" in str(error) else SCRIPT_INSTEAD
        raise InputError(f"{name} failed on the inputs made up for it: {first_line(error)} {way_out}") from None
    return Workload(name, step, settings, notes)


def _config(source: str, options: Options) -> Any:
    if Path(source).is_dir() and not (Path(source) / "config.json").is_file():
        raise InputError(f"{source} has no config.json, so it isn't a Hugging Face model folder.")
    try:
        return transformers.AutoConfig.from_pretrained(source, trust_remote_code=options.trust_remote_code)
    except Exception as error:  # the hub client raises many kinds, and they vary between its versions
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{source} runs its own Python code. Read that code, then pass --trust-remote-code."
            ) from None
        if Path(source).is_dir() or not isinstance(error, OSError):
            raise InputError(f"Can't use the config of {source}: {first_line(error)}") from None
        raise InputError(
            f"Can't get a model named {source!r} from Hugging Face, and there is no such folder. Check the "
            "spelling (as in openai-community/gpt2) and the network; a gated model needs `hf auth login`."
        ) from None


def _instantiate(config: Any, options: Options, dtype: torch.dtype = torch.float32) -> Any:
    """The architecture that the checkpoint was saved as, head included, with random weights."""
    if options.trust_remote_code and (remote := getattr(config, "auto_map", None)):
        auto = max((name for name in remote if name.startswith("AutoModel")), key=len, default="AutoModel")
        return getattr(transformers, auto).from_config(config, dtype=dtype, trust_remote_code=True)
    for architecture in config.architectures or ():
        if (kind := getattr(transformers, architecture, None)) is not None:
            return kind._from_config(config, dtype=dtype)
    generates = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and options.mode == "decode"
    fallback: Any = transformers.AutoModelForCausalLM if generates else transformers.AutoModel
    return fallback.from_config(config, dtype=dtype, trust_remote_code=False)


def _skeleton(config: Any, options: Options) -> Any:
    try:
        with torch.device("meta"):
            return _instantiate(config, options)
    except Exception as error:
        raise InputError(f"Can't build a {config.model_type} model from its config: {first_line(error)}") from None


def _load(source: str, skeleton: Any, dtype: torch.dtype, options: Options) -> tuple[Any, list[str]]:
    try:
        if not any(cached_file(source, file, _raise_exceptions_for_missing_entries=False) for file in WEIGHT_FILES):
            note = "There are no safetensors weights (pickles are never loaded), so the weights are random."
            return _instantiate(skeleton.config, options, dtype), [note]
        return type(skeleton).from_pretrained(source, config=skeleton.config, dtype=dtype, use_safetensors=True), []
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        if memory.is_out_of_memory(error):
            raise
        raise InputError(f"Can't load the weights of {source}: {first_line(error)}") from None


def _decoding(model: Any, run: Any, inputs: dict[str, torch.Tensor]) -> Step:
    """One new token after the prompt, with the cache put back before each call so that all are alike."""
    with torch.no_grad():
        prefill = model.eval()(**inputs, use_cache=True)
    key, cache = next(((k, v) for k, v in prefill.items() if isinstance(v, transformers.Cache)), (None, None))
    if key is None or cache is None:
        raise InputError(f"{type(model).__name__} keeps no cache to decode from. Use --mode forward.")
    if "decoder_input_ids" in inputs:
        encoded = transformers.modeling_outputs.BaseModelOutput(prefill["encoder_last_hidden_state"])
        arguments = {"decoder_input_ids": inputs["decoder_input_ids"][:, -1:], "encoder_outputs": encoded}
    else:
        arguments = {"input_ids": inputs["input_ids"][:, -1:]}
    arguments |= {key: cache, "use_cache": True}
    # A growing cache replaces its tensors and never writes into them, so shallow copies are enough.
    saved = [(layer, dict(vars(layer))) for layer in getattr(cache, "self_attention_cache", cache).layers]

    def call() -> object:
        for layer, state in saved:
            vars(layer).update(state)
        return run(**arguments)

    return steps.inference(model, call)
