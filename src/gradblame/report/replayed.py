"""What `gradblame check` measured. The attributes of these classes are keys of the JSON report."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Term:
    """A term that is added into a loss."""

    file: str
    line: int
    text: str
    value: float
    gradient: float


@dataclass(frozen=True)
class Stop:
    """A stop-gradient that changes a gradient which an update applies."""

    file: str
    line: int
    text: str
    share: float
    modules: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Replayed:
    steps: list[int] = field(default_factory=list)
