"""One file under rewriting, and the tools that the rewrites share."""

from __future__ import annotations

import ast
import builtins
import random
import re
from collections.abc import Callable, Iterator

# Names that suggest a role which the thing doesn't have.
MISLEADING = """
    amp scaler hidden hidden2 loss loss2 val_loss optimizer opt scheduler model ema teacher target_net frozen
    detached no_grad history cache state h_prev grad_norm logits probs accelerator trainer critic generator
    buffer weight bias grad data step epoch accum_steps is_finite should_step skip unused _tmp closure engine
""".split()
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
SCOPES = (*FUNCTIONS, ast.ClassDef, ast.Lambda, *COMPREHENSIONS)


class Module:
    def __init__(self, tree: ast.Module, neighbours: list[ast.Module]) -> None:
        self.tree = tree
        self.random = random.Random(0)
        # What the other files may reach in this one.
        self.exported = {word for other in neighbours for word in words(other, variables=False)}
        self._taken = words(tree) | self.exported | set(dir(builtins))
        self._imports: dict[str, str] = {}
        for node in self.all(ast.stmt):
            node.origins = {node.lineno}

    def all(self, *types: type) -> list:
        return [node for node in ast.walk(self.tree) if isinstance(node, types)]

    def often(self) -> bool:
        return self.random.random() < 0.8

    def fresh(self, like: str | None = None) -> str:
        stem = name = like or self.random.choice(MISLEADING)
        number = 1
        while name in self._taken:
            number += 1
            name = f"{stem}{number}"
        self._taken.add(name)
        return name

    def imported(self, module: str) -> str:
        """The name under which a module can be used anywhere in this file."""
        if module not in self._imports:
            self._imports[module] = name = self.fresh(module.rpartition(".")[2])
            self.prepend(f"import {module} as {name}")
        return self._imports[module]

    def prepend(self, source: str) -> None:
        futures = sum(isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in self.tree.body)
        self.tree.body[futures:futures] = ast.parse(source).body

    def replace_statements(self, change: Callable[[ast.stmt], list[ast.stmt] | None]) -> None:
        """Innermost first. A class's own body is left alone, where a new name would become an attribute."""
        for owner, block in reversed(list(blocks(self.tree))):
            if not isinstance(owner, ast.ClassDef):
                block[:] = [new for old in block for new in _inherit(old, change(old) or [old])]

    def replace_expressions(self, change: Callable[[ast.expr], ast.expr | None]) -> None:
        """Innermost first, outside f-strings, annotations and patterns."""

        class Replacer(ast.NodeTransformer):
            def visit(self, node):
                if isinstance(node, ast.JoinedStr | ast.arg | ast.AnnAssign | ast.pattern):
                    return node
                self.generic_visit(node)
                return (change(node) if isinstance(node, ast.expr) else None) or node

        # A helper that `change` prepends must not be visited, nor shift the statements under the visitor.
        for statement in list(self.tree.body):
            Replacer().visit(statement)

    def text(self) -> str:
        return ast.unparse(ast.fix_missing_locations(self.tree)) + "\n"


Rewrite = Callable[[Module], None]


def _inherit(old: ast.stmt, new: list[ast.stmt]) -> list[ast.stmt]:
    for node in (node for statement in new for node in ast.walk(statement)):
        if isinstance(node, ast.stmt) and not hasattr(node, "origins"):
            node.origins = getattr(old, "origins", set())
    return new


def blocks(tree: ast.AST) -> Iterator[tuple[ast.AST, list[ast.stmt]]]:
    for owner in ast.walk(tree):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(owner, field, None), list) and block:
                yield owner, block


def words(tree: ast.AST, variables: bool = True) -> set[str]:
    """Every identifier. Without `variables`: attributes, keywords, imported names, and methods."""
    found = set()
    for node in ast.walk(tree):
        if variables or not isinstance(node, ast.Name | ast.arg):
            found |= {getattr(node, field, None) for field in ("id", "attr", "arg", "name", "asname")}
    return {part for word in found if isinstance(word, str) for part in word.split(".")}


def in_scope(*nodes: ast.AST) -> Iterator[ast.AST]:
    """The nodes and those under them, down to where another scope opens."""
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            yield from in_scope(*ast.iter_child_nodes(node))


def bound(*nodes: ast.AST) -> set[str]:
    """The names that these statements bind in their own scope."""
    found = set()
    for node in in_scope(*nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.ExceptHandler)) and node.name:
            found.add(node.name)
    return found


def has(node: ast.AST, *types: type) -> bool:
    return any(isinstance(inner, types) for inner in ast.walk(node))


def code(template: str, **parts: ast.AST | list[ast.stmt]) -> list[ast.stmt]:
    """Statements, in which each name among `parts` stands for that expression or block."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node):
            return parts.get(node.id, node)

        def visit_Expr(self, node):
            part = parts.get(getattr(node.value, "id", ""))
            return part if isinstance(part, list) else self.generic_visit(node)

    return Filler().visit(ast.parse(template)).body


def expression(template: str, **parts: ast.AST) -> ast.expr:
    return code(template, **parts)[0].value


def method_of(node: ast.AST) -> str | None:
    """`step` for the call `x.step(...)`, unless x is `super()`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and "super" not in words(node.func):
        # A known limit: `torch.FloatTensor` must stay the real type, so a call of it through a variable isn't seen.
        return None if re.fullmatch(r"[A-Z]\w+Tensor", node.func.attr) else node.func.attr
    return None
