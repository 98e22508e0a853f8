"""Ways to serve or to train a model, best first. Every figure is predicted."""

import msgspec

from ridgeline import store, units


def _layout(degrees: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in degrees.items() if count > 1)


class Pool(msgspec.Struct, frozen=True, kw_only=True):
    """Like replicas of an engine."""

    replicas: int
    tp: int
    pp: int
    dp: int  # ranks of data-parallel attention
    ep: int

    @property
    def layout(self) -> str:
        shared = _layout({"tp": self.tp, "pp": self.pp, "dp": self.dp, "ep": self.ep})
        if self.replicas == 1:
            return shared or "1 GPU"
        return units.plural(self.replicas, "replica") + f" of {shared}" * bool(shared)


class Percentiles(msgspec.Struct, frozen=True):
    median: float
    p90: float
    p99: float


class ServingPlan(Pool, frozen=True, kw_only=True):
    """Latencies are means over requests. Low to high is meant to hold the real figure four times in five."""

    hardware: str
    gpus: int  # in all
    gpus_low: int | None  # that the load needs if the engine is at the fast end of its interval
    gpus_high: int | None  # and at the slow end. None if the number was given, or if no number would do
    prefill: Pool | None = None  # a separate pool. The other one then only decodes
    weights: str
    kv: str
    fits: bool | None
    meets: bool  # the limits, and carries the load
    ttft_s: float
    ttft_low_s: float
    ttft_high_s: float
    ttft_p99_s: float
    ttft_floor_s: float
    tpot_s: float
    tpot_low_s: float
    tpot_high_s: float
    tpot_p99_s: float
    tpot_floor_s: float
    latency_s: float  # of a whole request
    replayed: dict[str, Percentiles] | None = None  # ttft_s, tpot_s and latency_s, over a log's requests
    concurrency: float
    requests_per_s: float
    tokens_per_s: float  # of output, from all the GPUs
    limited_by: str  # what keeps these GPUs from taking more
    token_shares: dict[str, float]  # of tpot_s, the largest first
    memory_bytes: int  # on each GPU
    memory: dict[str, int]
    cost_per_hour: float | None
    cost_per_million_tokens: float | None  # of output
    command: str

    @property
    def layout(self) -> str:
        own = super().layout
        return f"prefill on {self.prefill.layout}; decode on {own}" if self.prefill else own

    def __repr__(self) -> str:
        return (
            f"<{self.gpus} x {self.hardware}, {self.layout}: first token {units.seconds(self.ttft_s)}, "
            f"then {units.seconds(self.tpot_s)}{'' if self.fits is not False else ', if it fitted'}>"
        )


class FrontierPoint(msgspec.Struct, frozen=True, kw_only=True):
    """No layout on this GPU gives both more tokens a GPU and more a user."""

    hardware: str
    layout: str
    concurrency: float
    tokens_per_s_user: float
    tokens_per_s_gpu: float


class ServingPlans(msgspec.Struct, kw_only=True):
    format: int = store.FORMAT
    name: str
    settings: dict[str, str | float]
    verdict: str
    notes: list[str]
    plans: list[ServingPlan]
    frontier: list[FrontierPoint]


class TrainingPlan(msgspec.Struct, frozen=True, kw_only=True):
    hardware: str
    gpus: int
    dp: int
    tp: int = 1
    pp: int = 1
    cp: int = 1
    micro_batch: int | None  # sequences. None for a profile's own batch
    accumulate: int
    shard: str
    recompute: str | None
    fits: bool | None
    step_s: float
    step_low_s: float
    step_high_s: float
    floor_s: float
    compute_s: float  # these three add up to step_s
    communication_s: float
    bubble_s: float
    tokens_per_s: float | None
    samples_per_s: float | None
    utilisation: float  # of the 16-bit peak, by the model's own FLOPs
    memory_bytes: int  # on the fullest GPU
    memory: dict[str, int]
    capacity_bytes: int | None
    hours: float | None
    cost_per_hour: float | None
    cost: float | None

    @property
    def needed_bytes(self) -> int:
        """Without what the allocator keeps only while there is room."""
        return self.memory_bytes - self.memory.get("allocator_cache", 0)

    @property
    def batch(self) -> str:
        passes = f"{self.micro_batch} x {self.accumulate}" if self.micro_batch else f"x {self.accumulate}"
        return passes + f", {self.recompute} recompute" * (self.recompute not in (None, "none"))

    @property
    def layout(self) -> str:
        sharding = {"none": "DDP", "optimizer": "ZeRO 1", "gradients": "ZeRO 2", "full": "FSDP"}[self.shard]
        copies = f"{sharding} over {self.dp * self.cp}" * (self.dp * self.cp > 1)
        return ", ".join(filter(None, (copies, _layout({"tp": self.tp, "pp": self.pp, "cp": self.cp})))) or "1 GPU"

    def __repr__(self) -> str:
        return (
            f"<{self.gpus} x {self.hardware}, {self.layout}: {units.seconds(self.step_s)} a step, "
            f"{units.size(self.memory_bytes)} each{'' if self.fits is not False else ', too much'}>"
        )


class TrainingPlans(msgspec.Struct, kw_only=True):
    format: int = store.FORMAT
    name: str
    settings: dict[str, str | float]
    verdict: str
    notes: list[str]
    plans: list[TrainingPlan]
