import csv
import json

import msgspec
import pytest
from support import FIXTURES, PAPER_CPU, shared

from ridgeline import InputError
from ridgeline.hardware import catalogue
from ridgeline.hardware.choice import resolve


def test_every_name_finds_its_own_device():
    assert all(resolve(device.name.lower()) == device for device in catalogue.devices())


def test_the_figures_are_the_datasheets():
    with shared("gpus.csv").open() as file:
        for line in csv.DictReader(file):
            device, dies = resolve(line["device"]), 2 if line["device"] == "MI250X" else 1
            assert device.bandwidth["DRAM"] * dies == pytest.approx(float(line["mem_bw_gbs"]) * 1e9)
            for dtype in ("fp32", "tf32", "fp16", "bf16", "fp8", "int8"):
                cell = line.get(f"{dtype}_tflops", line["int8_tops"])
                expected = None if cell in ("", "n/a") else pytest.approx(float(cell) * 1e12 / dies)
                assert device.peak_flops.get(dtype) == expected


def test_every_gpu_in_the_latency_data_is_known():
    with shared("latency/hardware.csv").open() as file:
        for line in csv.DictReader(file):
            rates = [device.bandwidth["DRAM"] / 1e9 for device in catalogue.matches(line["gpu"])]
            assert pytest.approx(float(line["mem_gbs"]), rel=0.03) in rates


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("Tesla V100-DGXS-32GB", "V100 SXM2"),
        ("NVIDIA A100 80GB PCIe", "A100 80GB PCIe"),
        ("NVIDIA GeForce RTX 4090", "RTX 4090"),
        ("NVIDIA H200", "H200 SXM"),
        ("NVIDIA L4", "L4"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000 Server"),
        ("Apple M1 8-core", "M1 8-core"),
    ],
)
def test_drivers_names(name, found):
    assert resolve(name).name == found


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("H100", "H100 PCIe or H100 SXM"),
        ("AMD Instinct MI250X/MI250", "MI250 or MI250X"),
        ("A10G", "nearest: A10"),
        ("H100 NVL", "No hardware"),
        ("RTX 4090 Laptop GPU", "No hardware"),
        ("", "No hardware"),
        ("gone.toml", "Can't read"),
    ],
)
def test_a_near_miss_is_never_taken(name, message):
    with pytest.raises(InputError, match=message):
        resolve(name)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.toml", b"fp32_tflops = 10\nbf16_tflops = 80.5\nmem_bw_gbs = 500"),
        (
            "a.toml",
            'FP32_TFLOPS = "10"\r\nBF16-TFLOPS = 80.5\r\nfp8_tflops = "n/a"\r\nMem_BW_GBs = 500'.encode("utf-16"),
        ),
        ("a.toml", b"[peak_flops]\nfp32 = 10e12\nBF16 = 80.5e12\n[bandwidth]\ndram = 500e9"),
        ("a.json", b'\xef\xbb\xbf{"fp32_tflops": 10, "bf16_tflops": 80.5, "mem_bw_gbs": 500, "l2_mb": null}'),
    ],
)
def test_a_users_file(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    device = resolve(tmp_path / name)
    assert (device.name, device.peak_flops, device.levels()) == ("a", {"fp32": 10e12, "bf16": 80.5e12}, {"DRAM": 500e9})


@pytest.mark.parametrize("name", ["device-1.toml", "machine-1.json"])
def test_format_1_opens(name):
    device = resolve(FIXTURES / name)
    assert device.ridge() > 1
    if name.endswith("json"):
        saved = json.loads((FIXTURES / name).read_text())
        assert (device.bandwidth, len(device.sweep)) == (saved["bandwidth"], len(saved["sweep"]))


def test_a_record_keeps_its_caches(tmp_path):
    (tmp_path / "cpu.json").write_bytes(msgspec.json.encode(PAPER_CPU))
    assert msgspec.structs.replace(resolve(tmp_path / "cpu.json"), origin={}, method="") == PAPER_CPU


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("fp32_tflops = 10", "mem_bw_gbs"),
        ("fp32_tflops = 10\nmem_bw_gbs = 5\nbf16_tflop = 3", "Did you mean bf16_tflops"),
        ("fp32_tflops = -1\nmem_bw_gbs = 5", "fp32_tflops"),
        ("fp32_tflops = nan\nmem_bw_gbs = 5", "fp32_tflops"),
        ("fp32_tflops = 1e13\nmem_bw_gbs = 5", "fp32_tflops"),
        ("fp32_tflops = 19,5", "isn't valid TOML"),
        ("peak_flops.fp32 = 67\nbandwidth.DRAM = 3350", "Write 67e12"),
        ("peak_flops.fp32 = 1e12\nbandwidth = {DRAM = 1e9, L2 = 1e10}", "capacity_bytes.L2"),
        ("format = 2\nnew_key = 1", "Upgrade Ridgeline"),
        ("a = " + "[" * 10**5, "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_file_is_explained(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        resolve(tmp_path / "a.toml")
