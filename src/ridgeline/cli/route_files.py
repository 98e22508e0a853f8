"""The files that `ridgeline route` writes."""

from collections.abc import Sequence
from pathlib import Path

from ridgeline import store, units
from ridgeline.cli import session
from ridgeline.errors import InputError
from ridgeline.overwriting import Own
from ridgeline.records.policy import Policy
from ridgeline.records.routing import PolicyTable
from ridgeline.report.text import plain
from ridgeline.routing import export, mapping
from ridgeline.routing.timings import Timings

CODE, PICTURES = (".json", ".py", ".h"), (".html", ".htm", ".svg", ".png")
POLICY, TABLE = "policy", "table of policies"


def destinations(
    outputs: Sequence[Path] | None,
    suffixes: Sequence[str],
    inputs: Sequence[Path],
    sheet: Own = export.SHEETS,
    kind: str = POLICY,
) -> list[Path]:
    """A name with no suffix gets the first kind. `sheet` tells the CSV that may be replaced."""

    def check(path: Path) -> None:
        if path.suffix.lower() not in ("", *suffixes) and not path.is_dir():
            raise InputError(f"Can't tell what to write to {path}. End its name in {units.listing(suffixes, 'or')}.")
        store.check_writable(path)

    paths = [path.expanduser() for path in outputs or ()]
    for path in paths:
        is_sheet = (path.suffix.lower() or suffixes[0]) == ".csv"
        session.check_outputs([path], check, inputs=list(map(str, inputs)), own=sheet if is_sheet else kind)
    return paths


def write(paths: Sequence[Path], document: Policy | PolicyTable, times: Timings | None = None) -> None:
    kind = POLICY if isinstance(document, Policy) else TABLE
    for path in paths:
        own = export.SHEETS if path.suffix.lower() == ".csv" else kind
        session.save(path, _content(path, document, times), own=own)


def _content(path: Path, document: Policy | PolicyTable, times: Timings | None) -> bytes:
    if (suffix := path.suffix.lower()) in (".py", ".h"):
        return export.python(document) if suffix == ".py" else export.c_header(document, path.stem)
    if isinstance(document, PolicyTable) and suffix == ".csv":
        return export.chip_rows(document)
    if isinstance(document, Policy) and times and suffix in PICTURES:
        from ridgeline.report import charts, html
        from ridgeline.report.policy import charts as policy_charts
        from ridgeline.report.policy import text as policy_text

        if suffix in (".html", ".htm"):
            return html.policy_page(document, times).encode()
        drawn = policy_charts.policy_maps(document, mapping.sheets(document, times))
        return charts.image(drawn, suffix, plain(document.source), [policy_text.verdict(document), policy_text.DOTS])
    return store.to_json(document)
