"""A user's own description of a device: datasheet figures, or what `ridgeline machine --json` printed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from ridgeline import settings, store
from ridgeline.errors import InputError, first_line
from ridgeline.hardware.datasheet import PEAKS, Datasheet
from ridgeline.records import LEVELS, Hardware

DERIVED = ("ridge", "one_thread")  # `machine` prints them beside the record
ABSENT = ("", "n/a", "none", "null")
MIN_RATE = 1e7  # anything lower was meant in tera or giga
EXAMPLE = "The least that it needs is fp32_tflops and mem_bw_gbs."


def read(path: Path) -> Hardware:
    document = settings.parse(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} doesn't describe a device: it should be one table of keys. {EXAMPLE}")
    store.check_format(document.pop("format", store.FORMAT), path)  # first: a newer one may have new keys
    try:
        if any(settings.plain(key) in ("peak_flops", "bandwidth") for key in document):
            return _record(document, path)
        fields = {"name": path.stem} | _by_known_key(document, Datasheet.__struct_fields__, path)
        return msgspec.convert(fields, Datasheet, strict=False).hardware("your file of datasheet figures")
    except msgspec.ValidationError as error:
        raise InputError(f"{path} doesn't describe a device: {first_line(error)}. {EXAMPLE}") from None


def _by_known_key(table: dict[str, Any], known: Iterable[str], path: Path) -> dict[str, Any]:
    return {
        name: value.strip().lower() if name == "kind" and isinstance(value, str) else value
        for name, value in settings.by_known_key(table.items(), known, path, "device").items()
        if value is not None and not (isinstance(value, str) and value.strip().lower() in ABSENT)
    }


def _record(document: dict[str, Any], path: Path) -> Hardware:
    fields = _by_known_key(document, [*Hardware.__struct_fields__, *DERIVED], path)
    for key, known in (("peak_flops", PEAKS), ("bandwidth", LEVELS), ("read_bandwidth", LEVELS)):
        if isinstance(fields.get(key), dict):
            fields[key] = _by_known_key(fields[key], known, path)
    defaults = {"name": path.stem, "kind": "cpu" if "threads" in fields else "gpu", "method": "your file"}
    hardware = msgspec.convert(defaults | fields, Hardware, strict=False)
    if not (hardware.peak_flops.get("fp32") and hardware.bandwidth.get("DRAM")):
        raise InputError(f"{path} needs both peak_flops.fp32 and bandwidth.DRAM.")
    rates = {
        f"{key}.{name}": rate for key in ("peak_flops", "bandwidth") for name, rate in getattr(hardware, key).items()
    }
    for key, rate in rates.items():
        if rate < MIN_RATE:
            raise InputError(
                f"{key} in {path} is {rate:g}, but it is in FLOPs or bytes a second. Write 67e12 for 67 T."
            )
    for level in hardware.levels():
        if level != "DRAM" and level not in hardware.capacity_bytes:
            raise InputError(f"{path} gives bandwidth.{level}, which also needs capacity_bytes.{level}.")
    return msgspec.structs.replace(
        hardware,
        bandwidth=dict.fromkeys(LEVELS) | hardware.bandwidth,
        origin={key: hardware.origin.get(key, "datasheet") for key in rates},
    )
