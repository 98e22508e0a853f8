"""`ridgeline train`"""

import os
import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli import session, shared
from ridgeline.cli.shared import option
from ridgeline.progress import stage
from ridgeline.records.training import Settings
from ridgeline.report.terminal import say

DEFAULTS = Settings()
NOT_SETTINGS = ("output", "resume", "threads", "device", "json")
WHAT, STEPS, WATCHING, SAVING = "Model and data", "Steps", "Validation and samples", "Checkpoints"


def command(  # an option that is left out is None, so that a resumed run can tell what was typed
    model: Annotated[str | None, option("NAME|DIR", "A GPT-2 to start from.", "from scratch", WHAT)] = None,
    size: Annotated[
        str | None, option("SIZE", "From scratch: 124M, 355M, 774M, 1558M or LAYERSxHEADSxCHANNELS.", "tiny", WHAT)
    ] = None,
    tokenizer: Annotated[
        str | None, option("NAME|DIR", "Whose tokenizer to use.", "the model's, or bytes", WHAT)
    ] = None,
    data: Annotated[
        list[str] | None, option("PATH", "Text, llm.c's .bin, or a folder. Repeatable.", "a built-in text", WHAT)
    ] = None,
    val_data: Annotated[list[str] | None, option("PATH", "To validate on.", "the text's last tenth", WHAT)] = None,
    batch: Annotated[int | None, option("B", "Sequences at once, on each rank.", DEFAULTS.batch, STEPS)] = None,
    seq: Annotated[int | None, option("T", "Tokens in a sequence.", 64, STEPS)] = None,
    accumulate: Annotated[int | None, option("N", "Batches to a step.", DEFAULTS.accumulate, STEPS)] = None,
    steps: Annotated[int | None, option("N", "Updates in the whole run.", DEFAULTS.steps, STEPS)] = None,
    lr: Annotated[float | None, option("RATE", "The highest rate.", "1e-4, or by width from scratch", STEPS)] = None,
    warmup: Annotated[int | None, option("N", "Steps over which the rate rises.", "a tenth", STEPS)] = None,
    final_lr: Annotated[
        float | None, option("SHARE", "The last rate, as a share of --lr.", DEFAULTS.final_lr, STEPS)
    ] = None,
    weight_decay: Annotated[float | None, option("X", "AdamW's, on matrices.", DEFAULTS.weight_decay, STEPS)] = None,
    clip: Annotated[float | None, option("NORM", "The gradient's limit; 0 for none.", DEFAULTS.clip, STEPS)] = None,
    seed: Annotated[int | None, option("N", "For weights, order and samples.", DEFAULTS.seed, STEPS)] = None,
    val_every: Annotated[int | None, option("N", "Steps between validations.", DEFAULTS.val_every, WATCHING)] = None,
    val_tokens: Annotated[
        int | None, option("N", "Tokens to validate on; 0 for none.", DEFAULTS.val_tokens, WATCHING)
    ] = None,
    sample_every: Annotated[int | None, option("N", "Steps between samples.", "only at the end", WATCHING)] = None,
    sample_tokens: Annotated[
        int | None, option("N", "Tokens in a sample; 0 for none.", DEFAULTS.sample_tokens, WATCHING)
    ] = None,
    prompt: Annotated[str | None, option("TEXT", "How each sample starts.", "as the data does", WATCHING)] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="A folder for checkpoints and reports.", rich_help_panel=SAVING
        ),
    ] = None,
    save_every: Annotated[int | None, option("N", "Steps between checkpoints.", DEFAULTS.save_every, SAVING)] = None,
    keep: Annotated[int | None, option("N", "Checkpoints to keep.", DEFAULTS.keep, SAVING)] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the folder's last checkpoint.", rich_help_panel=SAVING)
    ] = False,
    threads: Annotated[int | None, option("N", "On each rank.", "its share of the cores", min=1)] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    json: shared.Json = False,
) -> None:
    given = {name: value for name, value in locals().items() if name not in NOT_SETTINGS and value not in (None, [])}
    folder = output and output.expanduser()
    from ridgeline.report import training as reports
    from ridgeline.report.writing import show

    with ExitStack() as stack:
        threads = threads and shared.threads_here(threads)
        with session.working():
            if folder and os.path.isdir(folder):  # noqa: PTH112  # never raises
                reports.check_folder(folder)
            stage("Importing torch")
            from ridgeline.cli.train_run import train

            result = train(given, folder, resume, threads, device, stack)
        if result is None:
            return
        show(reports.TrainingView(result), json=json)
        if folder:
            reports.write_folder(result, folder)
            say(f"Wrote {folder / reports.PAGE}. The model is in {folder / (result.checkpoint or '')}")
        if len(result.losses) < result.settings.steps:
            if folder:
                where = f" --device {shlex.quote(device)}" * (device != "cpu")
                say(f"To go on: ridgeline train -o {shlex.quote(str(folder))} --resume{where}")
            raise KeyboardInterrupt
