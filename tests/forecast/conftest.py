import json

import pytest
from support import require_model

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 256,
}


@pytest.fixture
def config(tmp_path):
    """Writes a two-layer decoder's config, and gives its path."""

    def write(model_type="llama", **changes):
        require_model(model_type)
        (path := tmp_path / f"{model_type}.json").write_text(json.dumps(SIZES | {"model_type": model_type} | changes))
        return str(path)

    return write
