"""Reads NVRTC's log, in the user's own file names and lines."""

import re

from ridgeline import units
from ridgeline.emulator.cuda import toolkit
from ridgeline.emulator.cuda.sources import Placed, Sources
from ridgeline.errors import InputError

MAIN = "ridgeline_main.cu"
ERROR = re.compile(r"^(.*?)\((\d+)\): (?:catastrophic )?error:?(.*)", re.MULTILINE)
UNDEFINED = re.compile(r'identifier "(\w+)" is undefined')
SHOWN_LINES, SHOWN_LETTERS = 40, 300


def is_about_the_name(log: str) -> bool:
    return bool((first := ERROR.search(log)) and first[1].endswith(MAIN))


def _readable(sources: Sources, log: str) -> list[str]:
    log = re.split(rf"^.*(?:{MAIN}|__nv_name_map)\(\d+\):|^\d+ (?:\w+ )?errors? detected", log, flags=re.MULTILINE)[0]
    names = {file.alias: file.name for file in sources.files}

    def place(match: re.Match[str]) -> str:
        return names.get(match[1], match[1]) + (f":{match[2]}" if match[2] else "")

    log = re.sub(r"(ridgeline_file_\d+\.cu)(?:\((\d+)\))?", place, log)
    for folder in toolkit.include_folders():
        log = log.replace(f"{folder}/", "")
    return [line[:SHOWN_LETTERS] for line in log.splitlines() if line.strip() and not line.startswith("ptxas info")]


def _cause(lines: list[str]) -> str:
    """The first error, or an undefined name on its line: a parameter's unknown type is reported after its effects."""
    errors = [line for line in lines if "error" in line] or lines or ["NVRTC gave no reason"]
    place = errors[0].partition("error")[0]
    return next((line for line in errors if line.startswith(place) and UNDEFINED.search(line)), errors[0])


def _hint(sources: Sources, cause: str, log: str, broken: dict[Placed, str]) -> str:
    if re.search(r'device-side kernel launch|"cuda[A-Z]\w+" is undefined', cause):
        return " Kernel launches and the runtime API aren't emulated."
    if undefined := UNDEFINED.search(cause):
        for each, reason in broken.items():
            if undefined[1] in each.names:
                return f" Its declaration at {each} doesn't compile: {reason.strip()[:SHOWN_LETTERS]}."
        for each in sources.host_code:
            if undefined[1] in each.names:
                return f" Its declaration at {each} is host code. A kernel needs it to be __device__, or a constant."
    lacking = list(dict.fromkeys(sources.missing + sources.libraries))
    if lacking and re.search(r"undefined|namespace|not a (type|temp)", log):
        return f" If it comes from {units.listing(lacking, 'or')}, give that header's folder to include (-I)."
    return ""


def explain(sources: Sources, log: str, broken: dict[Placed, str]) -> InputError:
    """`broken` has the declarations that were left out for their own errors."""
    lines = _readable(sources, log)
    cause = _cause(lines)
    hint = _hint(sources, cause, log, broken)
    error = InputError(f"{sources.files[0].name} doesn't compile. {cause.strip().rstrip('.:')}.{hint}")
    error.add_note("\n".join(lines[:SHOWN_LINES]))
    return error
