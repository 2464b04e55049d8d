"""The files that a report is written to."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from gradblame.launch.clashes import own_imports
from gradblame.report.codec import ReportError, to_json
from gradblame.report.files import Form, destinations
from gradblame.report.model import KINDS, Report
from gradblame.report.redaction import redacted, values_given_to
from gradblame.report.versions import PYTHON, own_version


@dataclass(frozen=True)
class OutputPaths:
    json: str | None = None
    html: str | None = None
    sarif: str | None = None


class Outputs:
    """Refuses, when it is made, a path that can't be written or that is one of `inputs`. It writes no secret."""

    def __init__(self, paths: OutputPaths, rank: int | None = None, inputs: Sequence[str] = ()) -> None:
        self._files = destinations({"json": paths.json, "html": paths.html, "sarif": paths.sarif}, inputs, rank)
        self._folder = os.getcwd()
        # Now, as the program may change `sys.path`.
        self._version = own_version() if paths.json or paths.sarif else ""

    def __bool__(self) -> bool:
        return bool(self._files)

    def write_draft(self, report: Callable[[], Report]) -> None:
        """Keep the JSON current, for the endings that run no more Python: SIGKILL, a segfault, `os._exit`."""
        if (file := self._files.get("json")) and not file.is_stream:
            with suppress(ReportError):
                file.write(self._text("json", report()))

    def write(self, report: Report, failed: Callable[[Exception], None] | None = None) -> None:
        """With `failed`, one file's error doesn't keep the others from being written."""
        for form, file in self._files.items():
            try:
                with own_imports():
                    file.write(self._text(form, report))
            except Exception as error:
                if failed is None:
                    raise
                failed(error)

    def _text(self, form: Form, report: Report) -> str:
        report = redacted(report, values_given_to(report.run.program))
        if form == "json":
            return to_json(replace(report, versions={"gradblame": self._version, "python": PYTHON, **report.versions}))
        if form == "html":
            from gradblame.render.html import render_page

            return render_page(report)
        from gradblame.kinds.catalog import lesson
        from gradblame.render.sarif import render_sarif

        kinds = {finding.kind for finding in report.findings}.intersection(KINDS)
        return render_sarif(report, {kind: lesson(kind) for kind in kinds}, self._version, self._folder)
