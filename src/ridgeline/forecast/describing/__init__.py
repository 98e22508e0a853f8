"""Learns a Hugging Face decoder's structure from traces of its decode step, and proves that nothing is left out.

No model is known by name. `probing` traces a step at three lengths, `caches` fits a formula to each kept tensor,
`attention` follows the caches to their readers, and `weights` classifies the parameters. Each raises `Unaccounted`
where a formula misses one of the traces.
"""

from typing import Any

from ridgeline.errors import first_line
from ridgeline.forecast.decoder import Decoder, Unaccounted
from ridgeline.forecast.describing import attention, caches, probing, weights
from ridgeline.forecast.describing.dataflow import FUSED_ATTENTION
from ridgeline.workloads.transformers_version import ADVICE, IS_OLD

POSITION_KEYS = ("max_position_embeddings", "max_target_positions", "max_seq_len")
# Their cache's dtype, their attention and their window are others in an old transformers.
UNLIKE_WHEN_OLD = ("ctrl", "diffllama", "gpt_neo")


def is_decoder(model: Any) -> bool:
    return model.can_generate() and not model.config.is_encoder_decoder and model.main_input_name == "input_ids"


def _first(config: Any, *keys: str) -> int | None:
    values = (getattr(config, key, None) for key in keys)
    return next((value for value in values if isinstance(value, int) and value > 0), None)


def positions_of(model: Any) -> int | None:
    return _first(model.config.get_text_config(decoder=True), *POSITION_KEYS)


def describe(model: Any) -> Decoder:
    """`model` is weightless."""
    config = model.config.get_text_config(decoder=True)
    try:
        if IS_OLD and config.model_type in UNLIKE_WHEN_OLD:
            raise Unaccounted("its code is out of date")
        found = _described(model, config)
        if IS_OLD and _first(config, "kv_lora_rank") and not any(layer.latent_width for layer in found.attention):
            raise Unaccounted("it caches whole keys and values, where an engine keeps only their latent")
    except Unaccounted as missing:
        raise Unaccounted(f"{missing}{ADVICE}") from missing
    return found


def _described(model: Any, config: Any) -> Decoder:
    positions = positions_of(model)
    try:
        prompt, probes = probing.probes(model, positions)
    except (Unaccounted, MemoryError):
        raise
    except Exception as error:  # the model's own code may raise anything
        raise Unaccounted(f"its decode step can't be traced ({first_line(error)})") from error
    growing = caches.growing(probes, model.dtype)
    readings = [attention.Reading(probe, growing) for probe in probes]
    attention.check_all_read(probes[-1], readings[-1], growing)
    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    once = weights.once_a_step(prompt, probes[0].events)
    found, *longer = (weights.classify(p.events, r, sizes, once) for p, r in zip(probes, readings, strict=True))
    if any(each != found for each in longer):
        raise Unaccounted("it has work besides attention that changes with the context")
    described = Decoder(
        parameters=sum(sizes.values()),
        hidden=_first(config, "hidden_size") or found.linears[-1].k,
        layers=_first(config, "decoder_layers", "num_hidden_layers") or 1,
        positions=positions,
        linears=found.linears,
        caches=caches.by_layer(growing, probes[0]),
        attention=attention.layers(readings, growing),
        states=tuple(caches.states(probes[0], growing, model.dtype, config)),
        mixing_flops=found.mixing_flops,
        unused=found.unused,
        plain_attention=any(event.op == FUSED_ATTENTION for event in probes[0].events),
    )
    return _with_shared_heads(described, _first(config, "num_kv_heads"))


def _with_shared_heads(model: Decoder, kv_heads: int | None) -> Decoder:
    """Falcon's code caches a copy of each key-value head for every query head. Its projection shows the true number."""
    if not kv_heads or len(model.caches) != 1 or len(model.attention) != 1:
        return model
    [cache], [layer] = model.caches, model.attention
    if cache.kv_heads <= kv_heads or (layer.heads + 2 * kv_heads) * cache.kept // 2 not in (e.n for e in model.linears):
        return model
    return model._replace(caches=[cache._replace(kv_heads=kv_heads)], attention=[layer._replace(kv_heads=kv_heads)])
