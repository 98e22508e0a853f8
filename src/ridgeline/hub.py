"""A model's files, in a folder or on Hugging Face. A file is absent only if the hub says so."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from ridgeline import store
from ridgeline.errors import InputError, first_line

CONFIG, WEIGHTS, WEIGHTS_INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
TOKENIZERS = ("tokenizer.json", "vocab.json", "spiece.model", "vocab.txt", "tokenizer.model")
MAX_JSON_BYTES = 64 * 2**20
CHECK_SPELLING = "Check the spelling, as in openai-community/gpt2. A private model needs `hf auth login`."


class UnavailableError(InputError):
    """The hub gave no file, and didn't say that the repository lacks it."""


def is_folder(source: str) -> bool:
    return os.path.isdir(source)  # noqa: PTH112  # never raises


def name_of(source: str) -> str:
    """For reports, which hold no paths."""
    path = Path(source)
    return path.resolve().name if is_folder(source) else path.stem if os.path.isfile(source) else source  # noqa: PTH113


def find(source: str, *names: str) -> Path | None:
    """Any one of these files, which is downloaded if need be. A cached one is preferred, so it works offline."""
    if is_folder(source):
        return next(filter(Path.is_file, (Path(source, name) for name in names)), None)
    import huggingface_hub

    try:
        # For each: its path, None if it was never asked for, or a mark that the commit last seen doesn't have it.
        known = {name: huggingface_hub.try_to_load_from_cache(source, name) for name in names}
    except (ValueError, OSError) as error:
        raise failure(f"Can't get {source!r:.200}", error) from None
    cached = [name for name in names if isinstance(known[name], str)]
    unknown = [name for name in names if known[name] is None]
    return next((path for name in cached + unknown if (path := _download(source, name))), None)


def _download(repository: str, name: str) -> Path | None:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except Exception as error:  # the client raises many kinds, and they vary between its versions
        if _is_absent(repository, error):
            return None
        raise failure(f"Can't get {name} of {repository!r:.200}", error) from None


def weight_files(source: str) -> list[Path]:
    """Every safetensors file, all in one folder. Empty if the model has none."""
    if not (found := find(source, WEIGHTS, WEIGHTS_INDEX)) or found.name == WEIGHTS:
        return [found] if found else []
    shards = read_json(found).get("weight_map")
    files = list(shards.values()) if isinstance(shards, dict) else []
    if not (files and all(isinstance(file, str) and Path(file).name == file for file in files)):
        raise InputError(f"{found} is damaged: its weight_map must name a file beside it for each tensor.")
    return [require(source, shard) for shard in sorted(set(files))]


def require(source: str, name: str) -> Path:
    if not (path := find(source, name) if is_folder(source) else _download(source, name)):
        raise not_found(source, name)
    return path


def not_found(source: str, name: str) -> InputError:
    if is_folder(source):
        return InputError(f"{source} has no {name}.")
    return InputError(f"{source!r:.200} on Hugging Face has no {name} (404). {CHECK_SPELLING}")


def read_json(path: Path) -> dict[str, Any]:
    with store.decoding(path, "is damaged or cut short: {}."):
        return msgspec.json.decode(store.read_text_bytes(path, MAX_JSON_BYTES), type=dict[str, Any])


def snapshots(repository: str) -> list[dict[str, Path]]:
    """The cached files of each of its commits, by name. The newest commit is first."""
    import huggingface_hub

    try:
        cache = huggingface_hub.scan_cache_dir(huggingface_hub.constants.HF_HUB_CACHE)
    except (huggingface_hub.errors.CacheNotFound, ValueError, OSError):
        return []
    commits = [
        commit
        for cached in cache.repos
        if (cached.repo_type, cached.repo_id) == ("model", repository)
        for commit in cached.revisions
    ]
    return [
        {file.file_path.relative_to(commit.snapshot_path).as_posix(): file.file_path for file in commit.files}
        for commit in sorted(commits, key=lambda commit: ("main" in commit.refs, commit.last_modified), reverse=True)
    ]


def failure(attempt: str, error: BaseException) -> UnavailableError:
    """`attempt` begins the message. The client's own hides a refusal or an outage behind "check your connection"."""
    return UnavailableError(f"{attempt} from Hugging Face: {_cause(error)}")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    codes = (getattr(getattr(each, "response", None), "status_code", None) for each in _chain(error))
    return next(filter(None, codes), None)


def _is_absent(repository: str, error: Exception) -> bool:
    import huggingface_hub
    from huggingface_hub import errors

    if not isinstance(error, errors.LocalEntryNotFoundError):
        return isinstance(error, errors.EntryNotFoundError)
    if _status(error) != 404:
        return False
    try:  # a mirror's 404 doesn't say whether it is the file that is missing, or everything
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(repository, CONFIG))
    except Exception:
        return False
    return True


def _cause(error: BaseException) -> str:
    from huggingface_hub import constants, errors

    chain, status = list(_chain(error)), _status(error)

    def came_of(kind: type[BaseException]) -> bool:
        return any(isinstance(each, kind) for each in chain)

    if came_of(errors.HFValidationError):
        return f"that is no model's name, and there is no such folder. {CHECK_SPELLING}"
    if came_of(errors.GatedRepoError):
        return f"it is gated ({status}). Accept its terms on its page, then run `hf auth login`."
    if status == 404:
        return f"it wasn't found ({status}), and there is no such folder. {CHECK_SPELLING}"
    if status == 401:  # the hub doesn't tell a stranger which
        return f"it doesn't exist, it is private, or your token was rejected (401). {CHECK_SPELLING}"
    if status == 403:
        return "access is forbidden (403). Check that your token may read it, and that no proxy blocks it."
    if status == 429:
        return "there were too many requests (429). Wait a few minutes. With `hf auth login` the limit is higher."
    if status and status >= 500:
        return f"the service is unavailable ({status}). Try again later."
    if status:
        return f"the request failed ({status}). Check HF_ENDPOINT and your proxy."
    if constants.HF_HUB_OFFLINE:
        return (
            "offline mode is on, and there is no cached copy or folder of that name. "
            "Check the spelling, or unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE."
        )
    if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError | TimeoutError):
        return f"the cache can't hold it ({error.strerror}). Point HF_HOME elsewhere."
    return f"the connection failed ({first_line(chain[-1]).rstrip('.')}). Check the network, if you are offline."
