"""`--step FUNCTION` and `--step FILE:LINE`: puts a call at that place as the user's file is compiled."""

import ast
from pathlib import Path
from types import CodeType

from ridgeline.errors import InputError, first_line, reading

MARK = "__ridgeline_step__"  # a builtin
FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef


class NamedStep:
    def __init__(self, text: str, script: Path | None) -> None:
        """A file is looked for here, and beside the script."""
        file, _, line = text.rpartition(":")
        self._function, self._line, self._path = None, None, None
        if line.isdecimal() and file:
            self._line = int(line[:12])
        elif all(part.isidentifier() for part in line.split(".")):
            self._function = line.split(".")
        else:
            raise InputError(
                f"--step takes a function, FILE:LINE, optimizer, backward, module or script, not {text!r:.60}."
            )
        if file:
            beside = script.parent / file if script else Path(file)
            self._path = (Path(file) if Path(file).exists() else beside).resolve()

    def check(self) -> None:
        if path := self._path:
            with reading(Path(path.name)):
                source = path.read_bytes()
            try:
                is_found = self._mark(ast.parse(source))
            except (SyntaxError, ValueError) as error:
                raise InputError(f"{path.name} isn't Python: {first_line(error)}.") from None
            if not is_found:
                lacks = f"statement that starts on line {self._line}" if self._function is None else "such function"
                raise InputError(f"{path.name} has no {lacks}. Give --step the first line of the loop or of its body.")

    def compile(self, source: bytes, path: str) -> CodeType:
        tree = ast.parse(source, path)
        if self._path in (None, Path(path).resolve()):
            self._mark(tree)
        return compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)

    def _mark(self, tree: ast.AST) -> bool:
        is_found = False
        for parent in ast.walk(tree):
            for block in (getattr(parent, name, None) for name in ("body", "orelse", "finalbody")):
                for at, node in enumerate(block if isinstance(block, list) else ()):
                    if self._line == node.lineno and not is_found:
                        has_body = isinstance(node, (ast.For, ast.While, *FUNCTIONS))
                        is_found = _insert(node.body, 0) if has_body else _insert(block, at)  # type: ignore[arg-type]
                        break
                    names = [getattr(parent, "name", None), getattr(node, "name", None)]
                    if (
                        self._function
                        and isinstance(node, FUNCTIONS)
                        and names[-len(self._function) :] == self._function
                    ):
                        is_found = _insert(node.body, 0)
        return is_found


def _insert(block: list[ast.stmt], at: int) -> bool:
    first = block[at]
    is_docstring = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
    block.insert(at + is_docstring, ast.copy_location(ast.Expr(ast.Call(ast.Name(MARK, ast.Load()), [], [])), first))
    return True
