import json

import pytest

from ridgeline.forecast.decoder import Attention, Cache, Decoder, Linear
from ridgeline.forecast.matrices import Matrix
from ridgeline.planning import models

VOCABULARY = 128256


def decoder(layers, hidden, inner, heads, experts=1):
    """In Llama's style, with 8 key-value heads of 128. A token picks two experts."""
    mlp = {"experts": experts, "rows_a_token": min(2, experts)}
    linears = [Linear(hidden + 2048, hidden, layers), Linear(hidden, hidden, layers)]
    linears += [Linear(experts, hidden, layers)] * (experts > 1)
    linears += [Linear(2 * inner, hidden, layers, **mlp), Linear(hidden, inner, layers, **mlp)]
    linears.append(Linear(VOCABULARY, hidden, head=True))
    parameters = sum(each.parameters for each in linears) + (VOCABULARY + 2 * layers + 1) * hidden
    caches, attention = [Cache(layers, 8, 256)], [Attention(layers, heads, 8, 256, 256)]
    return Decoder(parameters, hidden, layers, 131072, linears, caches, attention)


def matrices(model):
    hidden, inner = model.hidden, model.linears[-2].k
    sizes = {
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (1024, hidden),
        "self_attn.v_proj": (1024, hidden),
        "self_attn.o_proj": (hidden, hidden),
    }
    sizes |= {"mlp.gate_proj": (inner, hidden), "mlp.up_proj": (inner, hidden), "mlp.down_proj": (hidden, inner)}
    stacks = {name: model.experts if "mlp" in name else 1 for name in sizes}
    return [
        Matrix(f"model.layers.{at}.{name}.weight", *size, stacks[name], stacks[name] > 1)
        for at in range(model.layers)
        for name, size in sizes.items()
    ]


DECODERS = {
    "8b": decoder(32, 4096, 14336, 32),
    "70b": decoder(80, 8192, 28672, 64),
    "moe": decoder(32, 4096, 2048, 32, 64),
}


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The path of a config whose description is known, since tracing a large one takes seconds."""
    folder, described = tmp_path_factory.mktemp("models"), models._described

    def path(size, **config):
        (file := folder / f"{size}{len(list(folder.iterdir()))}.json").write_text(
            json.dumps({"model_type": "llama", "size": size} | config)
        )
        return str(file)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            models,
            "_described",
            lambda *given: (
                (DECODERS[size], matrices(DECODERS[size])) if (size := given[2].get("size")) else described(*given)
            ),
        )
        yield path
