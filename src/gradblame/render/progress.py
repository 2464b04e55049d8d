"""Signs of life from a long check."""

from __future__ import annotations

import time

from gradblame.render.printer import Printer

_FIRST_SECONDS = 2.0
_LONGEST_SILENCE = 30.0


class Progress:
    """Says nothing about a short check, then a line now and then: as fit for a log as for a terminal."""

    def __init__(self, wait: float = _FIRST_SECONDS) -> None:
        self._wait = wait
        self._start = self._last = time.monotonic()
        self._passes = 0

    def __call__(self, stage: str) -> None:
        self._passes += 1
        now = time.monotonic()
        if now - self._last >= self._wait:
            self._last, self._wait = now, min(2 * self._wait, _LONGEST_SILENCE)
            Printer().line(f"check_gradients: {stage} (forward pass {self._passes}, {now - self._start:.0f} s)")
