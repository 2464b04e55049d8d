"""The steady state: passes and updates from known lines are jotted down, and written up in batches.

Between two passes PyTorch evicts all of gradblame from the processor's caches, so each line of a
hook costs several times what it does in a loop.
"""

from __future__ import annotations

import sys
from collections import deque
from typing import Any

from gradblame.record.journal import Journal, Pass, Update
from gradblame.source.sites import CallStack, frames_from

BATCH = 256

# A pass: trace, sequence number, keeps graph, fills grad, and its record once that has been written.
PassNote = list[Any]


class KnownLines:
    """The user's lines that call a hook directly, recognised without walking the stack."""

    def __init__(self) -> None:
        self.stacks: dict[tuple[int, int], CallStack] = {}
        # How far the user's frame lies above the hook's.
        self.depth = 0

    def learn(self, stack: CallStack, hook_depth: int) -> None:
        """`hook_depth` is how far the hook's frame lies above the caller's."""
        site = stack.site
        if site is not None and stack.library is None and len(self.stacks) < 1000:
            frames = enumerate(frames_from(sys._getframe(hook_depth + 1)))
            self.depth = next((depth for depth, frame in frames if frame.f_code is site.code), 0)
            self.stacks[id(site.code), site.offset] = stack


class FastLog:
    def __init__(self, journal: Journal, active: list[Pass]) -> None:
        self._journal = journal
        self._active = active
        # How many more notes may be taken before the recorder must think again.
        self.room = 0
        self.passes = KnownLines()
        self.updates = KnownLines()
        # An update is a tuple: trace, sequence number, trainer.
        self.notes: deque[Any] = deque()
        self.open_pass: PassNote | None = None

    def write_up(self) -> None:
        """Bring the journal up to date. Whatever reads it calls this first."""
        self.room = 0
        journal, notes = self._journal, self.notes
        while notes:
            note = notes.popleft()
            if type(note) is tuple:
                stack, sequence, optimizer = note
                journal.add_update(Update(journal.update_count, optimizer, stack, sequence, journal.pass_count, False))
                continue
            stack, sequence, keeps_graph, fills_grad, _ = note
            # The root was not looked at; it may have been the newest node.
            record = note[4] = Pass(
                journal.pass_count, stack, journal.update_count, sequence, sequence - 1, keeps_graph, fills_grad
            )
            journal.add_pass(record)
            if note is self.open_pass:
                self._active.append(record)
            else:
                record.finished = True
