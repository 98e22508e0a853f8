"""`ridgeline plan`"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from ridgeline.cli import session, shared
from ridgeline.cli.shared import option
from ridgeline.errors import InputError

LOAD, LIMITS, LAYOUT, ENGINE, JOB, CLUSTER = "Load", "Limits", "Layout", "Engine", "Job", "Cluster and cost"
SECONDS = {"": 1, "s": 1, "ms": 1e-3}
COUNTS = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}


def _layout(help: str, default: str = "searched") -> Any:
    return option("N", help, default, LAYOUT)


Model = Annotated[str, typer.Argument(help="A Hugging Face name, folder or config.json.", show_default=False)]
Hardware = Annotated[list[str] | None, option("NAME...", "Names from `ridgeline hardware`, or files.", "all")]
Tp = Annotated[int | None, _layout("GPUs that share each layer: tensor parallel.")]
Pp = Annotated[int | None, _layout("Pipeline stages.")]
Prices = Annotated[
    list[str] | None,
    typer.Option("--price", metavar="GPU=PRICE", help="An hour of one GPU. Repeatable.", rich_help_panel=CLUSTER),
]
NodeGpus = Annotated[int | None, option("N", "GPUs in a node.", "those that NVLink joins, or 8", CLUSTER)]
Network = Annotated[float | None, option("N", "Gb/s from each GPU to other nodes.", "as in the vendor's node", CLUSTER)]
Top = Annotated[int, option("N", "Plans to print.", min=0)]


def _scaled(name: str, text: str | None, suffixes: Mapping[str, float], example: str) -> float | None:
    if text is None:
        return None
    from ridgeline import tables

    figure, suffix = re.fullmatch(r"(?s)(.*?)\s*([a-z]*)", text.strip().lower().replace("_", "")).groups()  # type: ignore[union-attr]
    if suffix not in suffixes or (value := tables.number(figure)) is None:
        raise InputError(f"{name} takes a number such as {example}, not {text!r:.40}.")
    return value * suffixes[suffix]


def _prices(texts: list[str] | None) -> dict[str, float] | float | None:
    pairs = (text.rpartition("=") for text in texts or ())
    found = {
        name.strip(): _scaled("--price", price.strip(" $€£"), {"": 1}, "H100 SXM=2.50") or 0 for name, _, price in pairs
    }
    if "" in found and len(texts or ()) > 1:
        raise InputError('Say which GPU each price is for, as in --price "H100 SXM=2.50".')
    return found.get("", found or None)


def serve(
    model: Model,
    more_hardware: shared.MoreHardware = None,
    hardware: Hardware = None,
    input_tokens: Annotated[float | None, option("N", "Tokens in a prompt.", panel=LOAD)] = None,
    output_tokens: Annotated[float | None, option("N", "Tokens in an answer.", panel=LOAD)] = None,
    rate: Annotated[float | None, option("N", "Requests a second.", panel=LOAD)] = None,
    concurrency: Annotated[int | None, option("N", "Users, each with one request in flight.", panel=LOAD)] = None,
    requests: Annotated[Path | None, option("CSV", "A log: lengths, and perhaps arrival times.", panel=LOAD)] = None,
    prefix_hit: Annotated[float, option("SHARE", "Of prompt tokens that the prefix cache has.", panel=LOAD)] = 0,
    ttft_s: Annotated[
        str | None,
        typer.Option(
            "--ttft-s", "--ttft", metavar="TIME", help="To the first token: 1, or 500ms.", rich_help_panel=LIMITS
        ),
    ] = None,
    tpot_s: Annotated[
        str | None,
        typer.Option(
            "--tpot-s", "--tpot", metavar="TIME", help="For each later token: 0.05, or 50ms.", rich_help_panel=LIMITS
        ),
    ] = None,
    tail: Annotated[
        bool, typer.Option("--tail", help="Apply them to p99, not the mean.", rich_help_panel=LIMITS)
    ] = False,
    tp: Tp = None,
    ep: Annotated[int | None, _layout("GPUs with experts of their own: expert parallel.")] = None,
    pp: Annotated[int | None, _layout("Pipeline stages.", "searched, or 1 with --tp")] = None,
    dp: Annotated[int | None, _layout("Ranks of data-parallel attention.", "searched, or 1 with --tp")] = None,
    replicas: Annotated[
        int | None, _layout("Copies of the engine.", "searched, or 1 with --tp and --concurrency")
    ] = None,
    disaggregate: Annotated[
        bool | None,
        typer.Option(help="Separate prefill and decode pools.", show_default="searched", rich_help_panel=LAYOUT),
    ] = None,
    engine: Annotated[str, option("NAME", "vllm, sglang or trtllm.", panel=ENGINE)] = "vllm",
    weights: Annotated[
        str | None, option("FORMAT", "fp8, fp4, int8, w8a8, int4 or bf16.", "the checkpoint's", ENGINE)
    ] = None,
    kv: Annotated[str | None, option("FORMAT", "Of the KV cache.", "fp8 with fp8 or fp4 arithmetic", ENGINE)] = None,
    max_sequences: Annotated[int | None, option("N", "In a step.", 2048, ENGINE)] = None,
    max_step_tokens: Annotated[int | None, option("N", "In a step: the prefill chunk.", 8192, ENGINE)] = None,
    measured: Annotated[
        list[Path] | None, option("FILE", "Your runs: `vllm bench serve` JSON, or a CSV. Repeatable.", panel=ENGINE)
    ] = None,
    prices: Prices = None,
    node_gpus: NodeGpus = None,
    network_gbps: Network = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    top: Top = 8,
    output: shared.ChartOutputs = None,
    json: shared.Json = False,
) -> None:
    """Find the GPUs and the layout that serve a load within your latency limits."""
    from ridgeline.planning.serving import plan_serving
    from ridgeline.report.plans import ServingView
    from ridgeline.report.writing import Outputs

    target, names = shared.target_and_hardware(model, more_hardware, hardware)
    outputs = Outputs(ServingView.formats, output, inputs=[target, *names, requests, *(measured or ())])
    with session.working():
        plans = plan_serving(
            target or model,
            hardware=names,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            concurrency=concurrency,
            rate=rate,
            ttft_s=_scaled("--ttft-s", ttft_s, SECONDS, "1 or 500ms"),
            tpot_s=_scaled("--tpot-s", tpot_s, SECONDS, "0.05 or 50ms"),
            tp=tp,
            ep=ep,
            weights=weights,
            kv=kv,
            engine=engine,
            pp=pp,
            dp=dp,
            replicas=replicas,
            disaggregate=disaggregate,
            tail=tail,
            requests=requests,
            prefix_hit=prefix_hit,
            max_sequences=max_sequences,
            max_step_tokens=max_step_tokens,
            prices=_prices(prices),
            measured=measured,
            node_gpus=node_gpus,
            network_gbps=network_gbps,
            trust_remote_code=trust_remote_code,
        )
    outputs.write(ServingView(plans.record, top), json=json)


def train(
    model: Annotated[str, typer.Argument(help="A Hugging Face name, folder or config.json, or a saved profile.")],
    more_hardware: shared.MoreHardware = None,
    hardware: Hardware = None,
    gpus: Annotated[int, option("N", "GPUs in all.")] = 8,
    seq: Annotated[int | None, option("N", "Tokens in a sequence.", panel=JOB)] = None,
    tokens: Annotated[str | None, option("N", "To train on, as in 10B: gives the hours.", panel=JOB)] = None,
    steps: Annotated[int | None, option("N", "To train for, in place of --tokens.", panel=JOB)] = None,
    global_batch: Annotated[int | None, option("N", "Sequences in a step.", "about 1M tokens", JOB)] = None,
    lora_rank: Annotated[int | None, option("N", "Train adapters only: LoRA.", panel=JOB)] = None,
    weights: Annotated[
        str | None, option("FORMAT", "Of the frozen model: int4 for QLoRA.", "the checkpoint's", JOB)
    ] = None,
    precision: Annotated[str | None, option("NAME", "mixed, fp8, or bf16 with no fp32 state.", "mixed", JOB)] = None,
    compiled: Annotated[bool, typer.Option("--compile", help="With torch.compile.", rich_help_panel=JOB)] = False,
    chunked_loss: Annotated[
        bool, typer.Option("--chunked-loss", help="Never hold all the logits.", rich_help_panel=JOB)
    ] = False,
    micro_batch: Annotated[int | None, _layout("Sequences in a forward pass.")] = None,
    accumulate: Annotated[int | None, _layout("Micro-batches in a step.", "from the global batch")] = None,
    tp: Tp = None,
    pp: Pp = None,
    cp: Annotated[int | None, _layout("GPUs that share a sequence: context parallel.", "1")] = None,
    interleave: Annotated[int | None, _layout("Virtual stages on each GPU of a pipeline.", "1")] = None,
    shard: Annotated[
        str | None, option("WHAT", "none, optimizer, gradients or full: ZeRO 0 to 3.", "searched", LAYOUT)
    ] = None,
    recompute: Annotated[str | None, option("WHAT", "none, selective or full.", "searched", LAYOUT)] = None,
    prices: Prices = None,
    node_gpus: NodeGpus = None,
    network_gbps: Network = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    top: Top = 8,
    output: shared.ChartOutputs = None,
    json: shared.Json = False,
) -> None:
    """Find the layout that trains a model fastest on so many GPUs, whether it fits, and how long it takes."""
    from ridgeline.planning.training import plan_training
    from ridgeline.report.plans import TrainingView
    from ridgeline.report.writing import Outputs

    target, names = shared.target_and_hardware(model, more_hardware, hardware)
    outputs = Outputs(TrainingView.formats, output, inputs=[target, *names])
    with session.working():
        plans = plan_training(
            target or model,
            hardware=names,
            gpus=gpus,
            seq=seq,
            micro_batch=micro_batch,
            accumulate=accumulate,
            tp=tp,
            pp=pp,
            shard=shard,
            recompute=recompute,
            lora_rank=lora_rank,
            tokens=_scaled("--tokens", tokens, COUNTS, "10B or 1e10"),
            global_batch=global_batch,
            cp=cp,
            interleave=interleave,
            precision=precision,
            weights=weights,
            compiled=compiled,
            chunked_loss=chunked_loss,
            steps=steps,
            prices=_prices(prices),
            node_gpus=node_gpus,
            network_gbps=network_gbps,
            trust_remote_code=trust_remote_code,
        )
    outputs.write(TrainingView(plans.record, top), json=json)


VERBS = (serve, train)
