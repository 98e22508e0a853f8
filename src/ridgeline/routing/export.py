"""Policies as Python and C that need nothing of ours. Users' names go in only as quoted strings."""

import keyword
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ridgeline import tables
from ridgeline.records.policy import Policy, Rule
from ridgeline.records.routing import PolicyTable
from ridgeline.routing.timings import Timings

INDENT = "    "
CHIP_COLUMNS = "name,gpu_cores,cpu_cores,anchor,anchor_gpu_cores,basis,q,q_bandwidth,margin,compute,bandwidth,policy"
# The chips' rows, or a plan in which nothing has been filled in or noted.
SHEETS = re.compile(rb"\A(?:%b\r?\n|.+,backend,ok,ms\r?\n(?:.+,1,\r?\n)*+\Z)" % CHIP_COLUMNS.encode())


def measured_sheet(backends: Sequence[str]) -> re.Pattern[bytes]:
    """What `route measure` writes, with no other library's timings and no second run added to it."""
    names = "|".join(map(re.escape, backends))
    return re.compile(rf"\Apass,M,K,N,backend,ok,ms\r?\n(?:(?:\d+,){{4}}(?:{names}),[01],[-+.e\d]*\r?\n)*+\Z".encode())


def _identifiers(names: Sequence[str], reserved: Sequence[str] = ()) -> dict[str, str]:
    """ASCII, and distinct even in upper case."""
    made: dict[str, str] = {}
    for name in names:
        word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        word = word if word[:1].isalpha() else f"x{word}"
        while word.upper() in map(str.upper, made.values()) or word in reserved:
            word += "_" if word in reserved else "2"
        made[name] = word
    return made


def _quoted(text: str) -> str:
    """For C. A question mark could start a trigraph."""
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in text.encode(errors="replace"))
    return '"' + "".join(plain) + '"'


def _test(rule: Rule, variables: Mapping[str, str]) -> str:
    bound = repr(rule.at_most).removesuffix(".0")
    above, below = ([variables[name] for name in rule.factors(sign)] for sign in (1, -1))
    return f"{' * '.join(above)} <= {' * '.join([bound, *below])}"


def _python_body(rule: Rule | str, variables: Mapping[str, str], depth: int = 1) -> Iterator[str]:
    while isinstance(rule, Rule):
        yield f"{INDENT * depth}if {_test(rule, variables)}:"
        yield from _python_body(rule.then, variables, depth + 1)
        rule = rule.otherwise
    yield f"{INDENT * depth}return {rule!a}"


def _c_body(rule: Rule | str, variables: Mapping[str, str], enums: Mapping[str, str], depth: int = 1) -> Iterator[str]:
    while isinstance(rule, Rule):
        yield f"{INDENT * depth}if ({_test(rule, variables)}) {{"
        yield from _c_body(rule.then, variables, enums, depth + 1)
        yield f"{INDENT * depth}}}"
        rule = rule.otherwise
    yield f"{INDENT * depth}return {enums[rule]};"


def _file(lines: Sequence[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()


def _parts(document: Policy | PolicyTable) -> tuple[list[Policy], str]:
    if isinstance(document, Policy):
        return [document], f"Written by Ridgeline from {document.origin} timings:"
    return [entry.policy for entry in document.entries], "Written by Ridgeline from estimated timings, such as"


def code(document: Policy | PolicyTable, path: Path) -> bytes:
    return python(document) if path.suffix.lower() == ".py" else c_header(document, path.stem)


def python(document: Policy | PolicyTable) -> bytes:
    policies, credit = _parts(document)
    variables = _identifiers(policies[0].sizes, [*keyword.kwlist, "chip", "gpu_cores", "cpu_cores", "CHIPS"])
    parameters = ", ".join(variables.values())
    lines = [ascii(f"{credit} {policies[0].source}")]  # in a comment, "coding=x" would name an encoding
    for at, policy in enumerate(policies):
        name = "choose" if isinstance(document, Policy) else f"_policy_{at}"
        lines += ["", "", f"def {name}({parameters}):", *_python_body(policy.rule, variables)]
    if isinstance(document, PolicyTable):
        lines += ["", "", "# By the anchor's name and GPU cores, and the slowdowns of compute and bandwidth."]
        lines.append("POLICIES = {")
        for at, entry in enumerate(document.entries):
            key = entry.anchor.name, entry.anchor.gpu_cores, entry.compute, entry.bandwidth
            lines.append(f"{INDENT}{key!a}: _policy_{at},")
        lines += ["}", "# By name, GPU cores and CPU cores.", "CHIPS = {"]
        for row in document.chips:
            chip = row.slowdown.chip
            lines.append(f"{INDENT}{(chip.name, chip.gpu_cores, chip.cpu_cores)!a}: _policy_{row.entry},")
        lines += ["}", "", "", f"def choose(chip, gpu_cores, cpu_cores, {parameters}):"]
        lines.append(f"{INDENT}return CHIPS[chip, gpu_cores, cpu_cores]({parameters})")
    return _file(lines)


def c_header(document: Policy | PolicyTable, name: str) -> bytes:
    """Everything in it starts with `name`. A parameter ends in an underscore, so that none is a keyword or a macro."""
    (policies, credit), prefix = _parts(document), _identifiers([name])[name].lower()
    backends = list(dict.fromkeys(backend for policy in policies for backend in policy.backends))
    variables = {size: f"{word}_" for size, word in _identifiers(policies[0].sizes).items()}
    enums = {backend: f"{prefix}_{word}".upper() for backend, word in _identifiers(backends).items()}
    kind, guard = f"enum {prefix}_backend", f"{prefix.upper()}_H_"
    parameters = ", ".join(f"double {variable}" for variable in variables.values())
    unused = INDENT + ", ".join(f"(void){variable}" for variable in variables.values()) + ";"
    lines = [f"// {credit} {_quoted(policies[0].source)}", f"#ifndef {guard}", f"#define {guard}", ""]
    lines += [f"{kind} {{ {', '.join(enums.values())} }};", ""]
    lines += [f"static inline const char *{prefix}_name({kind} backend) {{"]
    lines += [f"{INDENT}static const char *const names[] = {{{', '.join(map(_quoted, backends))}}};"]
    lines += [f"{INDENT}return names[backend];", "}"]
    for at, policy in enumerate(policies):
        function = f"{prefix}_choose" if isinstance(document, Policy) else f"{prefix}_policy_{at}"
        body = _c_body(policy.rule, variables, enums)
        lines += ["", f"static inline {kind} {function}({parameters}) {{", unused, *body, "}"]
    if isinstance(document, PolicyTable):
        lines += ["", f"typedef {kind} {prefix}_policy({parameters});", *_c_tables(document, prefix)]
    return _file([*lines, "", "#endif"])


def _c_tables(table: PolicyTable, prefix: str) -> Iterator[str]:
    choose = f"{prefix}_policy *choose;"
    yield f"\nstatic const struct {{ const char *anchor; int gpu_cores; double compute, bandwidth; {choose} }}"
    yield f"{prefix}_policies[] = {{"
    for at, entry in enumerate(table.entries):
        cells = _quoted(entry.anchor.name), entry.anchor.gpu_cores, entry.compute, entry.bandwidth
        yield f"{INDENT}{{{', '.join(map(str, cells))}, {prefix}_policy_{at}}},"
    yield f"}};\n\nstatic const struct {{ const char *name; int gpu_cores, cpu_cores; {choose} }}"
    yield f"{prefix}_chips[] = {{"
    for row in table.chips:
        chip = row.slowdown.chip
        yield f"{INDENT}{{{_quoted(chip.name)}, {chip.gpu_cores}, {chip.cpu_cores}, {prefix}_policy_{row.entry}}},"
    yield "};"


def chip_rows(table: PolicyTable) -> bytes:
    rows: list[Sequence[object]] = [CHIP_COLUMNS.split(",")]
    for row in table.chips:
        s = row.slowdown
        names = s.chip.name, s.chip.gpu_cores, s.chip.cpu_cores, s.anchor.name, s.anchor.gpu_cores, s.basis
        rows.append((*names, round(s.q, 4), round(s.q_bandwidth, 4), s.margin, s.compute, s.bandwidth, row.entry))
    return tables.to_csv(rows)


def template(planned: Timings) -> bytes:
    """A timings file with its times left to fill in."""
    rows: list[Sequence[object]] = [[*planned.sizes, "backend", "ok", "ms"]]
    for point, times in zip(planned.points.tolist(), planned.ms, strict=True):
        sizes = [int(size) if size.is_integer() else size for size in point]
        rows += [[*sizes, name, 1, ""] for name, ms in zip(planned.backends, times, strict=True) if not math.isnan(ms)]
    return tables.to_csv(rows)
