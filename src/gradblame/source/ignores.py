"""The `# gradblame: ignore[KIND]` comments."""

from __future__ import annotations

import ast
import re

from gradblame.report.model import Place
from gradblame.source.sites import Locator
from gradblame.source.syntax import source_nodes

_IGNORE = re.compile(r"#\s*gradblame:\s*ignore\[([^]]*)\]")


def ignored_at(place: Place | None, locator: Locator) -> list[str]:
    """The kinds in a comment on that line, or on another line of its statement."""
    file = next((file for file in locator.user_files() if place and file.name == place.file), None)
    if place is None or file is None or "gradblame" not in (file.text or ""):
        return []
    lines = {place.line}
    for piece in source_nodes(file):
        span = range(piece.line, (piece.node.end_lineno or piece.line) + 1)
        if isinstance(piece.node, ast.stmt) and not hasattr(piece.node, "body") and place.line in span:
            lines.update(span)
    comments = (found for line in lines for found in _IGNORE.findall(file.line(line) or ""))
    return [word for comment in comments for word in comment.replace(",", " ").split()]
