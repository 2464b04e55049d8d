"""Shows each event to the rules that subscribe to it, and passes their requests on to the recorder."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gradblame.causes.base import Cause
from gradblame.record.events import Request
from gradblame.record.evidence import Evidence
from gradblame.rules.base import Found, Rule


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    # Whether the search for its names ran into its limit.
    cut_short: bool


class Dispatcher:
    def __init__(
        self,
        rules: Iterable[type[Rule]],
        evidence: Evidence,
        grant: Callable[[Request], None],
        caught: Callable[[Exception], None],
    ) -> None:
        self._evidence = evidence
        self._grant = grant
        self._caught = caught
        self._broken: set[Rule] = set()
        self._handlers: dict[type, list[tuple[Rule, Callable[[Rule, Any], Found]]]] = defaultdict(list)
        self.rules = [rule(evidence) for rule in rules]
        for rule in self.rules:
            for _, method in inspect.getmembers_static(type(rule), inspect.isfunction):
                for event in getattr(method, "events", ()):
                    self._handlers[event].append((rule, method))

    def verdicts(self, event: object) -> Iterator[Verdict]:
        evidence = self._evidence
        for rule, handler in self._handlers[type(event)]:
            try:
                for found in () if rule in self._broken else handler(rule, event):
                    if isinstance(found, Request):
                        self._grant(found)
                        continue
                    if found.key is not None:
                        evidence.found.add(found.key)
                    cut_short, evidence.search_was_cut_short = evidence.search_was_cut_short, False
                    yield Verdict(found, cut_short)
            except Exception as error:
                self._caught(error)
                # Its state may be half changed, and a false alarm is worse than a miss.
                self._broken.add(rule)
