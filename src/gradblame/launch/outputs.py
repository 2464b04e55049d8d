"""The files that a report is written to."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gradblame.launch.clashes import own_imports
from gradblame.report.codec import ReportError, to_json
from gradblame.report.files import Destination
from gradblame.report.model import KINDS, Report


@dataclass(frozen=True)
class OutputPaths:
    json: str | None = None
    html: str | None = None
    sarif: str | None = None


class Outputs:
    """Refuses, when it is made, a path that can't be written or that is one of `inputs`."""

    def __init__(self, paths: OutputPaths, rank: int | None = None, inputs: Sequence[str] = ()) -> None:
        self._files = {form: Destination(path, rank) for form, path in vars(paths).items() if path is not None}
        taken: dict[str, str] = {}
        for form, file in self._files.items():
            if file.path in map(os.path.realpath, inputs):
                raise ReportError(f"cannot write {getattr(paths, form)}: it is one of the reports that are read")
            if taken.setdefault(file.path, form) != form:
                raise ReportError(f"--{taken[file.path]} and --{form} name the same file")

    def __bool__(self) -> bool:
        return bool(self._files)

    def write_draft(self, report: Callable[[], Report]) -> None:
        """Keep the JSON current, for the endings that run no more Python: SIGKILL, a segfault, `os._exit`."""
        if (file := self._files.get("json")) and not file.is_stream:
            with suppress(ReportError):
                file.write(to_json(report()))

    def write(self, report: Report, failed: Callable[[Exception], None] | None = None) -> None:
        """With `failed`, one file's error doesn't keep the others from being written."""
        for form, file in self._files.items():
            try:
                with own_imports():
                    file.write(_FORMS[form](report))
            except Exception as error:
                if failed is None:
                    raise
                failed(error)


def _page(report: Report) -> str:
    from gradblame.render.html import render_page

    return render_page(report)


def _sarif(report: Report) -> str:
    from importlib.metadata import version

    from gradblame.explain.lessons import lesson
    from gradblame.render.sarif import render_sarif

    kinds = {finding.kind for finding in report.findings}.intersection(KINDS)
    return render_sarif(report, {kind: lesson(kind) for kind in kinds}, version("gradblame"))


_FORMS: dict[str, Callable[[Report], str]] = {"json": to_json, "html": _page, "sarif": _sarif}
