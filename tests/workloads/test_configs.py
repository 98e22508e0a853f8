import json

import pytest
from support import require_transformers

from ridgeline.errors import InputError
from ridgeline.workloads import configs, huggingface
from ridgeline.workloads.options import Options

LLAMA = {"model_type": "llama", "num_hidden_layers": 2}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_as_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "mine.json").write_text(json.dumps(LLAMA | {"limit": float("inf")}), encoding=encoding)
    assert configs.is_config(str(path))
    assert huggingface.read_config(str(path), Options()).num_hidden_layers == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(LLAMA)[:-5], "isn't valid JSON"),
        (json.dumps({"hidden_size": 64}), 'needs a "model_type"'),
        (json.dumps(LLAMA | {"num_hidden_layers": 10**9}), "num_hidden_layers .* is over 512"),
        (json.dumps(LLAMA | {"text_config": {"depths": [2, 10**9]}}), "depths .* is over 512"),
        (json.dumps(LLAMA | {"num_labels": 10**9}), "num_labels"),
        (json.dumps(LLAMA | {"hidden_size": 10**30}), "hidden_size .* is over"),
        (json.dumps(LLAMA | {"num_hidden_layers": -1}), "at least 1"),
        (json.dumps(LLAMA | {"hidden_size": "wide"}), "hidden_size.* expected int, got str"),
        (json.dumps(LLAMA | {"hidden_size": 100}), r"hidden size \(100\) is not a multiple of .* heads"),
        ('{"model_type": "llama", "a": ' + '{"a": ' * 100 + "1" + "}" * 101, "nested"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_damaged_or_absurd_config_is_refused(tmp_path, text, message):
    if "expected int" in message or "multiple of" in message:
        require_transformers("5.27", "configs that check themselves")
    (path := tmp_path / "mine.json").write_text(text)
    assert configs.is_config(str(path))
    with pytest.raises(InputError, match=message):
        huggingface.read_config(str(path), Options())
