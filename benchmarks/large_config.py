"""`ridgeline predict` on a Llama-70B-shaped config. Targets: 30 s, 2 GB, and counts equal to the closed form."""

import json
import sys
import tempfile
from pathlib import Path

from harness import Scorecard, measure

from ridgeline import units

C, HIDDEN, LAYERS, HEADS, KV_HEADS, V, T = 8192, 28672, 80, 64, 8, 128256, 4096
CONFIG = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "dtype": "bfloat16", "vocab_size": V}
CONFIG |= {"hidden_size": C, "intermediate_size": HIDDEN, "num_hidden_layers": LAYERS, "max_position_embeddings": 2**17}
CONFIG |= {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}


def main() -> None:
    card, D = Scorecard(), C // HEADS
    with tempfile.TemporaryDirectory() as folder:
        config, saved = Path(folder, "config.json"), Path(folder, "forecast.json")
        config.write_text(json.dumps(CONFIG))
        options = ["--hardware", "H100 SXM", "MI300X", "--seq", T, "--tp", 4, "-o", saved]
        used = measure([sys.executable, "-m", "ridgeline", "predict", config, *options])
        found = json.loads(saved.read_text())["predictions"][0]
    card.add("time (30 s)", units.seconds(used.time_s), used.time_s < 30)
    card.add("memory (2 GB)", units.size(used.peak_bytes), used.peak_bytes < 2e9)
    layers = LAYERS * (2 * T * C * (2 * C + 2 * KV_HEADS * D + 3 * HIDDEN) + 2 * C * T * (T + 1))
    for name, got, expected in (
        ("FLOPs of serving's prefill", found["serving"]["prefill_flops"], layers + 2 * C * V),
        ("KV bytes", found["serving"]["kv_bytes"], 2 * LAYERS * KV_HEADS * D * T * 2),
    ):
        card.add(name, f"{got:,} against {expected:,}", got == expected)
    # transformers may make its table of rotary angles with a matmul, of D / 2 by T.
    extra = found["matmul_flops"] - layers - 2 * T * C * V
    card.add("FLOPs of the traced step", f"the closed form and {extra:,}", extra in (0, D * T))
    card.finish()


if __name__ == "__main__":
    main()
