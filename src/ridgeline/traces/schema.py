"""The fields of a trace that are read. The rest, which can be a whole environment, is never decoded."""

from typing import Annotated

import msgspec
from msgspec import Raw, field

ABSENT = Raw(b"")
Microseconds = Annotated[float, msgspec.Meta(gt=-1e17, lt=1e17)]
Count = Annotated[float, msgspec.Meta(gt=-1e20, lt=1e20)]
Small = Annotated[int, msgspec.Meta(ge=-1, lt=2**62)]


class Args(msgspec.Struct, gc=False, frozen=True):
    external: float = field(default=0.0, name="External id")
    correlation: float = -1.0
    sequence: float = field(default=-1.0, name="Sequence number")
    forward_thread: float = field(default=0.0, name="Fwd thread id")
    # Left as text: the same few thousand recur, and each is parsed once.
    concrete: Raw = field(default=ABSENT, name="Concrete Inputs")
    types: Raw = field(default=ABSENT, name="Input type")
    strides: Raw = field(default=ABSENT, name="Input Strides")
    dims: Raw = field(default=ABSENT, name="Input Dims")
    hierarchy: Raw = field(default=ABSENT, name="Module Hierarchy")
    stack: Raw = field(default=ABSENT, name="Call stack")
    called_from: str | None = field(default=None, name="CallFrom")
    bytes: Count | None = None
    change: Count = field(default=0.0, name="Bytes")
    address: Count = field(default=0.0, name="Addr")
    device_id: float = field(default=0.0, name="Device Id")
    allocated: Count = field(default=0.0, name="Total Allocated")
    device_type: float = field(default=0.0, name="Device Type")
    collective: str | None = field(default=None, name="Collective name")
    in_count: Count | None = field(default=None, name="In msg nelems")
    out_count: Count | None = field(default=None, name="Out msg nelems")
    group_size: Count | None = field(default=None, name="Group size")
    group: Raw = field(default=ABSENT, name="Process Group Ranks")
    dtype: Raw = ABSENT
    grid: Raw = ABSENT
    external_2021: float = field(default=0.0, name="external id")
    dims_2021: Raw = field(default=ABSENT, name="Input dims")


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Microseconds = 0.0
    dur: Annotated[float, msgspec.Meta(gt=-1e17, lt=1e13)] = 0.0
    args: Args = Args()


class Device(msgspec.Struct):
    id: int | None = None
    name: str | None = None
    memory_bytes: Small | None = field(default=None, name="totalGlobalMem")
    multiprocessors: Small | None = field(default=None, name="numSms")


class Distributed(msgspec.Struct):
    rank: Small | None = None
    world_size: Small | None = None


class RawHeader(msgspec.Struct):
    version: Raw = field(default=ABSENT, name="schemaVersion")
    devices: Raw = field(default=ABSENT, name="deviceProperties")
    distributed: Raw = field(default=ABSENT, name="distributedInfo")


class Header(msgspec.Struct):
    devices: list[Device] | None = None
    distributed: Distributed | None = None
