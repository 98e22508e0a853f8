"""The measured GPU latencies in ../shared/data/latency, as columns."""

import csv
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[2] / "shared/data/latency"
# Each source's name for a GPU: the catalogue's, and the family of siblings that are left out of a fit together.
GPUS = {
    "P4": ("P4", "P4"),
    "P100-PCIE-16GB": ("P100 PCIe 16GB", "P100"),
    "A100-PCIE-40GB": ("A100 40GB PCIe", "A100"),
    "a100_sxm": ("A100 80GB SXM", "A100"),
    "a100": ("A100 80GB SXM", "A100"),
    "a40": ("A40", "A40"),
    "L4": ("L4", "L4 and L40S"),
    "l40s": ("L40S", "L4 and L40S"),
    "H100_80GB_HBM3": ("H100 SXM", "H100"),
    "h100_sxm": ("H100 SXM", "H100"),
    "h100": ("H100 SXM", "H100"),
    "b300_sxm": ("B300 SXM", "B300, GB200 and GB300"),
    "gb200": ("GB200", "B300, GB200 and GB300"),
    "gb300": ("GB300", "B300, GB200 and GB300"),
    "rtx_pro_6000_server": ("RTX PRO 6000 Server", "RTX PRO 6000"),
    "MI100": ("MI100", "MI100"),
    "MI210": ("MI210", "MI210 and MI250"),
    "MI250": ("MI250", "MI210 and MI250"),
}
FAMILIES = list(dict.fromkeys(family for _, family in GPUS.values()))


def _value(cell):
    return int(cell) if cell.isdigit() else float(cell) if cell[:1].isdigit() else cell


def records(name):
    """A file's rows, with the catalogue's name in `gpu` and a `family`."""
    with (FOLDER / f"{name}.csv").open() as file:
        rows = [{key: _value(cell) for key, cell in row.items()} for row in csv.DictReader(file)]
    return [row | dict(zip(("gpu", "family"), GPUS[row["gpu"]], strict=True)) if "gpu" in row else row for row in rows]


def sample(rows, count, seed=0):
    return [rows[i] for i in np.random.default_rng(seed).permutation(len(rows))[:count]]
