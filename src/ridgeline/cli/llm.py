"""`ridgeline llm`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli import session, shared
from ridgeline.cli.shared import option
from ridgeline.errors import InputError
from ridgeline.progress import stage

LLAMA, TRANSFORMERS = "llama.cpp", "transformers"
MAX_TOKENS = 2**20


def command(
    model: Annotated[str, typer.Argument(help="A GGUF file, folder or repository, or a Hugging Face name or folder.")],
    engine: Annotated[str | None, typer.Option(help="llama.cpp or transformers.", show_default="by the model")] = None,
    prompt: Annotated[int, option("N", "Tokens to prefill.", min=1, max=MAX_TOKENS)] = 64,
    tokens: Annotated[int, option("N", "Tokens to decode.", min=1, max=MAX_TOKENS)] = 64,
    rounds: Annotated[int, option("N", "Times to repeat each.", min=1, max=1000)] = 3,
    device: shared.Device = None,
    threads: Annotated[
        str | None, option("N,...", "Counts for llama.cpp to try, or one for transformers.", "up to the cores")
    ] = None,
    quant: Annotated[
        str | None, option("NAMES", "Such as Q8_0,Q4_K_M: fetched, or made from the file.", panel=LLAMA)
    ] = None,
    batch: Annotated[str | None, option("N,...", "Sequences at once.", "1,2,4,8", TRANSFORMERS)] = None,
    dtype: Annotated[
        str | None, typer.Option(help="fp32, bf16 or fp16.", show_default="fp32", rich_help_panel=TRANSFORMERS)
    ] = None,
    text: Annotated[Path | None, option("FILE", "For perplexity.", "a built-in text", TRANSFORMERS)] = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    output: shared.ChartOutputs = None,
    json: shared.Json = False,
) -> None:
    from ridgeline.llm.request import Request
    from ridgeline.report.llm import LlmView
    from ridgeline.report.writing import Outputs
    from ridgeline.workloads.options import parse_dtype

    request = Request(
        model=model,
        prompt=prompt,
        tokens=tokens,
        rounds=rounds,
        device="cpu",
        threads=[shared.threads_here(count) for count in _numbers("--threads", threads)],
        batches=_numbers("--batch", batch),
        quants=list(dict.fromkeys((quant or "").upper().replace(",", " ").split())),
        dtype=None if dtype is None else parse_dtype(dtype),
        text=text and text.expanduser(),
        trust_remote_code=trust_remote_code,
    )
    outputs = Outputs(LlmView.formats, output, inputs=[model, text])
    with session.working():
        if device and device.strip().lower() != "cpu":
            from ridgeline.hardware.gpu import check_device

            request = request._replace(device=check_device(device))
        if _uses_llama(engine, model):
            from ridgeline.llm import llama

            result = llama.measure(request)
        else:
            stage("Importing torch")
            from ridgeline.llm import huggingface

            result = huggingface.measure(request)
    outputs.write(LlmView(result), json=json)


def _numbers(option: str, text: str | None) -> list[int]:
    words = re.split(r"[,;\s]+", text.strip()) if text is not None else []
    if not all(re.fullmatch(r"[1-9][0-9]{0,5}", word) for word in words):
        raise InputError(f"{option} takes numbers from 1 up, joined by commas as in 1,2,4, not {text!r:.40}.")
    return sorted(set(map(int, words)))


def _uses_llama(engine: str | None, model: str) -> bool:
    from ridgeline.llm import gguf_files

    if engine is None:
        return gguf_files.is_gguf(model)
    if (name := engine.strip().lower()) not in (LLAMA, "llama", TRANSFORMERS):
        raise InputError(f"Unknown engine {engine!r:.40}. Choose {LLAMA} or {TRANSFORMERS}.")
    return name != TRANSFORMERS
