"""A model's or a tokenizer's files, in a folder or on Hugging Face."""

from pathlib import Path
from typing import Any

import msgspec

from ridgeline import store
from ridgeline.errors import InputError, first_line

MOST_JSON_BYTES = 64 * 2**20


def name_of(source: str) -> str:
    """For reports, which hold no paths."""
    return Path(source).resolve().name if is_folder(source) else source


def is_folder(source: str) -> bool:
    try:
        return bool(source) and Path(source).is_dir()
    except OSError:  # too long to be a path
        return False


def find(source: str, file: str) -> Path | None:
    """Downloads it if need be."""
    if is_folder(source):
        return path if (path := Path(source, file)).is_file() else None
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return Path(huggingface_hub.hf_hub_download(source, file))
    except (errors.EntryNotFoundError, errors.RepositoryNotFoundError, errors.HFValidationError):
        return None
    except Exception as error:  # the hub client raises many kinds, and they vary between its versions
        raise InputError(f"Can't get {file} of {source} from Hugging Face: {first_line(error)}") from None


def not_found(source: str, what: str) -> InputError:
    if is_folder(source):
        return InputError(f"{source} has no {what}.")
    return InputError(
        f"Can't get the {what} of {source!r:.200} from Hugging Face, and there is no such folder. Check the spelling "
        "(as in openai-community/gpt2) and the network; a gated model needs `hf auth login`."
    )


def read_json(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(store.read_text_bytes(path, MOST_JSON_BYTES), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged or cut short: {first_line(error)}.") from None
