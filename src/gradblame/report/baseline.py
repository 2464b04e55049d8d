"""Findings that are already known, from a saved report."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import product, starmap

from gradblame.report.codec import ReportError
from gradblame.report.files import read_report
from gradblame.report.model import Finding, Report
from gradblame.report.redaction import redacted_code, redacted_text


def read_baseline(path: str | None) -> Report | None:
    try:
        return None if path is None else read_report(path)
    except ReportError as error:
        raise ReportError(f"--baseline needs a report that --json wrote: {error}") from None


class Baseline:
    """A finding is known by its kind, its file and the text of its blamed line, so lines may move.

    Each known finding covers one place only: a second line with the same text is a new finding.
    """

    def __init__(self, report: Report | None = None) -> None:
        self._unused = [*report.findings, *report.baselined] if report else []
        self._matches: dict[object, Finding] = {}

    def covers(self, finding: Finding) -> bool:
        place = finding.kind, finding.blame or fingerprint(finding)
        if place not in self._matches:
            alike = [known for known in self._unused if _is_alike(known, finding)]
            if not alike:
                return False
            self._matches[place] = max(alike, key=lambda known: known.blame == finding.blame)
            self._unused.remove(self._matches[place])
        # A note that has become a warning is new too.
        return self._matches[place].severity != "note" or finding.severity == "note"

    def applied_to(self, report: Report) -> Report:
        """The report with its known findings moved to `baselined`."""
        known = [finding for finding in report.findings if self.covers(finding)]
        news = [finding for finding in report.findings if finding not in known]
        return replace(report, run=replace(report.run, baselined=len(known)), findings=news, baselined=known)


def fingerprint(finding: Finding) -> tuple[str, ...]:
    """What stays the same when lines move, are indented or get a comment, and when the step differs.

    It is the same for a finding and for its saved copy, in which strings are hidden.
    """
    code = next((event.code for event in finding.events if event.blamed), None)
    if finding.blame is None or code is None:
        text = re.sub(r"\d+", "0", _without_lengths(redacted_text(finding.message)))
    else:
        text = "".join(_without_lengths(redacted_code(code)).split()).replace("'", '"')
    return finding.kind, finding.blame.file if finding.blame else "", text


def _is_alike(known: Finding, finding: Finding) -> bool:
    """Many lines read `loss.backward()`, so the names must match too."""
    pairs = list(product(known.names, finding.names))
    return fingerprint(known) == fingerprint(finding) and (not pairs or any(starmap(_may_be_one_name, pairs)))


def _may_be_one_name(known: str, found: str) -> bool:
    """The stars in a saved name stand for any key."""
    start, *rest = re.split(r"\*{3,}", redacted_text(known))
    return found.startswith(start) and found.endswith(rest[-1]) if rest else redacted_text(found) == start


def _without_lengths(text: str) -> str:
    """A hidden string may be a token that is replaced by a longer one. Two stars are Python's own."""
    return re.sub(r"\*{3,}", "***", text)
