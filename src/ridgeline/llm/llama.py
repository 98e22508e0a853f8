"""llama.cpp across quantisations and thread counts."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from ridgeline import store, sysinfo, units
from ridgeline.errors import InputError, warn
from ridgeline.forecast.decoder import Decoder, Deployment, Unaccounted
from ridgeline.forecast.serving import Engine
from ridgeline.hardware import local
from ridgeline.llm import gguf, gguf_decoder, gguf_files, runners, scoring
from ridgeline.llm.request import Request
from ridgeline.progress import stage
from ridgeline.records import Hardware
from ridgeline.records.llm import LlmReport, Trial


def usual_threads() -> list[int]:
    cores = sysinfo.usable_cores()
    return sorted({cores, *(2**power for power in range(cores.bit_length()))})


def ideal_engine(model: Decoder, hardware: Hardware) -> Engine:
    """llama.cpp's usual cache is fp16. A GPU widens the types that it has no arithmetic for."""
    if hardware.kind == "cpu":
        return Engine(model, Deployment("fp32", kv="fp16"), hardware)
    peaks = hardware.peak_flops
    linears = [each if peaks.get(each.dtype or "") else each._replace(dtype=None) for each in model.linears]
    how = Deployment("fp16" if peaks.get("fp16") else "fp32", kv="fp16")
    return Engine(model._replace(linears=linears), how, hardware)


def _trials(
    file: gguf.Gguf, variant: str, request: Request, runner: runners.Program | runners.Package, notes: list[str]
) -> Iterator[Trial]:
    model = None
    try:
        model = gguf_decoder.describe(file)
    except Unaccounted as missing:
        notes.append(f"There is no bound or forecast for {variant}, because {missing}.")
    for threads in request.threads:
        engine = model and ideal_engine(model, local.measure(request.device, threads))
        stage(f"Running {variant} on {units.plural(threads, 'thread')}")
        prefill, decode = runner.time(file.path, request, threads)
        whole = engine.timed(1, request.prompt, request.prompt) if engine else []
        step = engine.timed(1, 1, (request.tokens + 1) // 2) if engine else []  # the cache starts empty
        yield Trial(
            variant=variant,
            threads=threads if request.device == "cpu" else None,
            batch=1,
            weight_bytes=file.nbytes,
            bytes_per_token=scoring.bytes_of(step),
            prefill=scoring.pace(prefill, 1, request.prompt, whole),
            decode=scoring.pace(decode, request.tokens, 1, step),
        )


def measure(request: Request) -> LlmReport:
    if request.batches not in ([], [1]) or request.dtype or request.text:
        raise InputError("--batch, --dtype and --text are for transformers. llama.cpp takes --quant and --threads.")
    if gguf_files.is_repository(request.model):
        runners.find()  # before the download
    found = gguf_files.find(request.model, request.quants)
    for file in found.files or [found.source]:
        gguf_decoder.checked_head(file)
        if (positions := file.size("context_length")) and max(request.prompt, request.tokens) > positions:
            raise InputError(f"{file.path.name} has {positions:,} positions. Lower --prompt and --tokens to fit.")
    runner = runners.find()
    request = request._replace(threads=(request.threads or usual_threads())[0 if request.device == "cpu" else -1 :])
    notes = [caveat] if request.device == "cpu" and (caveat := runners.vector_caveat(runner.features())) else []
    for note in notes:
        warn(note)

    trials: list[Trial] = []
    for file in found.files:
        is_unique = sum(other.mix == file.mix for other in found.files) == 1
        trials += _trials(file, file.mix if is_unique else file.path.stem, request, runner, notes)
    for mix in found.to_make:
        with tempfile.TemporaryDirectory(dir=store.cache_dir("gguf")) as folder:
            stage(f"Quantising to {mix}")
            runner.quantise(found.source.path, made := Path(folder, f"{mix}.gguf"), mix)
            trials += _trials(gguf.read(made), mix, request, runner, notes)
    return LlmReport(
        name=found.name,
        engine=runner.name,
        prompt=request.prompt,
        tokens=request.tokens,
        trials=trials,
        knees=scoring.knees(trials),
        notes=notes,
        hardware=local.measure(request.device, request.threads[-1]),
    )
