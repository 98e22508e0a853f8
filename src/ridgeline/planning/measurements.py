"""A user's own serving runs: a CSV, or the JSON of `vllm bench serve`."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ridgeline import store, tables
from ridgeline.errors import InputError, first_line
from ridgeline.forecast.loads import ROUNDS
from ridgeline.planning import arguments
from ridgeline.planning.demands import Demand
from ridgeline.planning.request_logs import OUTPUT, PROMPT

LIMIT_BYTES, MAX_RUNS = 256 * 2**20, 200
# The names that each figure may have, in a CSV and in the JSON of `vllm bench serve`.
KEYS = {
    "prompt": (*PROMPT, "random_input_len"),
    "output": (*OUTPUT, "random_output_len"),
    "concurrency": ("max_concurrency", "concurrency"),
    "rate": ("request_rate", "rate"),
    "requests": ("completed", "num_prompts", "num_requests"),
    "ttft_ms": ("mean_ttft_ms", "ttft_ms"),
    "tpot_ms": ("mean_tpot_ms", "tpot_ms"),
    "throughput": ("request_throughput",),
    "model": ("model_id", "model"),
    "hardware": ("hardware", "gpu"),
    "tp": ("tp", "tensor_parallel_size"),
    "pp": ("pp",),
    "dp": ("dp", "attn_dp"),
    "ep": ("ep",),
}
TOTALS = {"prompt": "total_input_tokens", "output": "total_output_tokens"}
ABSENT = ("", "inf", "infinity", "none", "null", "nan", "n/a", "-")
QUEUED = 0.25  # a first token that takes this share of its request's time has mostly waited


class Run(NamedTuple):
    demand: Demand
    ttft_s: float | None
    tpot_s: float | None
    model: str | None
    hardware: str | None
    degrees: dict[str, int]


def _documents(path: Path, text: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """One, a list of them, or one after another, as --append-result writes them."""
    decoder, at, found = json.JSONDecoder(), 0, []  # not msgspec: a rate may be Infinity
    try:
        while rest := text[at:].lstrip():
            document, end = decoder.raw_decode(rest)
            found += document if isinstance(document, list) else [document]
            at = len(text) - len(rest) + end
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} isn't valid JSON ({first_line(error)}).") from None
    for number, document in enumerate(found, 1):
        if not isinstance(document, dict):
            raise InputError(f"{path} isn't what `vllm bench serve --save-result` writes.")
        yield (
            f"{path}, run {number}" if len(found) > 1 else str(path),
            {str(key).lower(): value for key, value in document.items()},
        )


def _rows(path: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    table = tables.read(path, [KEYS["prompt"], KEYS["output"]])
    columns = {names[0]: at for names in KEYS.values() if (at := table.first_column(names)) is not None}
    mark = table.decimal_mark(at for name, at in columns.items() if name not in ("hardware", "model_id"))
    for line in table.lines:
        cells = {name: line.cells[at] for name, at in columns.items()}
        numbers = {name: value for name, cell in cells.items() if (value := tables.number(cell, mark)) is not None}
        yield f"{path}, line {line.number}", cells | numbers


def _run(where: str, record: Mapping[str, Any]) -> Run:
    def given(name: str) -> Any:
        return next((record[key] for key in KEYS[name] if str(record.get(key)).strip().lower() not in ABSENT), None)

    def amount(name: str, value: Any = None) -> float | None:
        value = given(name) if value is None else value
        value = tables.number(value) or value if isinstance(value, str) else value  # --metadata gives text
        return None if value == 0 else arguments.amount(f"{where}: {KEYS[name][0]}", value, 1e13)

    requests, lengths = amount("requests"), []
    for name, key in TOTALS.items():
        total = requests and key in record and amount(name, record[key])
        if not (length := total / requests if total and requests else amount(name)) or length > arguments.MAX_TOKENS:
            raise InputError(
                f"{where} doesn't say how long its requests were. It needs {key} and completed, or {KEYS[name][0]}."
            )
        lengths.append(max(1, round(length)))
    ttft_ms, tpot_ms, rate, users = amount("ttft_ms"), amount("tpot_ms"), amount("rate"), amount("concurrency")
    if not (ttft_ms or tpot_ms):
        raise InputError(f"{where} has neither mean_ttft_ms nor mean_tpot_ms.")
    if rate and users:  # whichever held the load back
        rate, users = (
            (rate, None) if rate * ((ttft_ms or 0) + lengths[1] * (tpot_ms or 0)) / 1e3 < 0.9 * users else (None, users)
        )
    if not (rate or (users := users or requests)):
        raise InputError(f"{where} doesn't say what the load was. It needs concurrency or rate.")
    rounds = max(1, requests / users) if requests and users else ROUNDS
    served, answer_ms = amount("throughput") or rate, lengths[1] * (tpot_ms or 0)
    if rate and served and tpot_ms and (served < 0.9 * rate or (ttft_ms or 0) > max(1e3, QUEUED * answer_ms)):
        # The queue of an overloaded run grows for as long as that lasts. Its tokens still show a full batch's pace.
        rate, users, ttft_ms, rounds = None, served * answer_ms / 1e3, None, math.inf
    demand = Demand.of(*lengths)._replace(rate=rate, concurrency=users and max(1, users), replicas=1, rounds=rounds)
    degrees = {
        name: arguments.count(f"{where}: {name}", amount(name), arguments.MAX_GPUS) for name in ("tp", "pp", "dp", "ep")
    }
    model, hardware = given("model"), given("hardware")
    return Run(
        demand,
        ttft_ms and ttft_ms / 1e3,
        tpot_ms and tpot_ms / 1e3,
        model and str(model),
        hardware and str(hardware),
        {name: n for name, n in degrees.items() if n},
    )


def read(sources: Sequence[str | os.PathLike[str]]) -> list[Run]:
    runs: list[Run] = []
    for path in (Path(source).expanduser() for source in sources):
        text = store.read_text_bytes(path, LIMIT_BYTES, legacy=True, way_out=tables.SAVE_AS_CSV).decode()
        runs += (_run(*each) for each in (_documents(path, text) if text.lstrip()[:1] in ("{", "[") else _rows(path)))
    if not 0 < len(runs) <= MAX_RUNS:
        raise InputError(f"--measured has {len(runs):,} runs, and takes 1 to {MAX_RUNS}.")
    return runs
