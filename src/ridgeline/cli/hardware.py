"""`ridgeline hardware`"""

from typing import Annotated

import typer

from ridgeline.cli import session, shared


def command(
    name: Annotated[
        str | None, typer.Argument(help="A name, or your own TOML or JSON file.", show_default="list them all")
    ] = None,
    json: shared.Json = False,
) -> None:
    from ridgeline.hardware import catalogue, choice
    from ridgeline.report.catalogue import CatalogueView
    from ridgeline.report.writing import show

    with session.working():
        shown = catalogue.devices() if name is None else choice.resolve(name)
    show(CatalogueView(shown), json=json)
