"""The lesson behind each kind of fault. The pages beside this file are also the manual's."""

from __future__ import annotations

from importlib.resources import files

from gradblame.report.model import KINDS, Kind


def lesson(kind: Kind) -> str:
    return (files(__name__) / f"{kind}.md").read_text(encoding="utf-8")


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
