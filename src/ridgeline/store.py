"""Files: atomic writes, bounded reads, format versions and the cache."""

import codecs
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from ridgeline.errors import InputError, first_line, reading, warn

if TYPE_CHECKING:  # every record imports this module, so `--help` would wait for it
    from filelock import FileLock

FORMAT = 1
SCRATCH = ".ridgeline-{}.tmp"
WORD = re.compile(rb"[@-\xff]+")
T = TypeVar("T")


class Header(msgspec.Struct):
    """What a stored file claims to be, read before the rest of it."""

    format: object = None
    kind: object = None


def check_writable(path: Path) -> None:
    """Fails now, before the long work, if `write` is going to."""
    if os.path.isdir(path):  # noqa: PTH112  # never raises
        raise InputError(f"Can't write {path}: it is a folder. Give a file name.")
    try:
        tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> InputError:
    cause = "its folder doesn't exist" if isinstance(error, FileNotFoundError) else error.strerror
    return InputError(f"Can't write {path}: {cause}. Choose another place.")


def unwritable_folder(folder: Path, error: OSError) -> InputError:
    cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
    return InputError(f"Can't write to the folder {folder}: {cause}. Choose another place.")


def scratch_beside(path: Path) -> Path:
    return path.with_name(SCRATCH.format(os.urandom(6).hex()))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` only if the block succeeds."""
    target = path.resolve()  # write through a link, not over it
    scratch = scratch_beside(target)
    try:
        yield scratch
        scratch.replace(target)
    finally:
        with suppress(OSError):
            scratch.unlink()


def write(path: Path, data: bytes) -> None:
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise _unwritable(path, error) from None


def encoding_of(data: bytes, *, legacy: bool = False) -> str | None:
    """None if it isn't text. Without `legacy`, which is for files that people type, `data` may be a file's start."""
    with suppress(UnicodeError):
        text = codecs.getincrementaldecoder(encoding := json.detect_encoding(data))().decode(data, final=legacy)
        is_unmarked = encoding.endswith(("-le", "-be"))  # with no byte order mark, an array of tokens decodes too
        has_few_nuls = 20 * text.count("\0") <= len(text)  # fixed-width exports leave some
        if "".join(text[:4096].split()).isprintable() if is_unmarked else has_few_nuls:
            return encoding
    return _code_page(data) if legacy and b"\0" not in data else None


def _code_page(data: bytes) -> str | None:
    import chardet

    if [int(part) for part in chardet.__version__.split(".")[:2]] < [7, 8]:  # older ones garble short names
        raise InputError(
            f"A file isn't Unicode, and finding its code page needs chardet 7.8, not {chardet.__version__}. "
            "Save it as UTF-8, or run: pip install --upgrade chardet"
        )
    # Digits and ASCII words read alike in every code page, and would drown the few names that tell them apart.
    words = b" ".join(word for word in dict.fromkeys(WORD.findall(data)) if not word.isascii())
    eras = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC
    return chardet.detect(words, encoding_era=eras, no_match_encoding="cp1252", prefer_superset=True)["encoding"]


def read_text_bytes(path: Path, limit_bytes: int, *, legacy: bool = False, way_out: str = "Save it as UTF-8.") -> bytes:
    """A text file's content as UTF-8, whichever encoding it was saved in."""
    with reading(path), path.open("rb") as file:
        data = file.read(limit_bytes + 1)
    if len(data) > limit_bytes:
        raise InputError(f"{path} is larger than {limit_bytes // 2**20} MiB, the limit for this kind of file.")
    if not data.strip():
        raise InputError(f"{path} is empty.")
    not_text = InputError(f"{path} isn't {'' if legacy else 'UTF-8 or UTF-16 '}text, or is cut short. {way_out}")
    if not (encoding := encoding_of(data, legacy=legacy)):
        raise not_text
    try:
        text = data.decode(encoding)
    except UnicodeError:
        raise not_text from None
    if not encoding.startswith("utf"):
        warn(f"{path.name} isn't Unicode, and was read as {encoding}. If a name looks wrong, save it as UTF-8.")
    return text.encode()


def to_json(record: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n"


def check_format(version: object, path: Path) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, and this Ridgeline reads up to {FORMAT}. Upgrade Ridgeline.")
    if version != FORMAT:
        raise InputError(f"{path} has format {version!r:.40}, which Ridgeline never wrote.")


def decode(data: bytes, record: type[T], path: Path) -> T:
    """Its format is checked first, since a newer one may have other fields."""
    check_format(msgspec.json.decode(data, type=Header).format, path)
    return msgspec.json.decode(data, type=record)


@contextmanager
def decoding(path: Path, complaint: str) -> Iterator[None]:
    """A record that can't be decoded is the user's to put right. `complaint` has {} where the cause goes."""
    try:
        yield
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else first_line(error)
        raise InputError(f"{path} {complaint.format(cause)}") from None


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def cache_root() -> Path:
    import platformdirs

    return Path(os.environ.get("RIDGELINE_CACHE") or platformdirs.user_cache_dir("ridgeline")).expanduser()


def cache_dir(section: str) -> Path:
    root = cache_root()
    try:
        (root / section).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root / section).close()
    except OSError as error:
        root = Path(_stand_in(root, error.strerror).name)
        (root / section).mkdir(exist_ok=True)
    return root / section


@cache
def _stand_in(root: Path, cause: str | None) -> tempfile.TemporaryDirectory[str]:
    warn(f"Can't use the cache in {root} ({cause}), so nothing is kept. Point RIDGELINE_CACHE elsewhere.")
    return tempfile.TemporaryDirectory(prefix="ridgeline-", ignore_cleanup_errors=True)


def lock(folder: Path, part: str = "ridgeline") -> "FileLock":
    from filelock import FileLock

    return FileLock(folder / f".{part}.lock")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes a run's folder, and keeps other runs out of it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (held := lock(folder)).acquire(blocking=False)
    except TimeoutError:
        raise InputError(f"Another run is using {folder}. Stop it, or choose another folder.") from None
    except OSError as error:
        raise unwritable_folder(folder, error) from None
    try:
        yield
    finally:
        held.release()


def read_cached(path: Path, kind: type[T]) -> T | None:
    """The cached record, or None if it is absent or damaged."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        warn(f"The cache entry {path.name} is damaged and will be rebuilt.")
        return None


def write_cached(path: Path, record: object) -> None:
    try:
        write(path, to_json(record))
    except InputError as error:  # a full disk must not cost the user the result itself
        warn(f"The result isn't cached. {error}")
