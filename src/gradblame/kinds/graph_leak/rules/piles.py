"""Counts the graphs that stay alive, until it is clear whether their number keeps growing."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from gradblame.graph.walk import Graph
from gradblame.kinds.graph_leak.rules.facts import cause_for
from gradblame.kinds.graph_leak.rules.keepers import HoldersInLibraries, keepers_of
from gradblame.kinds.graph_leak.words.causes import GraphsKept
from gradblame.ledger.records import Pass, Visit
from gradblame.ledger.weights import Weight
from gradblame.recorder.events import GraphsPilingUp, PassMarked, RunEnded, TracingStarted
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.stamps import PILE
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.source.sites import CallStack
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.origins.origins import Origins

# Each is a search of the heap. The limit is separate for graphs with and without a backward pass.
_MOST_SEARCHES = 8
# When more nodes stay alive than before, this many more steps are traced; and that at most this many times.
_SUSPICIOUS_STEPS, _MOST_SUSPICIONS = 12, 50
# In reinforcement learning, an episode's graphs may wait this many steps for their backward pass.
_PATIENCE_STEPS = 300
# A leak above either limit is reported at once, since the job may soon run out of memory.
_MOST_GRAPHS, _MOST_BYTES = 128, 2**30
# A pile that has not grown for this many times its longest pause is no longer counted.
_LEVEL_PAUSES = 10
# The first steps show how much is usually alive.
_FIRST_STEPS = 2
# Kept outputs that a later loss uses as data are still a leak if they never shrink, and have grown this often.
_LEAKING_RISES = 3 * PILE


@dataclass
class _Pile:
    """The graphs that one keeper holds, and how their number has changed."""

    cause: GraphsKept
    # The pass at which it was found, if its graphs have had one.
    last: Pass | None
    leaves: set[Weight]
    # The live nodes from the line that makes the kept tensors: when it was found, and at most.
    first: int
    peak: int
    # The steps at which it last grew and was last counted, and the longest pause in its growth.
    grew: int
    seen: int
    # None for a pile that was made within one step, as by an evaluation. That grows with the data, not with time.
    pause: int | None
    # How often it has grown, and whether it ever shrank.
    rises: int = 0
    has_fallen: bool = False

    @property
    def graphs(self) -> int:
        return self.peak // max(self.first // self.cause.graphs, 1)

    def is_level(self, pauses: int) -> bool:
        return self.pause is not None and self.seen - self.grew > pauses * self.pause

    @property
    def only_grows(self) -> bool:
        return self.pause is not None and not self.has_fallen and not self.is_level(1)

    def count(self, live: int, step: int) -> None:
        if live > self.peak:
            self.pause = self.pause and max(self.pause, step - self.grew)
            self.peak, self.grew, self.rises = live, step, self.rises + 1
        self.has_fallen |= live < self.peak
        self.seen = step

    def verdict(self) -> GraphsKept:
        return replace(self.cause, graphs=self.graphs, severity="note" if self.is_level(1) else self.cause.severity)


class GraphLeaks(Tracker):
    needs = (Bookkeeper, Origins)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._visits: list[tuple[int, weakref.ref[Visit]]] = []
        self._most_left = self._most_old = self._suspicions = 0
        self._threshold: float = PILE
        self._searches: Counter[bool] = Counter()
        self._has_resumed = False
        self._rollouts: set[CallStack | None] = set()
        # The smallest size at which each pile that was made between traced steps has been seen.
        self._fewest_nodes: dict[str, float] = {}
        self._piles: dict[CallStack | None, _Pile] = {}

    @on(PassMarked)
    def _count_passed_graphs(self, event: PassMarked) -> Found:
        step, active = self.journal.step, event.active
        self._visits = [(then, visit) for then, visit in self._visits[-500:] if visit() is not None]
        alive = len({then for then, _ in self._visits if then < step})
        if active.visit is not None:
            self._visits.append((step, weakref.ref(active.visit)))
        if self._threshold < math.inf and self._leftovers_have_grown(active, step):
            self.watch.keep_tracing(step + _SUSPICIOUS_STEPS)
            if (self._suspicions == PILE or self._has_resumed) and not self._piles and not alive:
                yield from self._search(None)
        self._has_resumed = False
        yield from self._follow(active.record)
        if alive >= self._threshold and not any(pile.last for pile in self._piles.values()):
            self._threshold = alive * 2
            yield from self._search(active.record)

    def _leftovers_have_grown(self, active: ActivePass, step: int) -> bool:
        """Whether more nodes outside this pass's graph are alive than ever before."""
        left = self.watch.stamps.all_live_nodes() - len(active.graph.nodes)
        old = sum(then < step - 1 for then, _ in self._visits)
        has_grown = old > self._most_old or (step > _FIRST_STEPS and left > self._most_left)
        self._most_left, self._most_old = max(self._most_left, left), max(self._most_old, old)
        self._suspicions += has_grown
        return has_grown and self._suspicions <= _MOST_SUSPICIONS

    @on(GraphsPilingUp)
    def _unused_graphs(self, event: GraphsPilingUp) -> Found:
        return self._search(None)

    def _search(self, last: Pass | None) -> Found:
        self._searches[last is None] += 1
        if self._searches[last is None] > _MOST_SEARCHES:
            return
        holders, step = self.watch.names.holders(), self.journal.step
        keepers = keepers_of(holders, self.watch, last is not None)
        if not keepers and last is not None:
            holders = HoldersInLibraries(self.locator)
            keepers = keepers_of(holders, self.watch, passed=True)
        if not keepers:
            return
        keeper, cause = keepers[0], cause_for(keepers, holders, last, self.watch)
        if (keeper.capacity or _MOST_GRAPHS + 1) <= _MOST_GRAPHS:
            cause = replace(cause, severity="note")
        leaves = set(map(self.watch.accounts.of, Graph(keeper.nodes[:1]).leaves.values()))
        live = self.watch.stamps.live_nodes().get(cause.made, 0) if cause.made else 0
        pause = max((later - earlier for earlier, later in pairwise(keeper.steps)), default=None)
        if live:
            self._piles.setdefault(cause.made, _Pile(cause, last, leaves, live, live, step, step, pause))
            self.watch.keep_tracing(step + 2)
        elif last is not None:
            # They were made in untraced steps, so their nodes can't be counted.
            yield cause
        elif cause.made is not None and cause.made.site not in cause.training and pause:
            fewest = min(self._fewest_nodes.get(cause.names[0], math.inf), len(keeper.nodes))
            self._fewest_nodes[cause.names[0]] = fewest
            has_doubled = len(keeper.nodes) >= 2 * fewest
            if has_doubled and not self._is_rollout(_Pile(cause, None, leaves, 1, 1, step, step, pause)):
                yield cause

    def _follow(self, last: Pass) -> Found:
        if not self._piles:
            return
        counts, step = self.watch.stamps.live_nodes(), self.journal.step
        for made, pile in list(self._piles.items()):
            live = counts.get(made, 0) if made else 0
            if pile.last is None or pile.last.same_call(last):
                pile.count(live, step)
            is_large = pile.graphs > _MOST_GRAPHS or pile.graphs * pile.cause.bytes_each > _MOST_BYTES
            is_overdue = step - (pile.cause.step or 0) >= _PATIENCE_STEPS
            # A pile that is dropped all at once, as at the end of an epoch, has reached its full size.
            is_settled = 2 * live < pile.first or pile.is_level(_LEVEL_PAUSES)
            is_settled |= (made in self.watch.stamps.passed or not pile.only_grows) and self._is_rollout(pile)
            if is_settled or is_overdue or (pile.last and is_large):
                yield from self._judge(made)
            else:
                self.watch.keep_tracing(step + 2)

    def _is_rollout(self, pile: _Pile) -> bool:
        """Whether the graphs are kept only until a backward pass or a loss uses them, as in `log_probs.append(...)`."""
        if pile.last is not None:
            return False
        if pile.cause.made in self.watch.stamps.passed or pile.cause.made in self._rollouts:
            return True
        cuts = self.watch.get(Origins).in_losses
        is_data = not pile.cause.is_sum and any(not site.leaves.isdisjoint(pile.leaves) for site in cuts)
        if is_data and pile.has_fallen:
            self._rollouts.add(pile.cause.made)
        return is_data and not (pile.only_grows and pile.rises >= _LEAKING_RISES)

    def _judge(self, made: CallStack | None) -> Found:
        pile = self._piles.pop(made)
        cause = pile.verdict()
        if pile.last is not None:
            # After a pile with a bound, search again only if more graphs are alive.
            self._threshold = cause.graphs + PILE if cause.severity == "note" else math.inf
        if not self._is_rollout(pile):
            yield cause

    @on(TracingStarted)
    @on(RunEnded)
    def _tracing_ended(self, event: TracingStarted | RunEnded) -> Found:
        traced = self.watch.traced_steps
        saw_the_end = isinstance(event, RunEnded) and event.finished and traced and traced[-1][1] >= self.journal.steps
        live = self.watch.stamps.live_nodes() if self._piles else {}
        for made, pile in list(self._piles.items()):
            # Graphs that no backward pass has used may still be waiting for one.
            if pile.last or (saw_the_end and (pile.seen > (pile.cause.step or 0) or made not in live)):
                yield from self._judge(made)
        self._piles.clear()
        self._has_resumed = self.journal.steps > 0
