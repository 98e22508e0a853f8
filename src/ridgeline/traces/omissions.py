"""What a trace lacks, and the profiler option that would supply it."""

from collections.abc import Iterator, Sequence

from ridgeline import units
from ridgeline.cost.rows import Scored
from ridgeline.cost.rules.attention import FLEX
from ridgeline.hardware import catalogue
from ridgeline.records import Hardware
from ridgeline.records.notes import Hint
from ridgeline.traces import arguments
from ridgeline.traces.ledger import Ledger
from ridgeline.traces.origins import Origins
from ridgeline.traces.schema import Device
from ridgeline.traces.table import CUSTOM_OP_SHORTCUT, FILL, Table

ACTIVITIES = "activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]"
WORTH_NAMING = 0.02  # of the trace's length
NO_TWINS = "--shapes-from gave no kernel its op. It needs the same model, sizes and kind of GPU."


def choose_hardware(table: Table, asked: Hardware | None) -> tuple[Hardware | None, list[str]]:
    """The roofs that apply, and what the user should know of the choice."""
    if not len(table.gpu):
        return asked, [] if asked else [
            "The trace has no GPU work and doesn't say which CPU ran it, so there are no floors. Pass --hardware "
            "local if it was this one, or the output of `ridgeline machine --json` from the one that did. If a GPU "
            f"was in use, record with {ACTIVITIES}."
        ]
    listed = table.header.devices or []
    used = [device for device in listed if device.id in table.devices] or listed[:1] or [Device()]
    name = (used[0].name or "").strip()[:100]
    found = catalogue.matches(name, used[0].memory_bytes, used[0].multiprocessors)
    names = [hardware.name for hardware in found]
    if asked:
        differs = name and found and asked.name not in (name, *names)
        return asked, [f"The trace ran on {name}, but the floors are those of {asked.name}."] if differs else []
    if len({device.name for device in used}) > 1:
        problem = "The trace ran on GPUs of different kinds"
    elif name and len(found) == 1:
        return found[0], []
    elif name:
        problem = f"The trace's GPU, {name}, " + (
            f"could be {units.listing(names, 'or')}" if found else "isn't in the catalogue"
        )
    else:
        problem = "The trace has no device name" + (
            f", though the GPU's size fits {units.listing(names, 'or')}" if found else ""
        )
    return None, [
        f"{problem}, so there are no floors. Pass --hardware with a name or a file: see `ridgeline hardware`."
    ]


def notes(ledger: Ledger, scored: Sequence[Scored], doubted: set[str], *, has_steps: bool) -> Iterator[str]:
    table = ledger.tree.table
    ops = [signature for signature in table.signatures if signature.name.startswith("aten::")]
    unknown = [item.call for item in scored if item.call.cost is None and item.call.op.args is not None]
    if not len(table.host):
        yield f"The trace has no ops, only kernels. Record with {ACTIVITIES} and record_shapes=True."
    elif ops and not any(arguments.has_shapes(signature.fields) for signature in ops):
        yield "The trace has no shapes, so its FLOPs, bytes and floors are unknown. Record with record_shapes=True."
    elif ops and not any(arguments.scalars(signature.fields) for signature in ops):
        if any(item.call.family in ("convolution", "attention", "pooling") for item in scored):
            yield (
                "The trace has no scalar arguments, such as strides and is_causal: record_shapes=True supplies them "
                "from torch 2.1 on. A convolution's output size is read off the op that follows it, where it can be."
            )
    elif any(call.name.startswith(("aten::_foreach", "aten::_fused", "aten::cat", "aten::stack")) for call in unknown):
        yield Hint(
            "Some ops on lists of tensors are uncosted: a trace drops the shapes of lists longer than 30, and the "
            "dtypes of all. No option keeps them, but ridgeline.profile on the live model does."
        )
    if any(call.name == FLEX for call in unknown):
        yield "flex_attention is uncosted: a trace omits its block mask. ridgeline.profile on the live model sees it."
    if doubted:
        yield Hint(
            f"The trace doesn't show whether the operands of {units.listing(sorted(doubted))} share memory, as in "
            "x * x. Their bytes count each operand, and a floor only the least that they could have read."
        )
    if any(signature.name == CUSTOM_OP_SHORTCUT for signature in table.signatures):
        yield (
            "torch 2.14 leaves each torch.library.custom_op out of its traces, so only the ops and kernels inside "
            "count, and no cost rule of yours applies. ridgeline.profile on the live model sees them."
        )
    if len(table.host) and not any(item.call.module and item.call.phase != "optimizer" for item in scored):
        yield Hint("The trace has no module names. Record with with_stack=True, or with_modules=True for TorchScript.")
    if not has_steps:
        yield Hint(
            "The trace has no step markers, so it is taken as a whole. Record with "
            "schedule=torch.profiler.schedule(wait=1, warmup=1, active=5), and call prof.step() after each step."
        )
    if table.peak_memory_bytes is None:
        yield Hint("The trace has no allocations, so peak memory is unknown. Record with profile_memory=True.")
    if any(exchange.assumed and exchange.bytes for exchange in ledger.exchanges):
        yield Hint(
            "The trace doesn't give every collective's group, so bus bandwidths assume the whole world where its "
            "size is known. record_shapes=True supplies sizes and groups for torch.distributed from torch 2.2 on."
        )
    if ledger.exchanges and not (table.header.distributed and table.header.distributed.rank is not None):
        yield Hint("The trace has no rank. Start the profiler after torch.distributed.init_process_group.")
    if any("Memset" in name for name in table.api_names) and not any(job.category == FILL for job in table.jobs):
        yield "The trace has no memset events although the host issued some, so their time counts as idle."
    if not all(item.call.timed for item in scored):
        yield Hint(
            "Some contractions launched no kernel that the trace holds, "
            "having run on the CPU or after recording stopped. Their FLOPs count, in rows with no floor."
        )


def of_origins(origins: Origins, wall_s: float) -> Iterator[str]:
    if origins.has_phases() and (untold_s := origins.untold_s()) > WORTH_NAMING * wall_s:
        yield Hint(f"The phase other holds {units.seconds(untold_s)} of kernels that no launch event or op places.")
    if not origins.stacks:
        return
    exact = {site.frames[-1].is_exact for site in origins.stacks.sites if site.frames}
    yield "with_stack=True slows Python, so the time between ops is longer than in a plain run."
    if not exact:
        yield Hint("The stacks hold only libraries' code, and no lines of yours.")
    elif not all(exact):
        which = "Some of its line numbers are" if any(exact) else "Its line numbers are"
        yield Hint(f"{which} where a function starts, and stand for all of it. ridgeline run gives exact lines.")
