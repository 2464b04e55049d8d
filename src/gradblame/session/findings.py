"""The findings of one watch: merged by cause, silenced as the user asks, and put in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gradblame.report.kinds import KINDS, Kind
from gradblame.report.model import SEVERITIES, Finding
from gradblame.settings import not_one_of
from gradblame.source.ignores import ignored_at
from gradblame.source.sites import Locator

# A fault of the first kind causes those of the others, which are then not reported.
_SYMPTOMS: dict[Kind, tuple[Kind, ...]] = {
    "stale-graph": ("graph-leak",),
    "unset-memory": ("non-finite", "lost-update"),
    "non-finite": ("lost-update",),
    "blow-up": ("non-finite", "lost-update"),
}
# These say that the run is ruined, which an earlier fault explains better, unless that fault is harmless to it.
_OUTCOMES: tuple[Kind, ...] = ("blow-up", "dead-layer")
_HARMLESS: tuple[Kind, ...] = ("graph-leak", "wrong-mode", "bad-load")


class Findings:
    def __init__(self, ignore: Sequence[Kind], locator: Locator) -> None:
        self._ignore = ignore
        self._locator = locator
        self._by_cause: dict[object, Finding] = {}

    def add(self, finding: Finding) -> Finding | None:
        """The finding as it is kept, if it is new."""
        cause = _cause(finding)
        known = self._by_cause.get(cause)
        if known is not None and _rank(known) <= _rank(finding):
            self._by_cause[cause] = replace(known, count=known.count + 1)
            return None
        causes = (each for each in self._by_cause.values() if each.severity != "note")
        if any(_follows_from(finding, each) for each in causes) or self.is_silenced(finding):
            return None
        misspelt = [
            not_one_of("kind", word, KINDS) for word in ignored_at(finding.blame, self._locator) if word not in KINDS
        ]
        notes = [f"the `gradblame: ignore` comment there has an {complaint}" for complaint in misspelt]
        self._by_cause[cause] = replace(finding, notes=[*finding.notes, *notes])
        return self._by_cause[cause]

    def is_silenced(self, finding: Finding) -> bool:
        return finding.kind in self._ignore or finding.kind in ignored_at(finding.blame, self._locator)

    def in_order(self) -> list[Finding]:
        """The most severe first, and then the earliest, because causes come before their effects."""
        return sorted(list(self._by_cause.values()), key=_rank)


def _follows_from(finding: Finding, cause: Finding) -> bool:
    if finding.kind in _OUTCOMES and finding.severity != "error":
        return cause.kind not in _HARMLESS
    if (cause.kind, finding.kind) == ("cut-gradient", "lost-update"):
        return finding.blame == cause.blame or not set(finding.names).isdisjoint(cause.names)
    return finding.kind in _SYMPTOMS.get(cause.kind, ())


def _rank(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)


def _cause(finding: Finding) -> object:
    return finding.kind, finding.blame or (finding.message, *((each.file, each.line) for each in finding.events))
