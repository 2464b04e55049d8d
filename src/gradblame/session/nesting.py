"""A watch inside another one: which options it takes over, and how their totals add up."""

from __future__ import annotations

from dataclasses import replace

from gradblame.report.model import Report
from gradblame.report.ranks import merge
from gradblame.settings import Options


def inherited(own: Options, outer: Options) -> Options:
    """So that `--level deep`, `--focus` and `--table` reach into the script's own watch, and files have one name."""
    return replace(
        own,
        level="deep" if outer.level == "deep" else own.level,
        focus=outer.focus or own.focus,
        figures=outer.figures,
        ignore=(*own.ignore, *outer.ignore),
        libraries=(*own.libraries, *outer.libraries),
        script=outer.script,
        folder=outer.folder,
    )


def with_inner(own: Report, inner: Report) -> Report:
    """The inner watch's steps count as the later ones. Its findings are left out: they were passed on as they came."""
    first, later = own.run, inner.run
    # A watch that saw no pass has traced only the start of a step that never came.
    spans = first.watched_closely if first.passes or not later.passes else []
    shifted = [[first.steps + step for step in span] for span in later.watched_closely if later.passes]
    longest = merge([replace(own, findings=[]), replace(inner, findings=[])])
    run = replace(
        longest.run,
        ended=first.ended,
        program=first.program,
        steps=first.steps + later.steps,
        passes=first.passes + later.passes,
        skipped_updates=first.skipped_updates + later.skipped_updates,
        watched_closely=[*spans, *shifted],
    )
    return replace(longest, run=run, findings=own.findings)
