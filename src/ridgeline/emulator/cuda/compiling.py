"""Compiles one kernel of a file, and caches the result."""

import re
from collections.abc import Sequence, Set
from pathlib import Path
from typing import NamedTuple

import msgspec

from ridgeline import store, units
from ridgeline.emulator.cuda import declarations, failures, naming, toolkit
from ridgeline.emulator.cuda.failures import MAIN
from ridgeline.emulator.cuda.sources import File, Placed, Sources, implied_headers
from ridgeline.errors import InputError
from ridgeline.progress import stage

HERE = Path(__file__).parent
OPTIONS = ("-std=c++20", "-lineinfo", "-default-device", "--device-int128", "--ptxas-options=-v", "-w")
DEFINE = re.compile(r"[A-Za-z_]\w*(=[^\n\r\0]*)?", re.ASCII)
USES_STD = re.compile(r"(?<!cuda::)\bstd\s*::")
# libcu++'s abs and exp would be ambiguous beside CUDA's own, so `using namespace std` brings in only these.
USING_STD = re.compile(r"using\s+namespace\s+std\s*;")
FROM_STD = re.compile(
    r"(?<![\w:.])(numeric_limits|pair|tuple|array|is_same(?:_v)?|enable_if(?:_t)?|conditional(?:_t)?|bool_constant"
    r"|swap|clamp|make_pair)\s*[<(]"
)
ATTEMPTS = 12


class Built(msgspec.Struct, frozen=True):
    """What the cache holds."""

    ptx: str
    cubin: bytes
    entry: str
    registers: int | None
    spill_bytes: int | None


class Cached(msgspec.Struct):
    built: Built
    checksum: str


class Compiled(NamedTuple):
    name: str
    built: Built
    files: list[File]
    parameter_names: list[str]
    first_return: tuple[str, int] | None  # the file and line of the kernel's first `return`
    notes: list[str]


def compile_kernel(
    sources: Sources, kernel: str | None, arch: str, defines: Sequence[str] = (), cuda: int = toolkit.NEWEST
) -> Compiled:
    """With no name, the file's only kernel. `cuda` is NVRTC's major version."""
    if wrong := [each for each in defines if not isinstance(each, str) or not DEFINE.fullmatch(each)]:
        raise InputError(f"{wrong[0]!r:.60} isn't a macro definition. Write NAME or NAME=VALUE.")
    choice = naming.choose(sources, kernel)
    job = _Job(sources, choice, arch, defines, cuda)
    key = store.digest(job.texts(job.never), job.options, toolkit.versions(cuda))
    cached = store.read_cached(path := store.cache_dir("cuda") / f"{key}.json", Cached)
    if not cached or cached.checksum != store.digest(cached.built):
        stage(f"Compiling, {choice.name}")
        built = job.build()
        store.write_cached(path, cached := Cached(built, store.digest(built)))
    home = choice.home
    names, first_return = (home.declaration.parameter_names(), _first_return(home)) if home else ([], None)
    return Compiled(choice.name, cached.built, sources.files, names, first_return, _notes(sources, defines))


def _notes(sources: Sources, defines: Sequence[str]) -> list[str]:
    notes = [f"Compiled without {units.listing(sources.missing)}, which couldn't be found."] if sources.missing else []
    for name in sorted({each.partition("=")[0] for each in defines} & sources.macros.keys()):
        tested = re.compile(rf"(ifndef|ifdef|defined)[\s(]+{name}\b")
        if not any(tested.search(file.code) for file in sources.files):
            notes.append(f"The source has its own #define {name}, which replaces the one given.")
    return notes


def _first_return(kernel: Placed) -> tuple[str, int]:
    """Or the line after the kernel, if it has none."""
    match = re.search(r"\breturn\s*;", kernel.code)
    line = kernel.file.line_of(kernel.declaration.start + match.start()) if match else kernel.lines.stop
    return kernel.file.name, line


class _Job:
    """Decides what to leave out. Leaving something out may cause an error, but must never change what a name means."""

    def __init__(self, sources: Sources, choice: naming.Choice, arch: str, defines: Sequence[str], cuda: int) -> None:
        self.sources, self.choice, self.cuda = sources, choice, cuda
        # NVRTC's own header would see a -D, and it has plain names such as T. So it sees only those meant for it.
        early = [each for each in defines if each.startswith(("_", "NDEBUG", "CUDA_"))]
        late = [(each if "=" in each else f"{each}=1").replace("=", " ", 1) for each in defines if each not in early]
        self.options = [*OPTIONS, f"-arch={arch}", *(f"-D{each}" for each in early)]
        self.macros = [f"#define {each}\n" for each in late]
        self.roots = set(declarations.WORD.findall(" ".join([choice.name, *defines])))
        self.opens_std = {each for each in sources.outermost if USING_STD.fullmatch(each.code)}
        self.never = sources.host_code | self.opens_std | (set(sources.kernels()) - set(choice.found))
        self.broken: dict[Placed, str] = {}

    def texts(self, dropped: Set[Placed]) -> dict[str, str]:
        texts = {file.alias: file.prepared(dropped) for file in self.sources.files}
        code = "\n".join(map(declarations.code_only, texts.values()))
        opened = self._opened(code)
        macros = self.sources.expanded(code) & self.sources.macros.keys()
        in_macros = any("std" in self.sources.macros[name] for name in macros)
        uses_std = opened or in_macros or USES_STD.search(declarations.DIRECTIVE.sub("", code))
        names = ["standard.cuh"] * bool(uses_std) + ["prelude.cuh", "signature.cuh"]
        ours = {f"ridgeline_{each}": (HERE / each).read_text() for each in names}
        main = [
            *(f'#include "{each}"\n' for each in [*ours, *implied_headers(code)]),
            *(f"using std::{name};\n" for name in opened),
            *self.macros,
            f'#include "{self.sources.files[0].alias}"\n',
            f"RIDGELINE_DESCRIBE({self.choice.name})\n",
        ]
        return texts | ours | {MAIN: "".join(main)}

    def _opened(self, code: str) -> list[str]:
        """What the code takes from std without saying so."""
        if not self.opens_std:
            return []
        own = {name for each in self.sources.outermost if each not in self.never for name in each.names}
        return sorted(set(FROM_STD.findall(code)) - own)

    def build(self) -> Built:
        """First with only what the kernel mentions, which is quick. Then with all, since macros can paste names."""
        unused = self.sources.unused(self.roots, self.never)
        output = self._attempt(self.never | unused, unused)
        if not output.ptx and unused:
            output = self._attempt(self.never, unused)
        if output.ptx and not re.search(rf"^(?!.*\.extern).*\.entry {re.escape(output.entry)}\b", output.ptx, re.M):
            raise InputError(f"{self.choice.name} is declared here but not defined. Give the file that has its body.")
        if output.ptx:
            return Built(output.ptx, output.cubin, output.entry, *_resources(output))
        if failures.is_about_the_name(output.log):
            raise naming.misnamed(self.sources, self.choice)
        raise failures.explain(self.sources, output.log, self.broken)

    def _attempt(self, dropped: set[Placed], unused: Set[Placed]) -> toolkit.Output:
        """Drops the host code and the unused code that errors point into, until only the kernel's errors are left."""
        for _ in range(ATTEMPTS):
            output = toolkit.compile_program(MAIN, self.texts(dropped), self.choice.name, self.options, self.cuda)
            errors = [] if output.ptx else failures.ERROR.findall(output.log)
            blamed = [(self._blamed(alias, int(line), dropped), reason) for alias, line, reason in errors]
            broken = {e: reason for e, reason in reversed(blamed) if e and (e in unused or self._is_spare(e))}
            if not broken:
                break
            self.broken |= broken
            # Overloads, specialisations and shadowed names go too, or the kernel would quietly get one of those.
            names = {name for each in broken if not each.declaration.is_member for name in each.names}
            namesakes = {each for each in self.sources.outermost if each.names & names}
            dropped = dropped | broken.keys() | (namesakes - set(self.choice.found))
        return output

    def _is_spare(self, placed: Placed) -> bool:
        """Types and constants may be the host's. If the kernel does need one, it is then an undefined name."""
        return self.sources.device_words.isdisjoint(placed.words)

    def _blamed(self, alias: str, line: int, dropped: Set[Placed]) -> Placed | None:
        """The host's method on that line, or else the outermost declaration: no type may lose a field unseen."""
        around = [each for each in self.sources.at(alias, line) if each not in dropped]
        members = [each for each in around if each.declaration.is_member and each.declaration.is_function]
        methods = [each for each in members if self._is_spare(each) and "virtual" not in each.words]
        return next(iter(methods or around), None)


def _resources(output: toolkit.Output) -> tuple[int | None, int | None]:
    section = output.log.partition(f"Compiling entry function '{output.entry}'")[2]
    registers, spills = re.search(r"Used (\d+) registers", section), re.search(r"(\d+) bytes spill stores", section)
    return int(registers[1]) if registers else None, int(spills[1]) if spills else None
