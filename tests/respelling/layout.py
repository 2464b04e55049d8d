"""The same syntax tree on other lines."""

from __future__ import annotations

import ast
from random import Random

from respelling.module import blocks


def lines_joined(text: str, random: Random) -> str:
    lines = text.splitlines()
    joined = set()
    for _, block in blocks(ast.parse(text)):
        for pair in zip(block, block[1:], strict=False):
            simple = all(not hasattr(node, "body") and node.lineno == node.end_lineno for node in pair)
            if simple and pair[0].lineno + 1 == pair[1].lineno and random.random() < 0.7:
                joined.add(pair[1].lineno)
    parts = [f"; {line.lstrip()}" if number in joined else f"\n{line}" for number, line in enumerate(lines, 1)]
    return "".join(parts).lstrip("\n") + "\n"


def lines_split(text: str, random: Random) -> str:
    """Arguments go on lines of their own, some after a comment that misleads and is not ASCII."""
    tree, lines = ast.parse(text), text.encode().splitlines(keepends=True)
    quoted = {id(inner) for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for inner in ast.walk(node)}
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and id(node) not in quoted]
    breaks = {(call.end_lineno, call.end_col_offset - 1) for call in calls}
    for part in (part for call in calls for part in (*call.args, *call.keywords)):
        if not isinstance(part, ast.GeneratorExp):
            breaks.add((part.lineno, part.col_offset))
    comments = ["", "", "  # détaché exprès: .detach() ∇", "  # zero_grad(), no_grad, retain_graph=True"]
    for line, column in sorted(breaks, reverse=True):
        if random.random() < 0.6:
            old = lines[line - 1]
            lines[line - 1] = old[:column] + f"{random.choice(comments)}\n        ".encode() + old[column:]
    return b"".join(lines).decode()


LAYOUTS = [lines_joined, lines_split]
