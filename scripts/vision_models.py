"""The models of ../shared/data/planning/vision.csv, in transformers' implementations, without weights."""

from collections import Counter
from functools import cache

import planning_data
import torch
import transformers
from torch._subclasses.fake_tensor import FakeTensorMode

from ridgeline.forecast import tracing
from ridgeline.workloads import weightless

RESNETS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
CONVNEXTS = {"tiny": (96, 9), "small": (96, 27), "base": (128, 27), "large": (192, 27)}  # width, third stage's depth
EFFICIENTNETS = {"b0": (1.0, 1.0, 1280), "b2": (1.1, 1.2, 1408), "b4": (1.4, 1.8, 1792)}
REGNETS = {
    "regnetx_032": ("x", (2, 6, 15, 2), (96, 192, 432, 1008), 48),
    "regnety_040": ("y", (2, 6, 12, 2), (128, 192, 512, 1088), 64),
    "regnety_160": ("y", (2, 4, 11, 1), (224, 448, 1232, 3024), 112),
}
SWINS = {"tiny": (96, 6), "small": (96, 18), "base": (128, 18)}
VITS = {"tiny": (192, 12), "small": (384, 12), "base": (768, 12), "large": (1024, 24)}
GPUS = {"RTX PRO 6000 Max-Q": "RTX PRO 6000 Max-Q Workstation"}
_TRACED = {}
FAMILIES = ("resnet", "convnext", "efficientnet", "mobilenet", "regnet", "swin", "vit")


def family_of(name):
    return next(family for family in FAMILIES if name.startswith(family))


def _settings(name, image_size):
    kind, size, *rest = [*name.split("_"), ""]
    match family_of(name):
        case "resnet":
            layers = int(name.removeprefix("resnet"))
            widths = [(64 if layers < 50 else 256) * 2**stage for stage in range(4)]
            block = "basic" if layers < 50 else "bottleneck"
            return "resnet", {"depths": list(RESNETS[layers]), "hidden_sizes": widths, "layer_type": block}
        case "convnext":
            width, depth = CONVNEXTS[size]
            return kind, {"depths": [3, 3, depth, 3], "hidden_sizes": [width * 2**stage for stage in range(4)]}
        case "efficientnet":
            keys = "width_coefficient", "depth_coefficient", "hidden_dim"
            return kind, dict(zip(keys, EFFICIENTNETS[size], strict=True))
        case "mobilenet":
            return "mobilenet_v2", {"depth_multiplier": int(size) / 100, "tf_padding": False}
        case "regnet":
            block, depths, widths, group = REGNETS[name]
            return "regnet", {"layer_type": block, "depths": depths, "hidden_sizes": widths, "groups_width": group}
        case "swin":
            width, depth = SWINS[size]
            heads = [width // 32 * 2**stage for stage in range(4)]
            return kind, {"embed_dim": width, "depths": [2, 2, depth, 2], "num_heads": heads}
    width, layers = VITS[size]
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": width // 64}
    return kind, sizes | {"num_hidden_layers": layers, "patch_size": int(rest[0][5:]), "image_size": image_size}


@cache
def _built(name, image_size, layout):
    kind, settings = _settings(name, image_size)
    config = transformers.AutoConfig.for_model(kind, num_labels=1000, **settings)
    with torch.device("meta"):
        model = transformers.AutoModelForImageClassification.from_config(config).to(memory_format=layout)
    with FakeTensorMode(allow_non_fake_inputs=True) as fake:
        weightless.replace_meta(model)
    return model, fake


def step_of(row):
    """What timm's benchmark times: a forward pass, or with it a backward pass."""
    layout = torch.channels_last if row["layout"] == "nhwc" else torch.contiguous_format
    size = int(row["image_size"])
    model, fake = _built(row["model"], size if "vit" in row["model"] else None, layout)
    assert abs(model.num_parameters() / 1e6 / row["params_m"] - 1) < 0.02, row["model"]
    with fake:
        images = torch.empty(int(row["batch"]), 3, size, size).to(memory_format=layout)

    def step():
        with fake, torch.set_grad_enabled(row["mode"] == "train"):
            with torch.autocast("cpu", torch.float16):
                logits = model.train(row["mode"] == "train")(images).logits
            if model.training:
                logits.float().sum().backward()
                model.zero_grad()

    return step


def _key(row):
    return tuple(row[key] for key in ("model", "mode", "layout", "batch", "image_size"))


def runs():
    """Eager ones. A trace takes a second, so for each model and way of running it, those with the commonest sizes."""
    rows = [row for row in planning_data.records("vision") if not row["compiled"]]
    commonest = {key[:3]: key for key, _ in reversed(Counter(map(_key, rows)).most_common())}
    chosen = (row for row in rows if _key(row) == commonest[_key(row)[:3]])
    return [row | {"family": family_of(row["model"]), "gpu": GPUS.get(row["gpu"], row["gpu"])} for row in chosen]


def traced(row):
    if (key := _key(row)) not in _TRACED:
        _TRACED[key] = tracing.trace(step_of(row), row["model"])
    return _TRACED[key]
