"""Finds each kind's rules and lesson. It imports torch only for the rules."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from gradblame.report.kinds import KINDS, Kind


@cache
def _page(kind: Kind) -> Path:
    (page,) = Path(__file__).parent.glob(f"*/{kind}.md")
    return page


def _modules(part: str) -> list[ModuleType]:
    """In the order of `KINDS`."""
    names = (f"{__package__}.{folder}.{part}" for folder in dict.fromkeys(_page(kind).parent.name for kind in KINDS))
    return [import_module(name) for name in names if find_spec(name)]


def load_words() -> None:
    """Each registers its causes with `describe`."""
    _modules("words")


def rules() -> list[Any]:
    load_words()
    return [rule for module in _modules("rules") for rule in module.RULES]


def lesson(kind: Kind) -> str:
    return _page(kind).read_text(encoding="utf-8")


def format_kinds() -> str:
    """Each kind, with the sentence that opens its page."""
    rows = [f"{kind:15} {lesson(kind).splitlines()[2]}" for kind in KINDS]
    return "\n".join([*rows, "", "For the lesson: gradblame explain KIND"])


def format_lesson(kind: Kind, width: int, colour: bool) -> str:
    if not colour:
        return lesson(kind).rstrip()
    from rich.console import Console
    from rich.markdown import Markdown

    console = Console(width=min(width, 100), force_terminal=True)
    with console.capture() as page:
        console.print(Markdown(lesson(kind), code_theme="ansi_dark"))
    return page.get().rstrip()
