"""What a rule is."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from gradblame.causes.base import Cause
from gradblame.record.events import Request
from gradblame.record.evidence import Evidence

Found = Iterable[Cause | Request]
_Handler = TypeVar("_Handler", bound=Callable[[Any, Any], Found])


def on(event: type) -> Callable[[_Handler], _Handler]:
    """Have a rule's method called with each event of this type."""

    def subscribe(handler: _Handler) -> _Handler:
        vars(handler).setdefault("events", []).append(event)
        return handler

    return subscribe


class Rule:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.journal = evidence.journal
