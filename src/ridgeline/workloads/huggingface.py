"""A Hugging Face model, by name or folder."""

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from ridgeline import hub, units
from ridgeline.errors import InputError, first_line, is_out_of_memory, warn
from ridgeline.progress import stage
from ridgeline.timing import Step
from ridgeline.workloads import configs, memory, steps, weightless
from ridgeline.workloads.inputs import SCRIPT_INSTEAD, InputMaker
from ridgeline.workloads.options import Options, Workload
from ridgeline.workloads.transformers_version import ADVICE, INSTALLED, IS_OLD


def build(source: str, options: Options) -> Workload:
    name = hub.name_of(source)
    mode, device, dtype = options.mode or "forward", options.device or "cpu", steps.torch_dtype(options.dtype)
    torch.manual_seed(0)

    # Everything that can be refused is checked on a weightless model, before the download.
    stage(f"Reading the config of {name}")
    config = read_config(source, options)
    skeleton, fake = weightless_model(config, options) if options.weightless else (_skeleton(config, options), None)
    if mode == "decode" and not skeleton.can_generate():
        raise InputError(f"{type(skeleton).__name__} doesn't generate tokens. Use --mode forward or train.")
    maker = InputMaker(skeleton, source, options.batch or 1, options.seq, spare_positions=int(mode == "decode"))
    if not fake:
        memory.check_weights_fit(name, sum(p.numel() for p in skeleton.parameters()), dtype, mode, device)
    with weightless.SmallTensorsReal(fake) if fake else nullcontext():
        inputs = {key: t.to(device, dtype if t.is_floating_point() else None) for key, t in maker.make().items()}

    model, notes = (skeleton, []) if fake else load(source, skeleton, dtype, device, options)
    settings: dict[str, str | int] = {"mode": mode, "batch": maker.batch}
    settings |= {"seq": maker.seq} if maker.seq else {}
    settings["dtype"] = options.dtype or "fp32"
    if fake:
        with on_made_up_inputs(name), weightless.explaining(name, ADVICE), weightless.SmallTensorsReal(fake):
            step = _step(model, model, inputs, mode)

        def guarded() -> object:
            with on_made_up_inputs(name), weightless.explaining(name, ADVICE):
                return step()

        return Workload(name, weightless.running(guarded, fake), settings, notes, model)
    with on_made_up_inputs(name), memory.guarded(limit=device == "cpu"):
        step = _step(model, steps.compiled(model, options.compile), inputs, mode)
        stage("Compiling" if options.compile else "Running it once")
        step()
    return Workload(name, step, settings, notes)


def _step(model: Any, run: Any, inputs: dict[str, torch.Tensor], mode: str) -> Step:
    if mode == "decode":
        return _decoding(model, run, inputs)
    accepts = inspect.signature(model.forward).parameters
    extra: dict[str, object] = {"use_cache": False} if "use_cache" in accepts else {}
    # Given neither a cache nor a mask, transformers 4 expects packed sequences, and its attention isn't causal.
    if INSTALLED < (5,) and extra and "attention_mask" in accepts and list(inputs) == ["input_ids"]:
        extra |= {"attention_mask": torch.ones_like(inputs["input_ids"])} if model.can_generate() else {}
    make = steps.training if mode == "train" else steps.inference
    return make(model, lambda: run(**inputs, **extra))


@contextmanager
def on_made_up_inputs(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        way_out = "Try --dtype fp32." if "not implemented for" in str(error) else SCRIPT_INSTEAD
        raise InputError(f"{name} failed on the inputs made up for it{ADVICE}: {first_line(error)} {way_out}") from None


def read_config(source: str, options: Options) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with configs.readable(source) as readable:
        config = _auto_config(source, readable, options)
    configs.check(config.to_dict(), source)
    if INSTALLED < (5,) and str(config.transformers_version).startswith("5."):
        warn(f"The config of {hub.name_of(source)} was saved by transformers 5, and may be misread{ADVICE}.")
    return config


def _auto_config(source: str, readable: str, options: Options) -> Any:
    if is_remote := not os.path.exists(source):  # noqa: PTH110  # never raises
        hub.require(source, hub.CONFIG)
    try:
        return transformers.AutoConfig.from_pretrained(readable, trust_remote_code=options.trust_remote_code)
    except Exception as error:  # it raises many kinds, and they vary between its versions
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{source} runs its own Python code. Read that code, then pass --trust-remote-code."
            ) from None
        if is_remote and options.trust_remote_code and isinstance(error.__cause__, OSError):
            raise hub.failure(f"Can't get the code of {source!r:.200}", error) from None
        raise InputError(f"Can't use the config of {source}{ADVICE}: {first_line(error)}") from None


def _instantiate(config: Any, options: Options, dtype: torch.dtype = torch.float32) -> Any:
    """The architecture that the checkpoint was saved as, head included, with random weights."""
    if options.trust_remote_code and (remote := getattr(config, "auto_map", None)):
        auto = max((name for name in remote if name.startswith("AutoModel")), key=len, default="AutoModel")
        return getattr(transformers, auto).from_config(config, dtype=dtype, trust_remote_code=True)
    for architecture in config.architectures or ():
        if (kind := getattr(transformers, architecture, None)) is not None:
            return kind._from_config(config, dtype=dtype)
    decoders = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    # A vision-language model's head may be under its authors' own name, or a bare config may name none.
    named_head = any(name.endswith("ForConditionalGeneration") for name in config.architectures or ())
    has_head = named_head or (options.weightless and not config.architectures and type(config) not in decoders)
    if has_head and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText.from_config(config, dtype=dtype, trust_remote_code=False)
    # A bare config names no head. One that can only be a decoder is forecast with its own.
    only_decodes = options.weightless and type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
    generates = type(config) in decoders and (options.mode == "decode" or only_decodes)
    fallback: Any = transformers.AutoModelForCausalLM if generates else transformers.AutoModel
    return fallback.from_config(config, dtype=dtype, trust_remote_code=False)


def weightless_model(config: Any, options: Options) -> tuple[Any, Any]:
    """On fake tensors, and the mode that made them."""
    # Engines' configs give key-value heads under the usual name, which Falcon's class would pass over.
    if hasattr(config, "num_kv_heads") and (kv_heads := vars(config).get("num_key_value_heads")):
        config.num_kv_heads = kv_heads
    model = _skeleton(config, options, steps.torch_dtype(options.dtype))
    with weightless.building() as fake:
        weightless.replace_meta(model)
    return model, fake


def _skeleton(config: Any, options: Options, dtype: torch.dtype = torch.float32) -> Any:
    import_module("transformers.modeling_utils")  # torch 2.6 can't import what this needs on the meta device
    try:
        with torch.device("meta"):
            model = _instantiate(config, options, dtype)
        if IS_OLD:  # 5.0 leaves them apart on that device
            model.tie_weights()
        return model
    except Exception as error:
        raise InputError(
            f"Can't build a {config.model_type} model from its config{ADVICE}: {first_line(error)}"
        ) from None


def load(source: str, skeleton: Any, dtype: torch.dtype, device: str, options: Options) -> tuple[Any, list[str]]:
    stage(f"Loading {hub.name_of(source)}")
    files = [] if os.path.isfile(source) else hub.weight_files(source)  # noqa: PTH113
    try:
        if not files:
            note = "There are no safetensors weights (pickles are never loaded), so the weights are random."
            return _instantiate(skeleton.config, options, dtype).to(device), [note]
        model, report = type(skeleton).from_pretrained(
            files[0].parent, config=skeleton.config, dtype=dtype, use_safetensors=True, output_loading_info=True
        )
        lacking = units.listing(sorted(report["missing_keys"]), most=3) if report["missing_keys"] else None
        return model.to(device), [f"Weights that its files lack are random: {lacking}."] if lacking else []
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"Can't load the weights of {source}: {first_line(error)}") from None


def _decoding(model: Any, run: Any, inputs: dict[str, torch.Tensor]) -> Step:
    """One new token after the prompt, with the cache put back before each call so that all are alike."""
    with torch.no_grad():
        prefill = model.eval()(**inputs, use_cache=True)
    key, cache = next(((k, v) for k, v in prefill.items() if isinstance(v, transformers.Cache)), (None, None))
    if key is None or cache is None:
        raise InputError(f"{type(model).__name__} keeps no cache to decode from{ADVICE}. Use --mode forward.")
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
