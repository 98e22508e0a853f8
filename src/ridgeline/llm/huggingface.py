"""transformers across batch sizes: plain, accelerated, and with narrow weights."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from ridgeline import hub, sysinfo, timing
from ridgeline.capture.counting import calls_in
from ridgeline.errors import InputError, first_line, is_out_of_memory, warn
from ridgeline.forecast import describing, predicting
from ridgeline.forecast.decoder import Decoder, Deployment, Linear, Unaccounted
from ridgeline.forecast.serving import Engine
from ridgeline.forecast.step import Step
from ridgeline.gpt2 import finding, texts
from ridgeline.hardware import local
from ridgeline.hardware.library import synchronize, using_threads
from ridgeline.inference.model import accelerate
from ridgeline.llm import eight_bit, scoring
from ridgeline.llm.request import Request
from ridgeline.progress import stage
from ridgeline.records import Hardware, Samples
from ridgeline.records.llm import EightBit, LlmReport, Trial
from ridgeline.workloads import huggingface, memory, steps, targets
from ridgeline.workloads.options import Options
from ridgeline.workloads.transformers_version import ADVICE

BATCHES = [1, 2, 4, 8]
MAX_SCORED_TOKENS = 2048
PLAIN, ACCELERATED, INT8, INT4 = "plain", "accelerated", "int8", "int4"
STORED_BYTES = {INT8: 1.0, INT4: 9 / 16}
FAILURES = (RuntimeError, AttributeError, IndexError, TypeError, ValueError)


class Generation:
    """Greedy, in a loop of our own, so that the prompt and the tokens are timed apart."""

    def __init__(self, model: Any, prompt: torch.Tensor, device: str) -> None:
        self._model, self._prompt, self._device = model, prompt.to(device), device
        accepted = inspect.signature(type(model).forward).parameters
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        self._state: dict[str, Any] = {}

    @torch.no_grad()
    def _advance(self) -> None:
        output = self._model(**self._state, use_cache=True, **self._last_only)
        caches = {key: value for key, value in output.items() if isinstance(value, transformers.Cache)}
        if not caches:
            raise InputError(
                f"{type(self._model).__name__} keeps no cache to decode from{ADVICE}. Try ridgeline profile."
            )
        self._state = {"input_ids": output.logits[:, -1:].argmax(-1), **caches}

    def prefill(self) -> None:
        self._state = {"input_ids": self._prompt}
        self.decode(1)

    def decode(self, tokens: int) -> None:
        for _ in range(tokens):
            self._advance()
        synchronize(self._device)


def _forecast(step: timing.Step, hardware: Hardware) -> scoring.Interval:
    """Not through `ridgeline.predict`, whose watch on memory makes an accelerated layer fall back to torch."""
    found = predicting.forecast(Step.of_calls("", calls_in(step)), hardware, "eager")
    return found.low_s, found.time_s, found.high_s


def _as_twin(decoder: Decoder, variant: str, item_bytes: int) -> Decoder:
    """Its arithmetic is float32 or integers. Stacked experts are never narrowed, and the head never below 8 bits."""

    def stored(layer: Linear) -> Linear:
        if variant == ACCELERATED or layer.experts > 1:
            return layer._replace(stored_bytes=item_bytes, dtype="fp32")
        return layer._replace(stored_bytes=STORED_BYTES[INT8 if layer.head else variant], dtype="int8")

    return decoder._replace(linears=list(map(stored, decoder.linears)))


def _trials(
    models: dict[str, Any], decoder: Decoder | None, request: Request, batch: int, hardware: Hardware
) -> Iterator[Trial]:
    vocabulary = models[PLAIN].get_input_embeddings().weight.shape[0]
    prompt = torch.randint(vocabulary, (batch, request.prompt), generator=torch.Generator().manual_seed(0))
    runs = {name: Generation(model, prompt, request.device) for name, model in models.items()}
    prefills: dict[str, list[float]] = {name: [] for name in runs}

    def timed(name: str) -> float:
        prefills[name].append(timing.once(runs[name].prefill))
        return timing.once(partial(runs[name].decode, request.tokens))

    replayed = runs.keys() - {PLAIN} if request.device == "cpu" else set()
    forecasts: dict[str, tuple[Any, Any]] = {}
    for name, run in runs.items():
        run.prefill()  # a twin's first calls make its plans
        run.decode(2)
        # A replay has no Python between its ops, so it decodes as an engine does.
        decode = None if name in replayed else _forecast(partial(run.decode, 1), hardware)
        forecasts[name] = _forecast(run.prefill, hardware), decode
    decodes = timing.take_turns({name: partial(timed, name) for name in runs}, rounds=request.rounds)
    item = models[PLAIN].dtype.itemsize  # stacked experts are never narrowed
    if decoder:
        linears = [each._replace(stored_bytes=item) if each.experts > 1 else each for each in decoder.linears]
        decoder = decoder._replace(linears=linears)
    for name in runs:
        how = Deployment(request.dtype or "fp32", weights="int8" if name == INT8 else None)
        engine = decoder and Engine(_as_twin(decoder, name, item) if name in replayed else decoder, how, hardware)
        whole = engine.timed(batch, request.prompt, request.prompt) if engine else []
        step = engine.timed(batch, 1, request.prompt + (request.tokens + 1) // 2) if engine else []
        yield Trial(
            variant=name,
            threads=hardware.threads,
            batch=batch,
            weight_bytes=eight_bit.weight_bytes(models[name]),
            bytes_per_token=scoring.bytes_of(step),
            prefill=scoring.pace(Samples(prefills[name]), 1, batch * request.prompt, whole, forecasts[name][0]),
            decode=scoring.pace(decodes[name], request.tokens, batch, step, forecasts[name][1]),
        )


def _scored_text(request: Request) -> str:
    text = ""
    for piece in texts.pieces(request.text or finding.BUILT_IN):
        if len(text := text + piece) > 16 * MAX_SCORED_TOKENS:
            break
    if len(text.split()) < 2:
        raise InputError(f"{request.text} is empty, or too short to have a perplexity.")
    return text


def _scored_tokens(source: str, text: str, request: Request, vocabulary: int) -> tuple[list[int], str | None]:
    """Or none, and a note that says why."""
    tokens: list[int] = []
    try:
        if not Path(source).exists():  # transformers takes an outage for the lack of a tokenizer
            hub.find(source, *hub.TOKENIZERS)
    except hub.UnavailableError as error:
        return [], f"There is no perplexity. {error}"
    with suppress(Exception):  # it raises many kinds, and they vary between its versions
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=request.trust_remote_code)
        tokens = tokenizer(text).input_ids[: MAX_SCORED_TOKENS + 1]
    if len(set(tokens)) > 1 and max(tokens) < vocabulary:
        return tokens, None
    return [], "It has no tokenizer that fits, so there is no perplexity."


def _eight_bit(model: Any, narrow: Any, tokens: list[int], device: str) -> EightBit:
    stage("Measuring perplexity")
    window = min(eight_bit.WINDOW, describing.positions_of(model) or eight_bit.WINDOW)
    scored = torch.tensor(tokens, device=device)
    return EightBit(
        bytes_before=eight_bit.weight_bytes(model),
        bytes_after=eight_bit.weight_bytes(narrow),
        perplexity_before=eight_bit.perplexity(model, scored, window),
        perplexity_after=eight_bit.perplexity(narrow, scored, window),
        tokens=max(0, len(tokens) - 1),
    )


def _narrowed(model: Any, device: str) -> Any:
    """None if it can't run so, as when a model reads its layers' weights itself."""
    try:
        narrow = eight_bit.quantised(model)
        Generation(narrow, torch.zeros(1, 2, dtype=torch.long), device).prefill()
    except FAILURES as error:
        if is_out_of_memory(error):
            raise
        warn(f"It doesn't run with 8-bit weights: {first_line(error)}")
        return None
    return narrow


def _variants(model: Any, device: str, notes: list[str]) -> dict[str, Any]:
    Generation(model, torch.zeros(1, 2, dtype=torch.long), device).prefill()
    models = {PLAIN: model}
    if device == "cpu":
        models[ACCELERATED] = accelerate(model)
        narrow = {name: accelerate(model, weights=name) for name in (INT8, INT4)}
    else:
        notes.append("Nothing is accelerated, since that needs a CPU. int8 saves memory here, and no time.")
        narrow = {INT8: _narrowed(model, device)}
    models |= {
        name: each
        for name, each in narrow.items()
        if each and eight_bit.weight_bytes(each) < eight_bit.weight_bytes(model)
    }
    if INT8 not in models:
        notes.append("Its linear layers can't be replaced here, so there is no 8-bit variant.")
    return models


def measure(request: Request) -> LlmReport:
    if request.quants or len(request.threads) > 1:
        raise InputError("--quant and a list of --threads are for llama.cpp. transformers takes --batch and --dtype.")
    if request.model.lower().endswith(".gguf"):
        raise InputError(
            f"{request.model} is for llama.cpp. Leave out --engine, or give a Hugging Face name or folder."
        )
    if not (source := targets.model_source(request.model)):
        raise InputError(
            f"llm takes a GGUF file or a Hugging Face model. For a script, use ridgeline profile {request.model}"
        )
    options = Options(dtype=request.dtype, mode="decode", trust_remote_code=request.trust_remote_code)
    name, dtype = hub.name_of(source), steps.torch_dtype(request.dtype)
    stage(f"Reading the config of {name}")
    skeleton, _ = huggingface.weightless_model(huggingface.read_config(source, options), options)
    if not describing.is_decoder(skeleton):
        raise InputError(f"{name} is a {type(skeleton).__name__}, and llm takes only decoders. Try ridgeline profile.")
    if (positions := describing.positions_of(skeleton)) and request.prompt + request.tokens > positions:
        raise InputError(f"{name} has {positions:,} positions. Lower --prompt and --tokens to fit.")
    memory.check_weights_fit(name, skeleton.num_parameters(), dtype, "decode", request.device)
    decoder, unbounded = None, []
    try:
        decoder = describing.describe(skeleton)
    except Unaccounted as missing:
        unbounded.append(f"There is no bound, because {missing}.")
    text = _scored_text(request)
    threads = request.threads[0] if request.threads else sysinfo.usable_cores()
    hardware = local.measure(request.device, threads)
    predicting.check_dtype(request.dtype, hardware)

    with using_threads(threads), memory.guarded(limit=request.device == "cpu"):
        model, notes = huggingface.load(source, skeleton, dtype, request.device, options)
        tokens, why_none = _scored_tokens(source, text, request, skeleton.get_input_embeddings().weight.shape[0])
        trials: list[Trial] = []
        try:
            models = _variants(model.eval(), request.device, notes)
            for batch in request.batches or BATCHES:
                stage(f"Generating at batch {batch}")
                trials += _trials(models, decoder, request, batch, hardware)
            compared = _eight_bit(model, models[INT8], tokens, request.device) if INT8 in models else None
        except FAILURES as error:
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise InputError(f"{name} failed to generate: {first_line(error)}") from None
    if why_none:
        notes.append(why_none)
    elif compared and None in (compared.perplexity_before, compared.perplexity_after):
        notes.append("Its logits overflow, so there is no perplexity. Try --dtype fp32 or bf16.")
    trials.sort(key=lambda trial: list(models).index(trial.variant))
    return LlmReport(
        name=name,
        engine=f"transformers {transformers.__version__}, {request.dtype or 'fp32'}",
        prompt=request.prompt,
        tokens=request.tokens,
        trials=trials,
        eight_bit=compared,
        notes=[*unbounded, *notes],
        hardware=hardware,
    )
