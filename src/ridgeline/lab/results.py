"""The lab's folder: results that are saved after every module, and merged with another machine's."""

import os
import re
from itertools import count
from pathlib import Path

import msgspec

from ridgeline import overwriting, store
from ridgeline.errors import InputError
from ridgeline.lab.syllabus import BY_KEY
from ridgeline.records.lab import MAX_RESULTS, Curves, LabResults, ModuleResult

FILE, PAGE, ROOFLINE = "results.json", "index.html", "roofline.svg"
OWN_PAGE = re.compile("<title>Lab report · Ridgeline</title>".encode())
LIMIT_BYTES = 16 * 2**20


def read(path: Path) -> LabResults:
    """`path` is the file, or a lab's folder."""
    path = path / FILE if os.path.isdir(path) else path  # noqa: PTH112  # never raises
    data = store.read_text_bytes(path, LIMIT_BYTES)
    way_out = "Copy it again from where it was made, or delete it to start afresh."
    with store.decoding(path, "isn't readable as a lab's results: {}. " + way_out):
        if msgspec.json.decode(data, type=store.Header).kind != "lab":
            raise InputError(f"{path} isn't a lab's results. Use a folder that `ridgeline lab -o` wrote.")
        return store.decode(data, LabResults, path)


def opened(folder: Path) -> LabResults:
    store.check_writable(folder / FILE)
    results = read(folder) if (is_ours := (folder / FILE).exists()) else LabResults()
    figures = {figure(module, curves) + ".svg" for module in results.modules for curves in module.curves}
    files = {PAGE: OWN_PAGE} | dict.fromkeys([ROOFLINE, *sorted(figures)], overwriting.CHART)
    overwriting.check_folder(folder, files, is_ours=is_ours)
    return results


def figure(module: ModuleResult, curves: Curves) -> str:
    """A name that later results don't shift, since an edited report still points to it."""
    return f"curves-{store.digest(module.machine, module.module, curves.title)[:8]}"


def save(results: LabResults, folder: Path) -> None:
    store.write(folder / FILE, store.to_json(results))


def find(results: LabResults, machine: str, module: str) -> ModuleResult | None:
    return next((each for each in results.modules if (each.machine, each.module) == (machine, module)), None)


def put(results: LabResults, result: ModuleResult) -> None:
    """It replaces that machine's earlier one, unless it found nothing and the earlier one did."""
    if before := find(results, result.machine, result.module):
        if before.ran and not result.ran:
            return
        results.modules.remove(before)
    order = {key: at for at, key in enumerate(BY_KEY)}
    results.modules = sorted([*results.modules, result], key=lambda each: order.get(each.module, len(order)))


def merge(results: LabResults, others: LabResults) -> int:
    """Returns how many it added. Nothing is replaced: a second machine of the same name gets a number."""
    added = 0
    for machine in dict.fromkeys(each.machine for each in others.modules):
        theirs = {each.module: each for each in others.modules if each.machine == machine and each.ran}
        for number in count(1):
            name = machine if number == 1 else f"{machine} ({number})"
            renamed = [msgspec.structs.replace(each, machine=name) for each in theirs.values()]
            new = [each for each in renamed if each not in results.modules]
            if not any((ours := find(results, name, each.module)) and ours.ran for each in new):
                break
        for each in new:
            put(results, each)
        added += len(new)
    if len(results.modules) > MAX_RESULTS - len(BY_KEY):  # this machine's own must still fit
        raise InputError("That is more results than one report holds. Merge fewer, or into another folder.")
    return added
