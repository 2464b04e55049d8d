"""Rewrites a program so that it is spelt differently and does the same."""

from __future__ import annotations

import ast
import random
from collections import defaultdict
from dataclasses import dataclass

from respelling import calls, layout, names, statements, structure
from respelling.module import Module, Rewrite

# In the order in which they apply: those that look for a plain spelling come before those that hide it.
REWRITES: dict[str, Rewrite] = {
    rewrite.__name__: rewrite for part in (calls, statements, structure, names) for rewrite in part.REWRITES
}
LAYOUTS = {change.__name__: change for change in layout.LAYOUTS}
ALL = [*REWRITES, *LAYOUTS]


@dataclass
class Respelt:
    text: str
    origins: dict[int, set[int]]
    """For each line, where the statements on it began before. Empty for a shared helper."""


def respell(files: dict[str, str], chosen: list[str], seed: str) -> dict[str, Respelt]:
    """Apply the chosen rewrites to each file of Python."""
    trees = {name: ast.parse(text) for name, text in files.items()}
    respelt = {}
    for name, text in files.items():
        module = Module(ast.parse(text), [tree for other, tree in trees.items() if other != name])
        for rewrite in (each for each in REWRITES if each in chosen):
            module.random = random.Random(f"{seed} {rewrite}")
            REWRITES[rewrite](module)
        text = module.text()
        for change in (each for each in LAYOUTS if each in chosen):
            text = LAYOUTS[change](text, random.Random(f"{seed} {change}"))
        origins = defaultdict(set)
        for before, after in zip(_statements(module.tree), _statements(ast.parse(text)), strict=True):
            last = max(after.lineno, after.body[0].lineno - 1) if hasattr(after, "body") else after.end_lineno
            for line in range(after.lineno, last + 1):
                origins[line].update(getattr(before, "origins", ()))
        respelt[name] = Respelt(text, dict(origins))
    return respelt


def _statements(tree: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
