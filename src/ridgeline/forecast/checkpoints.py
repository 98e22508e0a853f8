"""The formats that a checkpoint's config says its weights and its cache are in."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ridgeline import hub, units
from ridgeline.errors import InputError
from ridgeline.forecast.decoder import QUANTISED_BYTES, WEIGHT_BYTES, Decoder, Deployment
from ridgeline.forecast.matrices import Matrix

SIXTEEN_BITS = ("fp16", "bf16")
MODELOPT_FILE = "hf_quant_config.json"
# As people and other tools spell them.
SPELLINGS = {
    "bf16": r"bfloat16",
    "fp16": r"float16|half",
    "fp8": r"fp8[_a-z0-9]*|float8[_a-z0-9]*|fbgemm_fp8|mxfp8",
    "fp4": r"(w4a16_)?(nv|mx)fp4|float4",
    "int4": r"int4_wo|w4a16|awq|gptq|nf4",
    "int8": r"int8_wo|w8a16|eetq",
    "w8a8": r"sq|smoothquant|int8_sq",
}
LEFT_ALONE = (
    "modules_to_not_convert",
    "ignore",
    "ignored_layers",
    "exclude_modules",
    "exclude",
    "llm_int8_skip_modules",
)


class Formats(NamedTuple):
    weights: str | None = None
    kv: str | None = None
    block: int = 1  # weights that share a scale along each axis, which one GPU must hold together


def _named(text: object) -> str | None:
    word = str(text).strip().lower().removeprefix("torch.")
    return next((name for name, others in SPELLINGS.items() if re.fullmatch(f"{name}|{others}", word)), None)


def parse(option: str, text: object) -> str | None:
    """Of `weights` or `kv`, with or without dashes."""
    if text is None or str(text).strip().lower() in ("", "auto"):
        return None
    allowed = [*(QUANTISED_BYTES if option.endswith("kv") else WEIGHT_BYTES), *SIXTEEN_BITS]
    if (name := _named(text)) not in allowed:
        raise InputError(f"{option} takes {units.listing(allowed, 'or')}, not {text!r:.40}.")
    return name


def _by_bits(bits: object, *, is_float: bool = False, rounds_inputs: bool = False) -> str | None:
    if bits == 8:
        return "fp8" if is_float else "w8a8" if rounds_inputs else "int8"
    return None if bits != 4 else "fp4" if is_float else "int4"


def _tables(value: Any) -> Iterator[Mapping[str, Any]]:
    return (each for each in (value.values() if isinstance(value, Mapping) else ()) if isinstance(each, Mapping))


def _scheme(scheme: Any, *, rounds_inputs: bool = False) -> str | None:
    if not isinstance(scheme, Mapping):
        return scheme and _named(scheme)
    found = _by_bits(scheme.get("num_bits"), is_float=scheme.get("type") == "float", rounds_inputs=rounds_inputs)
    return found or _named(scheme.get("dtype"))


def _weights(table: Mapping[str, Any]) -> str | None:
    groups = (
        _scheme(g.get("weights"), rounds_inputs=bool(g.get("input_activations")))
        for g in _tables(table.get("config_groups"))
    )
    if found := [each for each in groups if each in WEIGHT_BYTES]:
        return min(found, key=WEIGHT_BYTES.__getitem__)
    if algorithm := table.get("quant_algo"):  # NVIDIA's ModelOpt
        return _named(algorithm) or ("int4" if re.match("(?i)w4|int4", str(algorithm)) else None)
    if isinstance(whole := table.get("global_quant_config"), Mapping):  # AMD's Quark
        return _scheme(whole.get("weight"))
    for width in 4, 8:  # bitsandbytes
        if table.get(f"load_in_{width}bit") or table.get(f"_load_in_{width}bit"):
            return _by_bits(width)
    bits = table.get("bits") or table.get("w_bit")
    return _by_bits(bits) if bits else _named(table.get("quant_method"))


def quantization_of(config: Mapping[str, Any], source: str) -> object:
    """ModelOpt's checkpoints keep theirs in a file beside the config."""
    for table in config, config.get("text_config"):
        if isinstance(table, Mapping) and (
            found := table.get("quantization_config") or table.get("compression_config")
        ):
            return found
    beside = hub.is_folder(source) and hub.find(source, MODELOPT_FILE)
    return hub.read_json(beside).get("quantization") if beside else None


def formats(table: object, name: str, *, is_needed: bool = True) -> Formats:
    """`table` is a config's `quantization_config`. Without `is_needed`, the user has named the weights' format."""
    if not table:
        return Formats()
    table = table if isinstance(table, Mapping) else {"quant_method": table}
    weights = _weights(table)
    if weights not in WEIGHT_BYTES:
        if not is_needed:
            return Formats()
        method, bits = table.get("quant_method"), table.get("bits")
        raise InputError(
            f"{name} is quantised in a way that has no model here "
            f"({method!r:.40}{f', {bits!s:.8} bits' * bool(bits)}). "
            f"Name the nearest format with --weights: {units.listing(list(WEIGHT_BYTES), 'or')}."
        )
    kv = _scheme(table.get("kv_cache_scheme") or table.get("kv_cache_quant_algo"))
    sides = table.get("weight_block_size")
    block = sides[0] if isinstance(sides, list) and sides and isinstance(sides[0], int) and sides[0] > 0 else 1
    return Formats(weights, kv if kv in QUANTISED_BYTES else None, block)


def _spared(table: object, matrices: Sequence[Matrix]) -> tuple[float, float]:
    """Its lists hold parts of names, patterns with stars, and regular expressions after "re:"."""
    lists = (table.get(key) for key in LEFT_ALONE) if isinstance(table, Mapping) else ()
    given = [str(each) for names in lists if isinstance(names, list) for each in names]
    parts = [
        f"^(?:{e[3:]})" if e.startswith("re:") else r"\b" + re.escape(e).replace(r"\*", ".*") + r"\b"
        for e in given
        if e
    ]
    try:
        pattern = re.compile("|".join(parts) or "$^")
    except re.error as error:
        raise InputError(f"The config's list of unquantised layers has a bad pattern: {error}.") from None

    def share(of_experts: bool) -> float:
        own = [each for each in matrices if each.is_expert == of_experts]
        left = sum(each.parameters for each in own if pattern.search(each.name.removesuffix(".weight")))
        return left and left / sum(each.parameters for each in own)

    return share(False), share(True)


def deployed(
    model: Decoder, asked: Deployment, quantization: object, name: str, matrices: Sequence[Matrix]
) -> Deployment:
    """Formats that aren't asked for are the checkpoint's. Unless that says otherwise, fp4 is for experts alone."""
    saved = formats(quantization, name, is_needed=not asked.weights)
    weights, how = asked.weights or saved.weights, asked._replace(kv=asked.kv or saved.kv)
    if weights in SIXTEEN_BITS:
        return how._replace(dtype=weights or how.dtype, weights=None)
    spared = _spared(quantization, matrices) if weights and weights == saved.weights else (0, 0)
    return how._replace(
        weights=weights, spared=(1, 0) if weights == "fp4" and model.experts > 1 and not any(spared) else spared
    )
