"""`ridgeline book`"""

import threading
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli import session
from ridgeline.cli.shared import option
from ridgeline.errors import InputError
from ridgeline.records.chapters import CHAPTERS, PORT
from ridgeline.report.terminal import say


def command(
    chapter: Annotated[
        int | None, typer.Argument(min=1, max=len(CHAPTERS), help="The chapter to open.", show_default="the contents")
    ] = None,
    build: Annotated[Path | None, option("DIR", "Write it as a site that works offline.")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", show_default=f"{PORT}, if it is free")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open it in a browser.")] = True,
) -> None:
    from ridgeline.book import server, site

    if build:
        if chapter or port is not None:
            raise InputError("--build writes the whole book and serves nothing. Leave out the chapter and --port.")
        with session.working():
            site.write(site.pages(served=False), build.expanduser())
        say(f"Wrote {build / 'index.html'}")
        return
    with server.listening(site.pages(served=True), port) as serving:
        address = serving.address(CHAPTERS[chapter].page if chapter else "")
        print(f"The book is at {address}", flush=True)
        if port is None and serving.server_port != PORT:
            say(f"Port {PORT} is taken, and a browser keeps its progress apart for each port.")
        say("Ctrl-C stops it.")
        if browser:  # one that lives in a terminal would block until it was closed
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        serving.serve_forever()
