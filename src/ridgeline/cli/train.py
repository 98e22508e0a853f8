"""`ridgeline train`"""

import os
import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from ridgeline.cli import session, shared
from ridgeline.progress import stage
from ridgeline.records.training import Settings
from ridgeline.report.terminal import say

DEFAULTS = Settings()
NOT_SETTINGS = ("output", "resume", "threads", "device", "json")
WHAT, STEPS, WATCHING, SAVING = "Model and data", "Steps", "Validation and samples", "Checkpoints"


def _option(panel: str, metavar: str, help: str, default: object) -> Any:
    """Left out, it is None, so that a resumed run can tell what was typed."""
    return typer.Option(metavar=metavar, help=help, show_default=str(default), rich_help_panel=panel)


def command(
    model: Annotated[str | None, _option(WHAT, "NAME|DIR", "A GPT-2 to start from.", "from scratch")] = None,
    size: Annotated[
        str | None, _option(WHAT, "SIZE", "From scratch: 124M, 355M, 774M, 1558M or LAYERSxHEADSxCHANNELS.", "tiny")
    ] = None,
    tokenizer: Annotated[
        str | None, _option(WHAT, "NAME|DIR", "Whose tokenizer to use.", "the model's, or bytes")
    ] = None,
    data: Annotated[
        list[str] | None, _option(WHAT, "PATH", "Text, llm.c's .bin, or a folder. Repeatable.", "a built-in text")
    ] = None,
    val_data: Annotated[list[str] | None, _option(WHAT, "PATH", "To validate on.", "the text's last tenth")] = None,
    batch: Annotated[int | None, _option(STEPS, "B", "Sequences at once, on each rank.", DEFAULTS.batch)] = None,
    seq: Annotated[int | None, _option(STEPS, "T", "Tokens in a sequence.", 64)] = None,
    accumulate: Annotated[int | None, _option(STEPS, "N", "Batches to a step.", DEFAULTS.accumulate)] = None,
    steps: Annotated[int | None, _option(STEPS, "N", "Updates in the whole run.", DEFAULTS.steps)] = None,
    lr: Annotated[float | None, _option(STEPS, "RATE", "The highest rate.", "1e-4, or by width from scratch")] = None,
    warmup: Annotated[int | None, _option(STEPS, "N", "Steps over which the rate rises.", "a tenth")] = None,
    final_lr: Annotated[
        float | None, _option(STEPS, "SHARE", "The last rate, as a share of --lr.", DEFAULTS.final_lr)
    ] = None,
    weight_decay: Annotated[float | None, _option(STEPS, "X", "AdamW's, on matrices.", DEFAULTS.weight_decay)] = None,
    clip: Annotated[float | None, _option(STEPS, "NORM", "The gradient's limit; 0 for none.", DEFAULTS.clip)] = None,
    seed: Annotated[int | None, _option(STEPS, "N", "For weights, order and samples.", DEFAULTS.seed)] = None,
    val_every: Annotated[int | None, _option(WATCHING, "N", "Steps between validations.", DEFAULTS.val_every)] = None,
    val_tokens: Annotated[
        int | None, _option(WATCHING, "N", "Tokens to validate on; 0 for none.", DEFAULTS.val_tokens)
    ] = None,
    sample_every: Annotated[int | None, _option(WATCHING, "N", "Steps between samples.", "only at the end")] = None,
    sample_tokens: Annotated[
        int | None, _option(WATCHING, "N", "Tokens in a sample; 0 for none.", DEFAULTS.sample_tokens)
    ] = None,
    prompt: Annotated[str | None, _option(WATCHING, "TEXT", "How each sample starts.", "as the data does")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="A folder for checkpoints and reports.", rich_help_panel=SAVING
        ),
    ] = None,
    save_every: Annotated[int | None, _option(SAVING, "N", "Steps between checkpoints.", DEFAULTS.save_every)] = None,
    keep: Annotated[int | None, _option(SAVING, "N", "Checkpoints to keep.", DEFAULTS.keep)] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the folder's last checkpoint.", rich_help_panel=SAVING)
    ] = False,
    threads: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="On each rank.", show_default="its share of the cores")
    ] = None,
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
