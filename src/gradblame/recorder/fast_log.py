"""The steady state: passes and updates from known lines get a short note, and enter the journal in batches.

Between two passes PyTorch evicts all of gradblame from the processor's caches, so each line of a
hook costs several times what it does in a loop.
"""

from __future__ import annotations

import sys
from collections import deque
from threading import RLock

from gradblame.ledger.journal import Journal
from gradblame.ledger.records import Number, OptimizerRef, Pass, Update
from gradblame.source.sites import CallStack, frames_from

BATCH = 256

# Call stack, sequence number, whether it keeps the graph, whether it fills `.grad`, the loss.
PassNote = tuple[CallStack, int, bool, bool, Number]
# Call stack, sequence number, the optimizer, the norm of its gradients and its rate.
UpdateNote = tuple[CallStack, int, OptimizerRef, tuple[Number, float | None]]


class KnownLines:
    """The user's lines that call a hook directly, recognised without walking the stack."""

    def __init__(self) -> None:
        self.stacks: dict[tuple[int, int], CallStack] = {}
        # How far the user's frame lies above the hook's.
        self.depth = 0

    def caller(self) -> CallStack | None:
        """To be called by the hook itself."""
        try:
            frame = sys._getframe(self.depth + 1)
        except ValueError:  # a shallower stack
            return None
        return self.stacks.get((id(frame.f_code), frame.f_lasti))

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
        # How many more notes may be taken before the trackers must see a pass or an update again.
        self.room = 0
        self.passes = KnownLines()
        self.updates = KnownLines()
        self.notes: deque[PassNote | UpdateNote] = deque()
        self.open_pass: PassNote | None = None
        self._open_record: Pass | None = None
        # Held for everything but taking a note, so that two threads never change the journal at once.
        self.lock = RLock()

    def write_up(self) -> None:
        with self.lock:
            self.room = 0
            journal, notes = self._journal, self.notes
            journal.forget_dead_optimizers()
            while notes:
                note = notes.popleft()
                if len(note) == 4:
                    stack, sequence, optimizer, figures = note
                    journal.add_update(
                        Update(journal.update_count, optimizer, stack, sequence, journal.pass_count, False, *figures)
                    )
                    continue
                stack, sequence, keeps_graph, fills_grad, loss = note
                # The root was not looked at; it may have been the newest node.
                record = Pass(
                    journal.pass_count, stack, journal.update_count, sequence, sequence - 1, keeps_graph, fills_grad
                )
                journal.add_pass(record)
                record.finished, record.loss = note is not self.open_pass, loss
                if not record.finished:
                    self._open_record = record
                    self._active.append(record)

    def close_pass(self) -> Pass:
        """The record of the noted pass that is ending."""
        self.write_up()
        record, self.open_pass, self._open_record = self._open_record, None, None
        assert record is not None
        return record
