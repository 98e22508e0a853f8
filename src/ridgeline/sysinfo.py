"""What this machine says about itself. Holds no host name, user name or path: results get shared."""

import ctypes
import math
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

ROOT = Path("/")
LIBRARIES = ("ridgeline", "torch", "transformers", "numpy")
BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
BIND_ALL_TO_ONE_PLACE = 2  # omp_proc_bind_primary
MIN_CACHE_KIB = 4  # a hypervisor that hides a cache's size reports 0K

# Our name for an instruction set -> its Linux flags and macOS sysctls.
INSTRUCTION_SETS = {
    "AVX2": ("avx2", "hw.optional.avx2_0"),
    "FMA": ("fma", "hw.optional.fma"),
    "AVX-512": ("avx512f", "hw.optional.avx512f"),
    "VNNI": ("avx512_vnni", "avx_vnni"),
    "bf16": ("avx512_bf16", "bf16", "hw.optional.arm.FEAT_BF16"),
    "fp16": ("avx512_fp16", "asimdhp", "hw.optional.arm.FEAT_FP16"),
    "AMX": ("amx_bf16",),
    "AMX-fp16": ("amx_fp16",),
    "NEON": ("asimd", "hw.optional.neon"),
    "dotprod": ("asimddp", "hw.optional.arm.FEAT_DotProd"),
    "i8mm": ("i8mm", "hw.optional.arm.FEAT_I8MM"),
    "SVE": ("sve",),
}


class Cache(msgspec.Struct, frozen=True):
    bytes: int
    cores: int  # physical cores that share one copy


class System(msgspec.Struct, frozen=True):
    cpu: str
    os: str
    usable_cores: int
    logical_cpus: int
    memory_bytes: int
    caches: dict[str, Cache]  # as reported, which a virtual machine may get wrong
    instruction_sets: list[str]
    versions: dict[str, str]


def describe() -> System:
    from importlib import metadata  # late, like psutil: the records import this module, and `--help` imports them

    import psutil

    facts = _sysctl() if sys.platform == "darwin" else _cpuinfo()
    flags = cpu_flags(facts)
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return System(
        cpu=_cpu_name(facts),
        os=f"{platform.system()} {platform.machine()}",
        usable_cores=usable_cores(),
        logical_cpus=len(allowed_cpus()),
        memory_bytes=min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())]),
        caches=_mac_caches(facts) if sys.platform == "darwin" else _linux_caches(),
        instruction_sets=[name for name, aliases in INSTRUCTION_SETS.items() if flags.intersection(aliases)],
        versions=versions,
    )


def cpu_flags(facts: dict[str, str] | None = None) -> set[str]:
    facts = facts or (_sysctl() if sys.platform == "darwin" else _cpuinfo())
    flags = {*facts.get("flags", "").split(), *facts.get("Features", "").split()}
    return flags | {key for key, value in facts.items() if value == "1"}


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        mask = os.sched_getaffinity(0)
        places = _openmp_places() if any(map(os.environ.get, BINDING_VARIABLES)) else []
        return sorted(mask.union(*places) if mask in places else mask)
    return list(range(os.cpu_count() or 1))


def _openmp_places() -> list[set[int]]:
    """Told to bind its threads, OpenMP pins the calling one to the first place, as early as `import torch`."""
    import threadpoolctl

    places = []
    for runtime in threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers:
        omp = runtime.dynlib
        if hasattr(omp, "omp_get_num_places") and omp.omp_get_proc_bind() != BIND_ALL_TO_ONE_PLACE:
            for place in range(omp.omp_get_num_places()):
                cpus = (ctypes.c_int * omp.omp_get_place_num_procs(place))()
                omp.omp_get_place_proc_ids(place, cpus)
                places.append(set(cpus))
    return places


@contextmanager
def unpinned() -> Iterator[None]:
    """For starting a process, which would inherit the one place that OpenMP pinned this thread to."""
    if not hasattr(os, "sched_setaffinity") or (pinned := os.sched_getaffinity(0)) == set(cpus := allowed_cpus()):
        yield
        return
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, pinned)


def usable_cores() -> int:
    """The least of the affinity mask, the cgroup quota and the physical cores."""
    import psutil

    cpus = allowed_cpus()
    cores = {_read(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in cpus}
    physical = len(cores) if "" not in cores else psutil.cpu_count(logical=False) or len(cpus)
    return max(1, min(len(cpus), physical, *_cpu_quotas()))


def available_memory_bytes() -> int:
    import psutil

    return min([psutil.virtual_memory().available, *(limit - used for limit, used in _memory_limits())])


def _read(path: str | Path) -> str:
    try:
        return (ROOT / path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _cgroups(controller: str) -> list[Path]:
    """This process's cgroup folders and their ancestors, since a limit on any of them binds."""
    folders = []
    for line in _read("proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            folders += [Path("sys/fs/cgroup", controllers, folder) for folder in (own, *own.parents)]
    return folders


def _cpu_quotas() -> list[int]:
    quotas = []
    for folder in _cgroups("cpu"):
        version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        quota, _, period = (_read(folder / "cpu.max") or version_1).partition(" ")
        if quota.isdigit() and period.isdigit():
            quotas.append(math.floor(int(quota) / int(period)))
    return quotas


def _memory_limits() -> list[tuple[int, int]]:
    """(limit, use) for each cgroup. Use leaves out the page cache, which is given back on demand."""
    limits = []
    for folder in _cgroups("memory"):
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        if limit.isdigit():
            stat = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
            limits.append((int(limit), int(stat.get("anon", stat.get("total_rss", 0)))))
    return limits


def _fields(text: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def _cpuinfo() -> dict[str, str]:
    return _fields(_read("proc/cpuinfo").split("\n\n")[0])


def _sysctl() -> dict[str, str]:
    command = ["/usr/sbin/sysctl", "hw", "machdep.cpu"]
    return _fields(subprocess.run(command, capture_output=True, text=True, check=False).stdout)


def _cpu_name(facts: dict[str, str]) -> str:
    name = facts.get("model name") or facts.get("machdep.cpu.brand_string")
    if not name and "CPU part" in facts:  # Linux on Arm gives numbers only
        name = f"Arm CPU {facts.get('CPU implementer')}:{facts['CPU part']}"
    name = name or platform.processor() or platform.machine()
    return " ".join(name.replace("(R)", "").replace("(TM)", "").split())


def _list_length(cpu_list: str) -> int:
    """How many CPUs a list such as '0-3,8' names."""
    spans = (part.split("-") for part in cpu_list.split(",") if part)
    return max(1, sum(int(span[-1]) - int(span[0]) + 1 for span in spans))


def _linux_caches() -> dict[str, Cache]:
    cpu = ROOT / f"sys/devices/system/cpu/cpu{allowed_cpus()[0]}"
    siblings = _list_length(_read(cpu / "topology/thread_siblings_list"))
    caches = {}
    for index in sorted(cpu.glob("cache/index*")):
        kibibytes, level = _read(index / "size").removesuffix("K"), _read(index / "level")
        is_known = kibibytes.isdigit() and int(kibibytes) >= MIN_CACHE_KIB
        if is_known and level in ("1", "2", "3") and _read(index / "type") != "Instruction":
            cores = max(1, _list_length(_read(index / "shared_cpu_list")) // siblings)
            caches[f"L{level}"] = Cache(int(kibibytes) * 1024, cores)
    return caches


def _mac_caches(facts: dict[str, str]) -> dict[str, Cache]:
    caches = {}
    for level, key in (("L1", "l1dcachesize"), ("L2", "l2cachesize"), ("L3", "l3cachesize")):
        # perflevel0 describes Apple silicon's performance cores; the plain keys, its efficiency cores.
        if size := int(facts.get(f"hw.perflevel0.{key}") or facts.get(f"hw.{key}") or 0):
            everyone = facts.get("hw.physicalcpu", "1") if level == "L3" else "1"
            caches[level] = Cache(size, int(facts.get(f"hw.perflevel0.cpusper{level.lower()}", everyone)))
    return caches
