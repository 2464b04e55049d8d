"""The files that a report is written to."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

from gradblame.launch.clashes import own_imports
from gradblame.report.codec import ReportError, to_json
from gradblame.report.files import Form, destinations
from gradblame.report.kinds import KINDS
from gradblame.report.model import Report
from gradblame.report.redaction import redacted, values_given_to
from gradblame.report.versions import PYTHON, own_version


class Outputs:
    """Refuses, when it is made, a path that can't be written or that is one of `inputs`. It writes no secret."""

    def __init__(self, *, rank: int | None = None, inputs: Sequence[str] = (), **paths: str | None) -> None:
        """`paths` may have `json`, `html` and `sarif`."""
        self._files = destinations(cast("dict[Form, str | None]", paths), inputs, rank)
        self._folder = os.getcwd()
        # Read now, because the program may change `sys.path`.
        self._version = own_version() if self._files.keys() & {"json", "sarif"} else ""

    def __bool__(self) -> bool:
        return bool(self._files)

    def write_draft(self, report: Callable[[], Report]) -> None:
        """Keep the JSON current, in case the process ends with no warning: by SIGKILL, a segfault or `os._exit`."""
        if (file := self._files.get("json")) and not file.is_stream:
            with suppress(ReportError):
                file.write(self._text("json", report()))

    def write(self, report: Report, on_failure: Callable[[str], None] | None = None) -> None:
        """With `on_failure`, which gets a line to show, one file's error doesn't keep the others from being written."""
        for form, file in self._files.items():
            try:
                with own_imports():
                    file.write(self._text(form, report))
            except Exception as error:
                is_ours = not isinstance(error, ReportError)
                if on_failure is None or (is_ours and os.environ.get("GRADBLAME_RAISE")):
                    raise
                on_failure(f"internal error while writing the report: {error!r}" if is_ours else str(error))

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
