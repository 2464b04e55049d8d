"""Switches the stamps off while a training only repeats itself. They are most of the cost of an untraced step.

Most trainings make the same nodes in the same order between one backward pass and the next. Once that order is
known, a node's sequence number tells its line. Code that has not run before switches the stamps on again, before it
makes a node. If the program then turns out to have made other nodes than before, they stay on for good.
"""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections import deque
from threading import get_ident
from types import CodeType

from gradblame.compat import hooks
from gradblame.compat.hooks import EngineCall
from gradblame.compat.monitoring import is_followed_by_others, watch_new_code
from gradblame.compat.nodes import Node, Stamp, next_sequence, place_unstamped_with, running_node, sequence
from gradblame.compat.patches import Patches
from gradblame.compat.stamping import Stamping
from gradblame.compat.tensors import quietly
from gradblame.recorder.guard import Guard
from gradblame.recorder.orders import Order, Signature, aligned, signatures_of
from gradblame.recorder.passes import graph_of
from gradblame.recorder.stamps import Stamps
from gradblame.source.ownership import PACKAGE_FOLDER
from gradblame.source.sites import Locator, Site

# After any new code, the stamps stay on for at least this many passes.
_FEWEST_PASSES = 8
# Code that stops running, such as `losses.clear()`, can start a leak. So some passes in every so many get stamps.
_SAMPLED_PASSES, _SAMPLE_SPACING = 4, 64
# Beyond these, the program is too irregular or too large to learn.
_MOST_ORDERS, _MOST_NODES, _MOST_INSTRUCTIONS = 16, 50_000, 200_000
# A node with no stamp keeps its line for this many passes.
_REMEMBERED_PASSES = 4_000


# Sequence numbers with the stamps off: where they start and end, and the orders that their nodes may have.
_Stretch = tuple[int, int, tuple[Order, ...]]


class Repeats:
    def __init__(self, stamping: Stamping, stamps: Stamps, locator: Locator, guard: Guard) -> None:
        self._stamping, self._stamps, self._locator, self._guard = stamping, stamps, locator, guard
        self._thread = get_ident()
        self._patches = Patches()
        self.is_started = self.is_running = False
        self._passes = self._stamp_until = self._instructions = 0
        # By their number of nodes.
        self._orders: dict[int, Order] = {}
        self._last: Order | None = None
        # Since the last pass began: the first sequence number, the stamped nodes, and whether the stamps were off.
        self._start = 0
        self._sites: dict[int, Site | None] = {}
        self._was_off = False
        self._unstamped: deque[_Stretch] = deque(maxlen=_REMEMBERED_PASSES)

    def start(self, passes: int) -> None:
        """To be called as a pass begins."""
        self.is_started, self._passes, self._start = True, passes, next_sequence()
        if watch_new_code(self._patches, self._new_code):
            self.is_running, self._stamping.on_stamp = True, self._stamped
            self._stamp_until_repeated()
            place_unstamped_with(self.stamp_for)

    def stop(self) -> None:
        """The stamps stay on from here. Safe from any thread."""
        if self.is_running:
            self.is_running, self._stamping.on_stamp = False, None
            self._patches.undo()
            self._stamping.switch_on()
            if self._was_off:
                self._unstamped.append(self._unfinished())
            self._was_off, self._sites = False, {}

    def keep_stamping(self, passes: int = _FEWEST_PASSES) -> None:
        self._stamp_until = max(self._stamp_until, self._passes + passes)
        self._stamping.switch_on()

    def _stamp_until_repeated(self) -> None:
        """What first happens at step 100 is likely to happen again at step 200, and may keep a graph each time."""
        self._stamp_until = 2 * self._passes + _FEWEST_PASSES

    def _new_code(self, code: CodeType) -> None:
        try:
            if not self.is_running or code.co_filename.startswith(PACKAGE_FOLDER):
                return
            self._instructions += 1
            # A debugger may be gone again by the next pass.
            if self._instructions > _MOST_INSTRUCTIONS or sys.gettrace() is not None:
                return self.stop()
            if self._locator.is_user(code):
                self._stamp_until_repeated()
            self.keep_stamping()
        except RecursionError:
            raise
        except Exception as error:
            self._guard.caught(error)

    def _stamped(self, number: int, stamp: Stamp | None) -> None:
        if get_ident() != self._thread or len(self._sites) > _MOST_NODES:
            self.stop()
        elif stamp is not None and (site := stamp.stack.site) is not None:
            self._sites.setdefault(number - self._start, site)

    def at_pass(self, call: EngineCall, is_traced: bool) -> None:
        if running_node() is not None:
            return
        if get_ident() != self._thread:
            return self.stop()
        start, end, last = self._start, next_sequence(), self._last
        order = known = self._orders.get(end - start)
        if not self._was_off:
            order = self._learn(known, end, call)
        elif order is not None and self._sites.items() <= order.sites.items():
            self._unstamped.append((start, end, (order,)))
        else:
            self._unstamped.append((start, end, self._possible(end, call)))
            self._was_off, order = False, None
        if order is None:
            return self.stop()
        # Again in a traced step: a new optimizer starts the tracing, and may have a new model.
        if known is None or is_traced:
            order.signatures = self._signatures(end, call)
        if last is not None:
            last.followers.add(order)
        self._last, self._start, self._sites = order, end, {}
        self._passes += 1
        if is_traced or not self._passes % _SAMPLE_SPACING:
            self.keep_stamping(_SAMPLED_PASSES)
        if self._passes <= self._stamp_until:
            self._was_off = False
        elif not self._was_off and is_followed_by_others():
            self.stop()
        elif not self._was_off and not self._keeps_graphs(order):
            self._was_off = True
            self._stamping.switch_off()

    def _learn(self, known: Order | None, end: int, call: EngineCall) -> Order | None:
        """None if the number of nodes doesn't tell their order."""
        if hooks.extends_graph(call) and not _is_on_cpu(call):
            # The engine's thread will make nodes with no stamp, and with sequence numbers of its own.
            return None
        if known is not None:
            return known if known.sites == self._sites else None
        if len(self._orders) == _MOST_ORDERS:
            return None
        self._stamp_until_repeated()
        order = Order(end - self._start, self._sites, live_nodes=self._stamps.all_live_nodes())
        self._orders[order.count] = order
        return order

    def _signatures(self, end: int, call: EngineCall) -> dict[int, Signature]:
        with quietly():
            return signatures_of(graph_of(call).nodes, self._start, end)

    def _possible(self, end: int, call: EngineCall) -> tuple[Order, ...]:
        """For the nodes with no stamp, in a step that is like none before."""
        if not self._sites:
            signatures = self._signatures(end, call)
            return tuple(aligned(each, end - self._start, signatures) for each in self._expected())
        # New code made nodes. Up to there the step was as usual, unless it also left something out.
        earlier = self._signatures(self._start + min(self._sites), call).items()
        return tuple(each for each in self._expected() if all(each.fits(*pair) for pair in earlier))

    def _keeps_graphs(self, order: Order) -> bool:
        """Only stamps show a leak, so they stay on while the number of live nodes grows."""
        live = self._stamps.all_live_nodes()
        if has_grown := live > order.live_nodes:
            order.live_nodes = live
            self._stamp_until_repeated()
        return has_grown

    def _expected(self) -> tuple[Order, ...]:
        return tuple(self._last.followers) if self._last else ()

    def _unfinished(self) -> _Stretch:
        """The nodes since the last pass. Another thread can't tell where they end."""
        orders = self._expected()
        longest = max((each.count for each in orders), default=0)
        return self._start, next_sequence() if get_ident() == self._thread else self._start + longest, orders

    def stamp_for(self, node: Node) -> Stamp | None:
        """For a node with no stamp. If it was made with the stamps off and its line is unknown, the stamp has none."""
        number = sequence(node)
        if self._was_off and number >= self._start:
            start, end, orders = self._unfinished()
        elif at := bisect_right(self._unstamped, number, key=lambda stretch: stretch[0]):
            start, end, orders = self._unstamped[at - 1]
        else:
            return None
        if number >= end:
            return None
        position = number - start
        fitting = [each for each in orders if each.fits_name(position, node.name())]
        # Some nodes never get a stamp, such as those that a pass makes.
        if fitting and not any(position in each.sites for each in fitting):
            return None
        sites = {each.sites.get(position) for each in fitting}
        return self._stamps.of_site(sites.pop() if len(sites) == 1 else None)


def _is_on_cpu(call: EngineCall) -> bool:
    with quietly():
        return all(getattr(root, "is_cpu", False) for root in call[0])
