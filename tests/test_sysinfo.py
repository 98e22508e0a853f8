import sys

import pytest

from ridgeline import sysinfo

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads a made-up Linux /sys")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Four cores with two threads each."""

    def put(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    monkeypatch.setattr(sysinfo, "ROOT", tmp_path)
    monkeypatch.setattr(sysinfo, "allowed_cpus", lambda: list(range(8)))
    for cpu in range(8):
        put(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", f"{cpu % 4},{cpu % 4 + 4}")
    return put


def test_usable_cores_are_physical(machine):
    assert sysinfo.usable_cores() == 4


def test_affinity_limits_cores(machine, monkeypatch):
    monkeypatch.setattr(sysinfo, "allowed_cpus", lambda: [0, 1, 4])
    assert sysinfo.usable_cores() == 2


@pytest.mark.parametrize(("quota", "cores"), [("250000 100000", 2), ("50000 100000", 1), ("max 100000", 4)])
def test_a_parent_cgroups_quota_limits_cores(machine, quota, cores):
    machine("proc/self/cgroup", "0::/pod/container")
    machine("sys/fs/cgroup/pod/cpu.max", quota)
    assert sysinfo.usable_cores() == cores


def test_a_version_1_cgroup_limits_cores(machine):
    machine("proc/self/cgroup", "3:cpu,cpuacct:/")
    machine("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000")
    machine("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000")
    assert sysinfo.usable_cores() == 3


def test_describes_an_arm_server(machine):
    machine("proc/cpuinfo", "Features\t: fp asimd asimddp bf16\nCPU implementer\t: 0x41\nCPU part\t: 0xd40\n")
    for name, text in {"size": "32768K", "level": "3", "type": "Unified", "shared_cpu_list": "0-7"}.items():
        machine(f"sys/devices/system/cpu/cpu0/cache/index3/{name}", text)
    system = sysinfo.describe()
    assert system.cpu == "Arm CPU 0x41:0xd40"
    assert system.instruction_sets == ["bf16", "NEON", "dotprod"]
    assert system.caches == {"L3": sysinfo.Cache(32 * 2**20, cores=4)}
