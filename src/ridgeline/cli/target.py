"""The options that say how a target runs."""

from typing import Annotated

import typer

LARGEST = 2**31 - 1

Mode = Annotated[str | None, typer.Option(help="forward, decode or train.", show_default="forward")]
Batch = Annotated[int | None, typer.Option(min=1, max=LARGEST, metavar="N", help="Batch size.")]
Seq = Annotated[
    int | None, typer.Option(min=1, max=LARGEST, metavar="N", help="Tokens; for decode, those already cached.")
]
Dtype = Annotated[str | None, typer.Option(help="fp32, bf16, fp16 or fp64.", show_default="fp32")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps.", show_default="cpu")]
Threads = Annotated[
    int | None, typer.Option(min=1, max=1024, metavar="N", help="CPU threads.", show_default="usable cores")
]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let a Hugging Face model run its own Python.")
]
