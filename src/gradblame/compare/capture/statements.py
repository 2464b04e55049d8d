"""The program's statements for a recording. Only those that the training depends on are saved with their text."""

from __future__ import annotations

import ast
import copy
import re
import sys
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace

from gradblame.compare.edits import leading_to, statement_at
from gradblame.compare.recording import RecordedSource, Statement
from gradblame.compat.objects import namespace
from gradblame.report.redaction import redacted_code
from gradblame.source.files import SourceFile
from gradblame.source.ownership import Owner
from gradblame.source.sites import CallStack, Locator
from gradblame.source.syntax import Function

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_LONGEST = 400


def saved_sources(stacks: Collection[CallStack], locator: Locator) -> list[RecordedSource]:
    """The files that these stacks pass through, and the user's modules that those files mention."""
    sites = dict.fromkeys(site for stack in stacks for site in stack.frames if site.has_source)
    files = dict.fromkeys(site.file for site in sites)
    words = {word for file in files for word in re.findall(r"\w+", file.text or "")}
    for name, module in list(sys.modules.items()):
        path = dict.get(namespace(module), "__file__") if name.rpartition(".")[2] in words else None
        if type(path) is str and path.endswith(".py") and locator.ownership.of(path) is Owner.USER:
            files[locator.file(path)] = None
    nodes = {file: dict(_read(file, number)) for number, file in enumerate(files)}
    ran = (statement_at(nodes[site.file], site.line) for site in sites)
    needed = leading_to(filter(None, ran), [each for found in nodes.values() for each in found])

    def saved(statement: Statement, node: ast.stmt) -> Statement:
        if statement not in needed:
            return replace(statement, sets=(), uses=())
        return replace(statement, code=" ".join(redacted_code(ast.unparse(node)).split())[:_LONGEST])

    return [
        RecordedSource(file.name, file.in_library, [saved(*each) for each in found.items()])
        for file, found in nodes.items()
    ]


def _read(file: SourceFile, number: int) -> Iterator[tuple[Statement, ast.stmt]]:
    def walk(
        parent: ast.AST, names: dict[str, str], function: str, guard: tuple[str, ...]
    ) -> Iterator[tuple[Statement, ast.stmt]]:
        """`names` tells a function's variables from others of the same name. `guard` stands for the enclosing line."""
        for node in (each for block in _BLOCKS for each in getattr(parent, block, ())):
            if not isinstance(node, ast.stmt):
                yield from walk(node, names, function, guard)
                continue
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                continue
            head, own = copy.copy(node), f"{number}:{node.lineno}"
            vars(head).update({block: [] for block in _BLOCKS if hasattr(node, block)})
            inner, name, called = names, function, []
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                inner = names | {each: f"{own}:{each}" for each in _bound_in(node)}
                name = getattr(parent, "name", "") if node.name == "__init__" else node.name
                called = [f"{name}()"]
            parts, is_heading = list(ast.walk(head)), any(hasattr(node, block) for block in _BLOCKS)
            sets = {own, *(each for part in parts for each in _set_by(part, inner, name))}
            uses = {*guard, *called, *(_key(part, inner) for part in parts if _is_read(part))}
            last = max((getattr(part, "end_lineno", None) or 0 for part in parts[is_heading:]), default=0)
            # Without the constants, which may be secret, and could be guessed from a checksum.
            form = zlib.crc32(" ".join(_key(part, {}) or type(part).__name__ for part in parts).encode())
            sorted_sets, sorted_uses = (tuple(sorted(each - {""})) for each in (sets, uses))
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            yield Statement(first, max(last, node.lineno), form, None, sorted_sets, sorted_uses), head
            yield from walk(node, inner, name, (own,))

    return walk(file.tree or ast.Pass(), {}, "", ())


def _bound_in(function: Function) -> set[str]:
    nodes = list(ast.walk(function))
    bound = {_key(each, {}) for each in nodes if isinstance(each, ast.arg | ast.Name) and not _is_read(each)}
    return bound.difference(*(each.names for each in nodes if isinstance(each, ast.Global | ast.Nonlocal)))


def _is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load)


def _key(node: ast.AST, names: dict[str, str]) -> str:
    """A variable, or an attribute of any object. An item counts as its container."""
    if isinstance(node, ast.Subscript):
        return _key(node.value, names)
    word: str = getattr(node, "id", None) or getattr(node, "arg", None) or ""
    return names.get(word, word) or getattr(node, "attr", "")


def _set_by(node: ast.AST, names: dict[str, str], function: str) -> Iterator[str]:
    if isinstance(node, ast.arg) or isinstance(getattr(node, "ctx", None), ast.Store):
        yield _key(node, names)
    elif isinstance(node, ast.alias):
        yield node.asname or node.name
    elif isinstance(node, ast.Return | ast.Yield):
        yield function
    elif isinstance(node, ast.Call):
        yield f"{_key(node.func, {})}()"
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        # As in `model.eval()` and `nn.init.zeros_(bias)`.
        changed = [getattr(call.func, "value", call), *call.args[: _key(call.func, {}).endswith("_")]]
        yield from (_key(each, names) for each in changed)
