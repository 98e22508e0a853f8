"""llama.cpp across quantisations and thread counts."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from ridgeline import store, sysinfo, units
from ridgeline.errors import InputError, warn
from ridgeline.forecast.decoder import Deployment
from ridgeline.llm import gguf, gguf_decoder, gguf_files, runners, scoring
from ridgeline.llm.plan import Plan
from ridgeline.progress import stage
from ridgeline.records.llm import LlmReport, Trial

HOW = Deployment("fp32", kv="fp16")  # llama.cpp's activations and its usual cache


def usual_threads() -> list[int]:
    cores = sysinfo.usable_cores()
    return sorted({cores, *(2**power for power in range(cores.bit_length()))})


def _trials(file: gguf.Gguf, variant: str, plan: Plan, runner: runners.Program | runners.Package) -> Iterator[Trial]:
    model = gguf_decoder.describe(file)
    for threads in plan.threads:
        engine = scoring.ideal_engine(model, HOW, scoring.hardware_here(plan.device, threads))
        stage(f"Running {variant} on {units.plural(threads, 'thread')}")
        prefill, decode = runner.time(file.path, plan, threads)
        step = engine.timed(1, 1, (plan.tokens + 1) // 2)  # the cache starts empty
        yield Trial(
            variant=variant,
            threads=threads if plan.device == "cpu" else None,
            batch=1,
            weight_bytes=sum(weight.nbytes for weight in file.weights),
            bytes_per_token=scoring.bytes_of(step),
            prefill=scoring.pace(prefill, 1, plan.prompt, engine.timed(1, plan.prompt, plan.prompt)),
            decode=scoring.pace(decode, plan.tokens, 1, step),
        )


def measure(plan: Plan) -> LlmReport:
    if plan.batches not in ([], [1]) or plan.dtype or plan.text:
        raise InputError("--batch, --dtype and --text are for transformers. llama.cpp takes --quant and --threads.")
    if not Path(plan.model).expanduser().exists() and not plan.model.lower().endswith(".gguf"):
        runners.find()  # before the download
    files, to_make = gguf_files.find(plan.model, plan.quants)
    chosen = [
        file
        for file in files
        if not plan.quants or file.mix in plan.quants or not Path(plan.model).expanduser().exists()
    ]
    for file in files:
        if (positions := gguf_decoder.describe(file).positions) and max(plan.prompt, plan.tokens) > positions:
            raise InputError(f"{file.path.name} has {positions:,} positions. Lower --prompt and --tokens to fit.")
    runner = runners.find()
    plan = plan._replace(threads=(plan.threads or usual_threads())[0 if plan.device == "cpu" else -1 :])
    notes = [caveat] if plan.device == "cpu" and (caveat := runners.vector_caveat(runner.features())) else []
    for note in notes:
        warn(note)

    trials: list[Trial] = []
    for file in chosen:
        is_unique = sum(other.mix == file.mix for other in chosen) == 1
        trials += _trials(file, file.mix if is_unique else file.path.stem, plan, runner)
    for mix in to_make:
        with tempfile.TemporaryDirectory(dir=store.cache_dir("gguf")) as folder:
            stage(f"Quantising to {mix}")
            runner.quantise(files[0].path, made := Path(folder, f"{mix}.gguf"), mix)
            trials += _trials(gguf.read(made), mix, plan, runner)
    name = Path(plan.model).expanduser()
    return LlmReport(
        name=name.resolve().name if name.exists() else plan.model,
        engine=runner.name,
        prompt=plan.prompt,
        tokens=plan.tokens,
        trials=trials,
        knees=scoring.knees(trials),
        notes=notes,
        hardware=scoring.hardware_here(plan.device, plan.threads[-1]),
    )
