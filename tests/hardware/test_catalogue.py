import csv
import json
import math

import msgspec
import pytest
from support import FIXTURES, PAPER_CPU, shared

from ridgeline import InputError
from ridgeline.cost.floors import transfer_floor
from ridgeline.hardware import catalogue
from ridgeline.hardware.choice import resolve
from ridgeline.records import Work


def test_every_name_finds_its_own_device():
    assert all(resolve(device.name.lower()) == device for device in catalogue.devices())


def test_the_figures_are_the_datasheets():
    with shared("gpus.csv").open() as file:
        for line in csv.DictReader(file):
            if line["device"] == "B200 SXM":  # corrected in the next test's file
                continue
            device, dies = resolve(line["device"]), 2 if line["device"] == "MI250X" else 1
            assert device.bandwidth["DRAM"] * dies == pytest.approx(float(line["mem_bw_gbs"]) * 1e9)
            for dtype in ("fp32", "tf32", "fp16", "bf16", "fp8", "int8"):
                cell = line.get(f"{dtype}_tflops", line["int8_tops"])
                expected = None if cell in ("", "n/a") else pytest.approx(float(cell) * 1e12 / dies)
                assert device.peak_flops.get(dtype) == expected


def test_the_later_figures_are_applied_and_any_other_peak_is_an_estimate():
    with shared("gpus_more.csv").open() as file:
        for line in csv.DictReader(file):
            device = resolve(line["device"])
            assert device.bandwidth["DRAM"] == pytest.approx(float(line["mem_bw_gbs"]) * 1e9)
            assert device.multiprocessors == int(line["sm_or_cu"] or device.multiprocessors)
            for dtype in ("fp32", "tf32", "fp16", "bf16", "fp8", "int8"):
                if cell := line.get(f"{dtype}_tflops", line["int8_tops"]):
                    assert device.peak_flops.get(dtype) == (
                        None if cell == "n/a" else pytest.approx(float(cell) * 1e12)
                    )
                elif "CORRECTS" not in line["notes"]:
                    assert device.origin.get(f"peak_flops.{dtype}") in (None, "estimated")


@pytest.mark.parametrize(
    ("name", "mib"),
    [
        ("L4", 23034),
        ("L4 24GB", 23034),
        ("L40S", 46068),
        ("T4", 15360),
        ("GH200 480GB", 97871),
        ("V100 SXM 32GB", 32768),
    ],
)
def test_memory_is_what_the_driver_reports(name, mib):
    assert resolve(name).memory_bytes == mib * 2**20


def test_every_device_is_found_by_its_own_size_and_has_a_cache_that_is_faster_than_its_memory():
    for device in catalogue.devices():
        assert catalogue.matches(device.name, device.memory_bytes, device.multiprocessors) == [device]
        assert (device.bandwidth["L2"] or math.inf) > device.bandwidth["DRAM"]


def test_a_mesh_gives_a_link_for_each_peer_and_a_switch_gives_all_to_one():
    mesh, switched = resolve("MI300X"), resolve("H100 SXM")
    assert [mesh.link_among(gpus) for gpus in (2, 4, 8, 16, None)] == [64e9, 192e9, 448e9, 448e9, 448e9]
    assert switched.link_among(2) == switched.link_among(8) == 450e9
    assert transfer_floor(Work(bytes=64 * 10**9), "Memcpy PtoP", mesh).time_s == pytest.approx(1)
    assert resolve("GH200 96GB").host_bandwidth == 450e9


def test_every_gpu_in_the_latency_data_is_known():
    with shared("latency/hardware.csv").open() as file:
        for line in csv.DictReader(file):
            rates = [device.bandwidth["DRAM"] / 1e9 for device in catalogue.matches(line["gpu"])]
            # Its source gives the Server Edition the Workstation's bandwidth.
            expected = 1597 if line["gpu"] == "rtx_pro_6000_server" else float(line["mem_gbs"])
            assert pytest.approx(expected, rel=0.03) in rates


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("Tesla V100-DGXS-32GB", "V100 SXM2"),
        ("NVIDIA A100 80GB PCIe", "A100 80GB PCIe"),
        ("NVIDIA GeForce RTX 4090", "RTX 4090"),
        ("NVIDIA H200", "H200 SXM"),
        ("NVIDIA L4", "L4"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000 Server"),
        ("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "RTX PRO 6000 Workstation"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000 Max-Q Workstation"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada"),
        ("NVIDIA RTX A6000", "RTX A6000"),
        ("NVIDIA B300 SXM6 AC", "B300 SXM"),
        ("NVIDIA GH200 480GB", "GH200 96GB"),
        ("NVIDIA GH200 120GB", "GH200 96GB"),
        ("NVIDIA GH200 144G HBM3e", "GH200 144GB"),
        ("NVIDIA H100 NVL", "H100 NVL"),
        ("NVIDIA H200 NVL", "H200 NVL"),
        ("NVIDIA H800", "H800 SXM"),
        ("NVIDIA H20", "H20"),
        ("NVIDIA H20-3e", "H20-3e"),
        ("h20 141 gb", "H20-3e"),
        ("NVIDIA A10G", "A10G"),
        ("AMD Instinct MI355X", "MI355X"),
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
        ("A10M", "nearest: A10"),
        ("GH200", "GH200 96GB or GH200 144GB"),
        ("RTX PRO 6000", "Server or RTX PRO 6000 Workstation"),
        ("RTX 6000", "No hardware"),
        ("H800 PCIe", "No hardware"),
        ("NVIDIA GeForce RTX 5090 D", "No hardware"),
        ("NVIDIA L40-12Q", "No hardware"),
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
