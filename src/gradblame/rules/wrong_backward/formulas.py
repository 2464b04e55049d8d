"""At level deep, checks custom Functions against finite differences, on copies of their arguments."""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import suppress
from types import FrameType

from gradblame.compat.precision import SideEffect, plain_autograd
from gradblame.compat.tensors import is_readable
from gradblame.record.events import FunctionApplied
from gradblame.record.evidence import Evidence
from gradblame.rules.base import Found, Rule, on
from gradblame.source.ownership import Owner
from gradblame.verify.functions import code_of, derivative_cause, mismatches
from gradblame.verify.isolation import isolated
from gradblame.compat.randomness import RandomStreams
from gradblame.verify.tensors import tensors_in

# Early inputs can be too special to show a fault: zeros, or indices that never repeat.
_CHECKED_CALLS = (1, 2, 16)
_MOST_ELEMENTS = 1 << 24
# A smaller error may be an approximation that was chosen for speed.
_SLIGHT = 0.05


class WrongFormulas(Rule):
    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._calls: Counter[type] = Counter()

    @on(FunctionApplied)
    def _applied(self, event: FunctionApplied) -> Found:
        function, locator = event.function, self.evidence.locator
        outputs = [tensor for _, tensor in tensors_in(event.result) if tensor.requires_grad]
        backward = code_of(function.backward)
        if function in self.evidence.found or not outputs or not backward or not locator.is_user(backward):
            return
        self._calls[function] += 1
        given = [tensor for _, tensor in tensors_in(event.args)]
        if self._calls[function] not in _CHECKED_CALLS or any(each is output for each in given for output in outputs):
            return
        if not all(is_readable(tensor) and tensor.numel() <= _MOST_ELEMENTS for tensor in given):
            return
        streams, found = RandomStreams(), None
        try:
            with suppress(SideEffect), plain_autograd(), isolated(function, self._is_followed) as put_back:
                found = mismatches(function.apply, event.args, put_back)
        finally:
            streams.restore()
        for mismatch in sorted(found or (), key=lambda mismatch: bool(mismatch.purpose))[:1]:
            is_doubtful = mismatch.purpose or mismatch.error < _SLIGHT
            facts = {"severity": "note" if is_doubtful else "warning", "step": self.journal.step, "key": function}
            stack = locator.stack(sys._getframe())
            yield derivative_cause(
                function, function.__name__, stack, mismatch, locator, purpose=mismatch.purpose, **facts
            )

    def _is_followed(self, code: object) -> bool:
        return self.evidence.locator.is_program(code)
