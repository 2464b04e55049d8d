"""What `check` asks of each process. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass

from gradblame.settings import Options

_DEFAULT_STEPS = 3


@dataclass(frozen=True)
class CheckRequest:
    options: Options
    shows_progress: bool

    @property
    def last_step(self) -> int:
        return self.options.focus or self.options.steps or _DEFAULT_STEPS
