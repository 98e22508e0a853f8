"""Which files a name stands for."""

import shutil

import huggingface_hub
import pytest

from ridgeline.errors import InputError
from ridgeline.llm import gguf_files

SPLIT = [f"Q8_0/m-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
REPOSITORY = ["README.md", "mmproj-F16.gguf", "m-bf16.gguf", "m-Q2_K_XL.gguf", "m.q4_k_m.gguf", *SPLIT]


@pytest.fixture
def fetched(tiny_gguf, tmp_path, monkeypatch):
    def download(repository, name):
        names.append(name)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        return shutil.copy(tiny_gguf, tmp_path / name)

    names = []
    monkeypatch.setattr(huggingface_hub, "list_repo_files", {"me/m-GGUF": REPOSITORY, "me/m": ["a.bin"]}.__getitem__)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return names


@pytest.mark.parametrize(
    ("model", "quants", "names"),
    [
        ("me/m-GGUF", [], ["m.q4_k_m.gguf"]),
        ("me/m-GGUF", ["BF16", "Q8_0"], ["m-bf16.gguf", *SPLIT]),
        ("me/m-GGUF:q8_0", ["Q8_0"], SPLIT),
    ],
)
def test_only_what_is_asked_for_is_fetched(fetched, model, quants, names):
    found = gguf_files.find(model, quants)
    assert (fetched, found.name, found.to_make) == (names, "me/m-GGUF", [])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("me/m-GGUF:F16", "has no F16 file. It has"),
        ("me/m-GGUF:Q2_K", "has no Q2_K file"),
        ("me/m", "use --engine transformers"),
        ("me/absent", "Can't list"),
        ("absent.gguf", "Can't read"),
    ],
)
def test_a_wrong_name_fetches_nothing(fetched, model, message):
    with pytest.raises(InputError, match=message):
        gguf_files.find(model, [])
    assert not fetched


def test_a_folder_gives_its_models_and_what_must_be_made(tiny_gguf, tmp_path):
    shutil.copy(tiny_gguf, tmp_path / "a.GGUF")
    for name in ("mmproj-a.gguf", "imatrix.gguf", "._a.gguf", "notes.txt"):
        (tmp_path / name).touch()
    found = gguf_files.find(str(tmp_path), ["F16", "Q4_0"])
    assert ([file.path.name for file in found.files], found.to_make) == (["a.GGUF"], ["Q4_0"])
    assert gguf_files.is_gguf(str(tmp_path))
    (tmp_path / "model.safetensors").touch()
    assert not gguf_files.is_gguf(str(tmp_path))


def test_a_link_keeps_its_own_name(tiny_gguf, tmp_path):
    (tmp_path / "link.gguf").symlink_to(tiny_gguf)
    assert gguf_files.find(str(tmp_path / "link.gguf"), []).name == "link.gguf"


def test_the_name_picks_the_engine():
    assert all(map(gguf_files.is_gguf, ("a.gguf", "me/m-GGUF", "me/m:Q4_0")))
    assert not any(map(gguf_files.is_gguf, ("gpt2", "me/m", "serve.py:make", "app/serve.py:make")))
