"""`ridgeline hardware`"""

from typing import Annotated

import typer

from ridgeline.cli import session
from ridgeline.hardware import catalogue, choice
from ridgeline.report import catalogue as catalogue_text


def command(
    name: Annotated[
        str | None, typer.Argument(help="A name, or your own TOML or JSON file.", show_default="list them all")
    ] = None,
    json: session.JsonFlag = False,
) -> None:
    """List the GPUs that --hardware can name, or show one device's ceilings."""
    with session.handling_errors():
        with session.working():
            shown = catalogue.devices() if name is None else choice.resolve(name)
        if json:
            session.print_json(shown)
        else:
            render = catalogue_text.table(shown) if isinstance(shown, list) else catalogue_text.device(shown)
            session.console().print(render)
