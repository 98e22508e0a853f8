"""The one writer. It puts any result on stdout, and into files in the formats that their names ask for."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ridgeline import overwriting, store, units
from ridgeline.errors import InputError
from ridgeline.report import terminal
from ridgeline.report.views import Formats, View


def content(view: View, path: Path) -> bytes:
    """Unsealed. What draws pages and pictures is imported only for them."""
    match suffix := _suffix(path, view.formats):
        case ".html":
            from ridgeline.report import pages

            return pages.render(view.page()).encode()
        case ".svg" | ".png":
            from ridgeline.report import pictures

            return pictures.render(view.picture(), suffix)
        case ".md":
            return view.markdown().encode()
        case ".csv" | ".py" | ".h":
            return view.export(path)
        case _:
            return store.to_json(view.json())


def show(view: View, *, json: bool = False, markdown: bool = False) -> None:
    """A document is printed as it would be saved, with its seal."""
    if json or markdown:
        terminal.print_bytes(_sealed(view, Path("stdout.json" if json else "stdout.md")))
    else:
        terminal.console().print(view)


def replace(view: View, path: Path) -> None:
    """For Python callers, who name a file in order to replace whatever is there."""
    _check_name(path, view.formats)
    store.write(path, _sealed(view, path))


class Outputs:
    """The files that a command was asked for. Make it before the long work, so that a bad name fails at once.

    `inputs` need name only those that Ridgeline may itself have written.
    """

    def __init__(
        self, formats: Formats, names: Iterable[Path | None] | None, *, inputs: Sequence[str | Path | None] = ()
    ) -> None:
        self._formats, self.paths = formats, [name.expanduser() for name in names or () if name]
        for path in self.paths:
            _check_name(path, formats)
            overwriting.check(path, inputs=filter(None, inputs), own=self._own(path))
        self._places = {path: path.absolute() for path in self.paths}  # the user's script may change directory

    def write(self, view: View, *, json: bool = False, markdown: bool = False) -> None:
        show(view, json=json, markdown=markdown)
        self.save(view)

    def save(self, result: View | bytes, next_step: str = "") -> None:
        for path, place in self._places.items():
            overwriting.write(place, result if isinstance(result, bytes) else content(result, path), self._own(path))
            terminal.say(f"Wrote {path}" + (next_step and f". {next_step}"))

    def _own(self, path: Path) -> overwriting.Own | None:
        formats = self._formats
        return formats.sheet if formats.sheet and _suffix(path, formats) == ".csv" else formats.kind


def _suffix(path: Path, formats: Formats) -> str:
    if formats.suffixes and formats.suffix_optional and not path.suffix:
        return formats.suffixes[0]
    return ".html" if path.suffix.lower() == ".htm" else path.suffix.lower()


def _check_name(path: Path, formats: Formats) -> None:
    if formats.suffixes is not None and _suffix(path, formats) not in formats.suffixes and not path.is_dir():
        raise InputError(
            f"Can't tell what to write to {path}. End its name in {units.listing(formats.suffixes, 'or')}."
        )
    store.check_writable(path)


def _sealed(view: View, path: Path) -> bytes:
    return overwriting.sealed(content(view, path), path.suffix, view.formats.kind)
