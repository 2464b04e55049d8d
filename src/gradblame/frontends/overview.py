"""How a training has gone so far: what `watch().report` and `%gradblame` give."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from gradblame.render.modules import format_modules
from gradblame.render.printer import screen_width
from gradblame.render.terminal import format_finding, format_summary
from gradblame.report.codec import to_json
from gradblame.report.files import Destination
from gradblame.report.model import Finding, Report
from gradblame.report.redaction import redacted, values_given_to


class Overview:
    """Print it for the findings, the table and the summary. A notebook displays the plots too. It holds no tensor."""

    def __init__(self, report: Report) -> None:
        self._report = report

    @property
    def findings(self) -> list[Finding]:
        return self._report.findings

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a `.html` file, or the report to a `.json` file.

        A file that gradblame did not write is never replaced.
        """
        from gradblame.render.html import render_page

        suffix = Path(path).suffix.lower()
        if suffix not in (".html", ".json"):
            raise ValueError(f"can't save to {os.fspath(path)!r}: the name must end in .html or .json")
        report = redacted(self._report, values_given_to(sys.argv))
        if suffix == ".html":
            Destination(os.fspath(path), "html").write(render_page(report))
        else:
            Destination(os.fspath(path), "json").write(to_json(report))

    def __repr__(self) -> str:
        report, width = self._report, screen_width(sys.stdout)
        parts = [format_finding(finding, width=width) for finding in report.findings]
        if report.modules:
            parts.append(format_modules(report, width))
        return "\n\n".join([*parts, format_summary(report, notes=True, width=width)])

    def _repr_html_(self) -> str:
        from gradblame.render.html import render_report

        return render_report(self._report)
