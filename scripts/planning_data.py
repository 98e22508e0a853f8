"""The measurements in ../shared/data/planning."""

import csv
import json
import tempfile
from functools import cache
from pathlib import Path

from latency import GPUS

FOLDER = Path(__file__).parents[2] / "shared/data/planning"
# The systems that collectives were measured on: each GPU, and its family.
SYSTEMS = GPUS | {
    "h200_sxm": ("H200 SXM", "H100"),
    "b200_sxm": ("B200 SXM", "B300, GB200 and GB300"),
    "a100_dgx": ("A100 80GB SXM", "A100"),
    "h100_dgx": ("H100 SXM", "H100"),
}
_SCRATCH = tempfile.TemporaryDirectory()
SCRATCH = Path(_SCRATCH.name)


def _value(cell):
    try:
        return int(cell) if cell.isdigit() else float(cell)
    except ValueError:
        return cell or None


@cache
def records(name):
    with (FOLDER / f"{name}.csv").open() as file:
        return [{key: _value(cell) for key, cell in row.items()} for row in csv.DictReader(file)]


def kernels(name):
    """With the catalogue's name in `gpu`, and a `family`. Vidur's boxes of linked pairs have no name there."""
    rows = ((row, SYSTEMS.get(row.get("gpu") or row["system"])) for row in records(name))
    return [row | {"gpu": names[0], "family": names[1]} for row, names in rows if names]


@cache
def config_path(model):
    path = SCRATCH / (model.replace("/", "--") + ".json")
    path.write_text(json.dumps(json.loads((FOLDER / "model_configs.json").read_text())[model]["config"]))
    return str(path)
