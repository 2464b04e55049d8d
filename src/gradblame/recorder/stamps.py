"""Makes the stamps, which say where each node was made. This runs for every node, so it is written for speed."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident
from types import FrameType

from gradblame.compat.nodes import Stamp
from gradblame.recorder.guard import Guard
from gradblame.source.sites import CallStack, Locator, Site

_MOST_STAMPS = 50_000
# References to a stamp from its table and from the code that counts them.
_OWN_REFERENCES = 2
# Graphs are piling up once this many nodes from one call stack are alive.
PILE = 6


class Stamps:
    """Nodes that are made the same way share one stamp, so its reference count says how many are alive."""

    def __init__(
        self, locator: Locator, guard: Guard, on_new_site: Callable[[], None], on_new_stack: Callable[[], None]
    ) -> None:
        self._locator = locator
        self._guard = guard
        self._on_new_site, self._on_new_stack = on_new_site, on_new_stack
        self._thread = get_ident()
        self._whole: dict[CallStack, Stamp] = {}
        self._brief: dict[Site, Stamp] = {}
        self._sites: set[Site | None] = set()
        # The call stacks whose nodes some backward pass has gone through.
        self.passed: set[CallStack | None] = set()
        # Whether nodes from another call stack are piling up, as with `total += loss` in an evaluation.
        self.piling_up = False
        self._next_pile: dict[CallStack, int] = {}

    def whole(self, frame: FrameType) -> Stamp | None:
        """The stamp of a node in a traced step. It has all of the user's calls."""
        try:
            stack = self._locator.stack(frame)
            if get_ident() != self._thread:
                return _new_stamp(stack, foreign=True)
            stamp = self._whole.get(stack)
            if stamp is None:
                if len(self._whole) > _MOST_STAMPS:
                    self._whole.clear()
                    self._sites.clear()
                    self.passed.clear()
                stamp = self._whole[stack] = _new_stamp(stack, foreign=False)
                self._sites.add(stack.site)
                self._on_new_stack()
            elif self.passed and stack not in self.passed:
                self._check_pile(stack)
            return stamp
        except Exception as error:
            self._guard.caught(error)
            return None

    def _check_pile(self, stack: CallStack) -> None:
        # One more reference than usual: `whole` holds the stamp too.
        if sys.getrefcount(self._whole[stack]) - _OWN_REFERENCES - 1 >= self._next_pile.get(stack, PILE):
            self._next_pile.update({each: 4 * count for each, count in self.live_nodes().items() if count >= PILE})
            self.piling_up = True

    def brief(self, frame: FrameType) -> Stamp | None:
        """The stamp of a node in any other step. It has the user's innermost call only."""
        codes = self._locator.codes
        current: FrameType | None = frame
        try:
            while current is not None:
                known = codes[id(current.f_code)]
                if known.is_user:
                    return self._brief[known.sites[current.f_lasti]]
                current = current.f_back
        except KeyError:
            return self._guard.call(self._first_brief, frame)
        return None

    def _first_brief(self, frame: FrameType) -> Stamp | None:
        site = self._locator.stack(frame, whole=False).site
        if site is None:
            return None
        if site not in self._sites:
            self._sites.add(site)
            self._on_new_site()
        return self.of_site(site)

    def of_site(self, site: Site | None) -> Stamp:
        if site is None:
            return _new_stamp(self._locator.stack(None, whole=False), foreign=False)
        if len(self._brief) > _MOST_STAMPS:
            self._brief.clear()
        # Its thread is not checked, so its sequence number is not to be trusted where that matters.
        return self._brief.setdefault(site, _new_stamp(self._locator.stack_of_site(site), foreign=False))

    def live_brief_nodes(self) -> int:
        brief = self._brief
        return sum(sys.getrefcount(brief[site]) - _OWN_REFERENCES for site in list(brief))

    def all_live_nodes(self) -> int:
        return sum(self.live_nodes().values()) + self.live_brief_nodes()

    def live_nodes(self) -> dict[CallStack, int]:
        """How many nodes are alive for each whole stamp."""
        whole = self._whole
        counts = {stack: sys.getrefcount(whole[stack]) - _OWN_REFERENCES for stack in list(whole)}
        return {stack: count for stack, count in counts.items() if count > 0}


def _new_stamp(stack: CallStack, foreign: bool) -> Stamp:
    stamp = Stamp()
    stamp.stack, stamp.foreign = stack, foreign
    return stamp
