"""The options that several commands take, and checks of them."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from ridgeline import units
from ridgeline.errors import InputError

MAX_SIZE = 2**31 - 1


def option(metavar: str, help: str, default: object = None, panel: str | None = None, **limits: Any) -> Any:
    """`default` says in words what happens without it."""
    shown = default is None or str(default)
    return typer.Option(metavar=metavar, help=help, show_default=shown, rich_help_panel=panel, **limits)


def output(formats: str) -> Any:
    return typer.Option("--output", "-o", help=f"Write {formats}. Repeatable.")


def target(kinds: str) -> Any:
    return typer.Argument(help=kinds, show_default="a built-in GPT")


ChartOutputs = Annotated[list[Path] | None, output(".html, .svg, .png or .json")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
Top = Annotated[int, option("N", "Rows to print.", min=0)]
Hardware = Annotated[
    str | None,
    option(
        "NAME|FILE",
        "Whose roofs apply: a name from `ridgeline hardware`, a TOML or JSON file, or local.",
        "the device that ran it",
    ),
]

MoreHardware = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="NAME")]

Mode = Annotated[str | None, typer.Option(help="forward, decode or train.", show_default="forward")]
Batch = Annotated[int | None, option("N", "Batch size.", min=1, max=MAX_SIZE)]
Seq = Annotated[int | None, option("N", "Tokens; for decode, those already cached.", min=1, max=MAX_SIZE)]
Dtype = Annotated[str | None, typer.Option(help="fp32, bf16, fp16 or fp64.", show_default="fp32")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps.", show_default="cpu")]
Threads = Annotated[int | None, option("N", "CPU threads.", "usable cores", min=1, max=1024)]
Cores = Annotated[  # `threads_here` checks it
    int | None, option("N", "Threads to measure with.", "usable cores", min=1)
]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let a Hugging Face model run its own Python.")
]


def target_and_hardware(
    first: str | None, rest: list[str] | None, named: list[str] | None
) -> tuple[str | None, list[str]]:
    """An option takes one value, so the rest of `--hardware A B` arrive among the arguments."""
    from ridgeline.hardware import choice

    words = [] if first is None else [first, *(rest or ())]
    if (target := next((word for word in words if not choice.is_named_by(word)), None)) is not None:
        words.remove(target)
    return target, [*(named or ()), *words]


def threads_here(threads: int | None) -> int:
    from ridgeline import sysinfo

    if threads and threads > (cpus := len(sysinfo.allowed_cpus())):
        raise InputError(f"--threads {threads} is more than the {units.plural(cpus, 'CPU')} here. Use at most {cpus}.")
    return threads or sysinfo.usable_cores()


def check_seconds(option: str, seconds: float) -> None:
    if not 0 < seconds <= 1e6:
        raise InputError(f"{option} takes a number of seconds above 0, not {seconds:g}.")


def one_of(option: str, text: str | None, names: Collection[str]) -> str | None:
    if text is not None and text.strip().lower() not in names:
        raise InputError(f"{option} takes {units.listing(list(names), 'or')}, not {text!r:.40}.")
    return text and text.strip().lower()
