"""Sets `ridgeline predict`'s serving figures beside a real run's, for every causal LM that transformers has.

`make sweep-decoders` runs it, or with TYPES="llama mamba" only those. It exits 1 if a figure is wrong, or if under 90%
of the models that run are exact.
"""

import sys
import tempfile
from collections import Counter
from unittest.mock import patch

import torch
import transformers
from forecast import real_runs, tiny_configs

from ridgeline.errors import InputError, first_line
from ridgeline.forecast import serving, targets
from ridgeline.forecast.decoder import Deployment
from ridgeline.hardware import choice
from ridgeline.workloads.options import Options

CONTEXTS = 8, 48  # within and past the tiny configs' windows and top k, where chunks and compressed groups end
MAX_PARAMETERS, MIN_EXACT = 3e7, 0.9
EXACT, REFUSED, DIFFERS, WRONG, NOT_RUN = "exact", "refused", "differs for a known reason", "wrong", "doesn't run"
# Only the prompt's FLOPs may differ, and these don't count as exact.
KNOWN = {"moshi": "transformers gives its cache a window, and leaves that out of a prompt's mask"}
H100, BF16 = choice.resolve("H100 SXM"), Deployment("bf16")


def real_steps(config):
    with torch.device("meta"):
        parameters = getattr(transformers, config.architectures[0])._from_config(config).num_parameters()
    if parameters > MAX_PARAMETERS:
        raise ValueError(f"its config shrinks only to {parameters:,} parameters")
    model = real_runs.build(config)
    return [real_runs.run(model, context) for context in CONTEXTS]


def served_steps(model, real):
    found = (serving.serve(model, BF16, H100, 1, context) for context in CONTEXTS)
    return [
        real_runs.Step(each.kv_bytes, each.decode_flops, like and like.prefill_flops and each.prefill_flops)
        for each, like in zip(found, real, strict=True)
    ]


def _described(config):
    """What the command serves, given the saved config."""
    with tempfile.TemporaryDirectory() as folder, patch.object(serving, "serve") as serve:
        config.save_pretrained(folder)
        forecast = targets.forecast(folder, Options(seq=CONTEXTS[-1], dtype="bf16"), [H100], "eager", BF16)
    if not serve.called:
        raise InputError(" ".join(forecast.notes))
    return serve.call_args.args[0]


def judge(model_type):
    try:
        real = real_steps(tiny_configs.tiny_config(model_type))
    except Exception as error:
        return NOT_RUN, first_line(error)
    try:
        ours = served_steps(_described(tiny_configs.tiny_config(model_type)), real)
    except InputError as error:
        return REFUSED, str(error)
    if ours == real:
        return EXACT, ""
    if model_type in KNOWN and [step[:2] for step in ours] == [step[:2] for step in real]:
        return DIFFERS, KNOWN[model_type]
    return WRONG, f"{ours} against {real}"


def main(model_types):
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    verdicts = Counter()
    for model_type in model_types:
        verdict, why = judge(model_type)
        verdicts[verdict] += 1
        print(f"{model_type:28} {verdict}{': ' * bool(why)}{why}", flush=True)
    share = verdicts[EXACT] / max(1, verdicts.total() - verdicts[NOT_RUN])
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    print(f"{share:.1%} of those that run are exact, with transformers {transformers.__version__}.")
    return int(bool(verdicts[WRONG]) or share < MIN_EXACT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or tiny_configs.MODEL_TYPES))
