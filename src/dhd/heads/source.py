"""The source of a user's head, which a run keeps: to tell an edit, and to run again when asked.

Of each of the user's modules it holds only the statements that the class needs. So other heads in
the file, and a script's lines that start the training, are neither an edit nor run again.
"""

import ast
import inspect
import re
import symtable
import sys
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cache, partial
from importlib import import_module
from importlib.util import decode_source, find_spec, resolve_name
from itertools import takewhile, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent
from types import FunctionType
from typing import Any

from dhd.base.errors import DhdError, explained

Source = dict[str, str]
"""Code by the file that it would be in, such as "models/head.py"."""
STORED = "stored"
"""As a head's name, it asks for the copy of the code in the run."""

_LIBRARIES = {"dhd", "torch", *sys.stdlib_module_names}
_INSTALLED = re.compile("(site|dist)-packages")
_DOCUMENTED = (ast.FunctionDef, ast.ClassDef, ast.Module)
_WHOLE = "*"
_SCRIPT = "training_script"  # for `__main__`, which cannot be imported
_METHODS = "methods"  # the key for a class without a file


def head_source(head: type) -> Source:
    """Of a class without a file, as in a notebook, only its methods, as far as Python has them."""
    find = cache(partial(_Module.find, own_package=head.__module__.partition(".")[0]))
    wanted, modules = [(head.__module__, head.__qualname__.partition(".")[0])], set()
    for module_name, name in wanted:  # which grows
        if module := find(module_name):
            modules.add(module)
            wanted += [item for item in module.keep(name) if item not in wanted]
    if not ((own := find(head.__module__)) and own.kept):
        return {_METHODS: "\n".join(_methods(head))}
    return dict(sorted((module.file, module.text()) for module in modules))


def first_edit(stored: Source | None, current: Source | None) -> str | None:
    """The first line that differs, in words. Comments, layout and files' names do not count."""
    if stored is None or current is None:  # a built-in head, or a run that holds no source
        return None
    before, after = (sorted(map(_plain, source.values())) for source in (stored, current))
    changed = (
        "\n".join(text for text in ours if text not in theirs).splitlines()
        for ours, theirs in ((before, after), (after, before))
    )
    for old, new in zip_longest(*changed, fillvalue=""):
        if old != new:
            return f"`{old.strip()[:80]}` is now `{new.strip()[:80]}`"
    return None


def stored_class(source: Source, name: str) -> Any:
    """Run the stored code, apart from any modules of the same names, and take `module:Class`."""
    if not source or not all(re.fullmatch(r"(\w+/)*\w+\.py", file) for file in source):
        raise DhdError(f"The run holds no code of {name} that can be run. Name the class itself.")
    module, _, attribute = name.replace("__main__:", f"{_SCRIPT}:").partition(":")
    roots = {re.split("[/.]", file)[0] for file in source}

    def take_out() -> dict[str, Any]:
        return {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in roots}

    with TemporaryDirectory() as folder:
        for file, text in source.items():
            (path := Path(folder, file)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            for parent in Path(file).parents[:-1]:  # or an installed package would come first
                Path(folder, parent, "__init__.py").touch()
        present = take_out()
        sys.path.insert(0, folder)
        try:
            with explained(f"The stored code of {name} does not run", "Name the class itself."):
                return getattr(import_module(module), attribute)
        finally:
            sys.path.remove(folder)
            take_out()
            sys.modules.update(present)


class _Module:
    """One of the user's modules, and those of its top-level statements that are kept."""

    def __init__(self, name: str, path: Path) -> None:
        is_package = path.name == "__init__.py"
        self._name, self._package = name, name if is_package else name.rpartition(".")[0]
        stem = _SCRIPT if name == "__main__" else name.replace(".", "/")
        self.file = f"{stem}{'/__init__' * is_package}.py"
        text = decode_source(path.read_bytes())
        self._lines = text.split("\n")
        self._statements = [part for whole in ast.parse(text).body for part in _split(whole)]
        imports = [s for s in self._statements if isinstance(s, ast.Import | ast.ImportFrom)]
        imported = {name for statement in imports for name in _changed_names(statement, set())}
        self._changes = [_changed_names(statement, imported) for statement in self._statements]
        self.kept: set[int] = set()

    @classmethod
    def find(cls, name: str, own_package: str) -> "_Module | None":
        """None for a library's module, and for one without a Python file."""
        package = name.partition(".")[0]
        if package in _LIBRARIES and package != own_package:
            return None
        with suppress(AttributeError, ImportError, OSError, SyntaxError, TypeError, ValueError):
            if package == own_package or not _INSTALLED.search(_file_of(package)):
                return cls(name, Path(_file_of(name)))
        return None

    def keep(self, name: str) -> Iterator[tuple[str, str]]:
        """Keep what gives `name` its value. Yields the (module, name) that this needs in turn."""
        for number, changes in enumerate(self._changes):
            statement = self._statements[number]
            if isinstance(statement, ast.ImportFrom) and _WHOLE in changes:
                self.kept.add(number)
                yield self._origin(statement), name
            elif number not in self.kept and (name in changes or (name == _WHOLE and changes)):
                self.kept.add(number)
                yield from ((self._name, used) for used in _used_names(statement))
                yield from self._imports(statement)

    def text(self) -> str:
        parts: dict[tuple[int, str], None] = {}  # in order, and once where statements share a line
        for statement in (self._statements[number] for number in sorted(self.kept)):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                parts[statement.lineno, ast.unparse(statement)] = None
            else:
                first = [*getattr(statement, "decorator_list", []), statement][0].lineno
                parts[first, "\n".join(self._lines[first - 1 : statement.end_lineno])] = None
        return "\n".join(f"{code}\n" for _, code in parts)

    def _imports(self, statement: ast.stmt) -> Iterator[tuple[str, str]]:
        for node in ast.walk(statement):
            if isinstance(node, ast.Import):
                yield from ((alias.name, _WHOLE) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:  # each is a member, or else a module
                    yield self._origin(node), alias.name
                    yield f"{self._origin(node)}.{alias.name}", _WHOLE

    def _origin(self, node: ast.ImportFrom) -> str:
        with suppress(ImportError):
            return resolve_name("." * node.level + (node.module or ""), self._package)
        return ""


def _split(statement: ast.stmt) -> Iterator[ast.stmt]:
    """An import as one for each name, since another head may need more names."""
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        yield statement
        return
    for alias in sorted(statement.names, key=lambda alias: alias.name):
        part = copy(statement)
        part.names = [alias]
        yield part


def _file_of(module: str) -> str:
    if module in sys.modules:
        return getattr(sys.modules[module], "__file__", None) or ""
    spec = find_spec(module)
    return (spec and spec.origin) or ""


def _changed_names(node: ast.AST, imported: set[str]) -> set[str]:
    """The globals that a statement binds, or may alter, as `SIZES.append(3)` does."""
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.ImportFrom(module="__future__"):
            return {_WHOLE}
        case ast.alias(name=name, asname=other):
            return {other or name.partition(".")[0]}
        case (
            ast.Name(ctx=ast.Store())
            | ast.Attribute(ctx=ast.Store())
            | ast.Subscript(ctx=ast.Store())
        ):
            return {re.split(r"\W", ast.unparse(node))[0]}
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner))):
            return {re.split(r"[.\[]", ast.unparse(owner))[0]} - imported
        case ast.Lambda() | ast.comprehension():
            return set()
    return set().union(*(_changed_names(child, imported) for child in ast.iter_child_nodes(node)))


def _used_names(statement: ast.stmt) -> Iterator[str]:
    scopes = [symtable.symtable(ast.unparse(statement), "head", "exec")]
    for scope in scopes:
        scopes += scope.get_children()
        yield from (symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global())


def _methods(head: type) -> Iterator[str]:
    for owner in takewhile(lambda c: c.__module__.partition(".")[0] != "dhd", head.__mro__):
        for member in vars(owner).values():
            if isinstance(function := getattr(member, "__func__", member), FunctionType):
                with suppress(OSError, SyntaxError):
                    yield _plain(dedent(inspect.getsource(function)))


def _plain(code: str) -> str:
    """As this Python writes it, without comments and docstrings."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)
