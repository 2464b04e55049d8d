"""graph-leak: graphs pile up."""

from __future__ import annotations

import ast
import math
import re
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

from gradblame.compat.nodes import Node, made_at, producer, saved_by, saves_tensors
from gradblame.compat.tensors import is_readable, memory_of
from gradblame.diagnose import remedies
from gradblame.diagnose.story import Detector, FindingBuilder
from gradblame.graph.walk import Graph
from gradblame.names.holders import Holder, Holders
from gradblame.record.evidence import Evidence
from gradblame.record.journal import Pass, Update, Visit, mark_of
from gradblame.record.passes import ActivePass
from gradblame.record.stamps import PILE
from gradblame.render.text import counted
from gradblame.report.remedies import LogDetached
from gradblame.source.flow import STORING_METHODS, Flow, user_calls
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, is_reference, last_name, operands_of, source_nodes

_MOST_SEARCHES = 8
_MOST_GROUPS = 40
# An episode may wait this long for its pass, while another network is updated at every move.
_PATIENCE_UPDATES = 300
_SHORT_HISTORY = 100
_FEW_SLOTS = 10


@dataclass
class _Keeper:
    """One container, or one running total, and the graphs that hang from it."""

    name: str
    held: list[Holder]
    nodes: list[Node]
    graphs: int


class GraphLeaks(Detector):
    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._cuts = vars(evidence)["detectors"]["AccidentalCuts"]
        self._visits: list[tuple[int, weakref.ref[Visit]]] = []
        self._alive_before = 0
        self._threshold = PILE
        self._searches = 0
        # Piles of graphs that have had no pass. They are leaks only if they go without one.
        self._unused: dict[CallStack, tuple[FindingBuilder, int, set[int]]] = {}

    def opened(self) -> Iterable[FindingBuilder]:
        self._unused.clear()
        return ()

    def marked(self, active: ActivePass) -> Iterable[FindingBuilder]:
        step = self.journal.step
        self._visits = [each for each in self._visits[-500:] if each[1]() is not None]
        alive = len({then for then, _ in self._visits if then < step})
        if active.visit is not None:
            self._visits.append((step, weakref.ref(active.visit)))
        if self._alive_before < alive < self._threshold <= PILE and alive > 1:
            # Long enough to see whether it goes on.
            self.scene.recorder.schedule.extend(step + 2)
        self._alive_before = alive
        if alive < self._threshold or self._searches >= _MOST_SEARCHES:
            return
        self._threshold, self._searches = alive * 2, self._searches + 1
        holders = self.scene.holders()
        keepers = [each for each in self._keepers(holders, passed=True) if each.graphs >= PILE - 1]
        if keepers:
            self._threshold = 2**62
            yield self._tell(holders, keepers, active.record)

    def piling_up(self) -> Iterable[FindingBuilder]:
        """Some line that no pass has ever run back through has made many nodes that are still alive."""
        yield from self._judge_unused()
        if self._searches < _MOST_SEARCHES:
            self._searches += 1
            holders = self.scene.holders()
            for keeper in [each for each in self._keepers(holders, passed=False) if each.graphs >= PILE - 1][:1]:
                stack = made_at(producer(keeper.held[0].thing))
                leaves = {id(leaf) for leaf in Graph(keeper.nodes[:1]).leaves.values()}
                builder = self._tell(holders, [keeper], None)
                if stack is not None:
                    self._unused.setdefault(stack, (builder, self.journal.update_count, leaves))

    def updated(self, update: Update) -> Iterable[FindingBuilder]:
        if self._unused:
            self.scene.recorder.schedule.extend(self.journal.step + 1)
        return self._judge_unused()

    def _judge_unused(self, patience: int = _PATIENCE_UPDATES) -> Iterable[FindingBuilder]:
        if not self._unused:
            return
        stamps = self.scene.recorder.stamps
        live = stamps.live_nodes()
        for stack, (builder, update_count, leaves) in list(self._unused.items()):
            # Rollouts keep graphs until their pass, or until they are detached and used as data.
            if stack in stamps.passed or any(not site.leaves.isdisjoint(leaves) for site in self._cuts.in_losses):
                del self._unused[stack]
            elif live.get(stack, 0) < PILE - 1 or self.journal.update_count - update_count >= patience:
                del self._unused[stack]
                yield builder

    def finish(self, whole_run: bool) -> Iterable[FindingBuilder]:
        watched = self.scene.recorder.traced_steps
        return self._judge_unused(patience=1) if whole_run and watched and watched[-1][1] >= self.journal.steps else ()

    def _keepers(self, holders: Holders, passed: bool) -> list[_Keeper]:
        groups: dict[str, list[Holder]] = defaultdict(list)
        for holder in holders.where(lambda tensor: tensor.requires_grad and producer(tensor) is not None):
            name = re.sub(r"\[(\d+|\.\.\.)\]", "[i]", holder.name)
            # In a list of models, each may hold one graph of its own, as under `weight_norm`.
            if "[i]" not in name or holder.parent not in holder.modules:
                groups[name].append(holder)
        keepers = []
        for name, held in sorted(groups.items(), key=lambda each: -len(each[1]))[:_MOST_GROUPS]:
            tops: list[Node] = list(dict.fromkeys(producer(each.thing) for each in held))
            nodes = Graph(tops).nodes
            if passed:
                # Graphs that were all made beforehand are a data set, and do not grow.
                graphs = len({self.journal.step_of(node) for node in nodes if mark_of(node) is not None})
            elif any(mark_of(top) or made_at(top) in self.scene.recorder.stamps.passed for top in tops):
                continue
            else:
                alike = [node for node in nodes if made_at(node) is made_at(tops[0]) and node.name() == tops[0].name()]
                # A long chain is also what one evaluation of a recurrent network looks like.
                is_total = len(tops) == 1 and held[0].thing.numel() == 1
                steps = len({self.journal.step_of(node) for node in alike})
                # Statistics of each layer of a training graph are one graph, however many they are.
                is_aside = any(made_at(node) in self.scene.recorder.stamps.passed for node in nodes if made_at(node))
                graphs = len(alike) if is_total else steps if is_aside else max(steps, len(set(alike) & set(tops)))
            keepers.append(_Keeper(name, held, nodes, graphs))
        # Of a total and what is computed from it, the total has the smaller graph.
        return sorted(keepers, key=lambda each: (-min(each.graphs, PILE - 1), not _is_kept(each), len(each.nodes)))

    def _tell(self, holders: Holders, keepers: list[_Keeper], last: Pass | None) -> FindingBuilder:
        builder = self.scene.builder("graph-leak", "warning")
        keeper = keepers[0]
        kept, values = self._keeping(holders, keeper)
        if _is_bounded(keeper, kept):
            builder.severity = "note"
        container = keeper.name.partition("[i]")[0]
        target = operands_of(kept)[:1] if kept is not None and isinstance(kept.node, ast.AugAssign | ast.Call) else []
        builder.name(
            *(each.text for each in target), container, *(each.name.partition("[i]")[0] for each in keepers[1:4])
        )
        each = "step" if last is not None else "batch"
        builder.message = f"{builder.subject} keeps the graph of every {each} alive, {keeper.graphs} so far"
        top = made_at(producer(keeper.held[0].thing))
        if kept is None or top is None or top.site is None or kept.line != top.site.line:
            builder.add_event("made", top, "made here, with its graph")
        builder.add_event("kept", kept, "kept here", builder.step, blamed=True)
        size = _bytes_kept(keeper) // keeper.graphs
        nodes = counted(round(sum(bool(node.next_functions) for node in keeper.nodes) / keeper.graphs), "graph node")
        builder.notes.append(f"each {each} adds {counted(size, 'byte')} of tensors and {nodes}.")
        inside = re.findall(r"\[[^]]*\]|\.\w+", keeper.name.rpartition("[i]")[2]) if "[i]" in keeper.name else []
        builder.remedies += [
            LogDetached(value.span, _atomic(value), ["".join(inside)] if inside and not _is_literal(value) else [])
            for value in values[:1]
        ]
        if last is None:
            builder.help.append("no backward pass uses these graphs, so run this under `torch.no_grad()`.")
        elif not builder.remedies:
            builder.help.append("keep `.detach()` of it, or `.item()` for a number.")
        if last is not None and (drop := remedies.needless_retains(last)) and size:
            builder.remedies.append(drop)
            builder.notes.append("retain_graph=True makes it worse: the kept graphs hold on to their activations too.")
        return builder

    def _keeping(self, holders: Holders, keeper: _Keeper) -> tuple[SourceNode | None, list[SourceNode]]:
        """The statement that keeps the tensors, and what in it brings the graph."""
        holder = keeper.held[0]
        made = user_calls(made_at(producer(holder.thing)))
        if "[i]" not in keeper.name:
            if not made:
                return None, []
            statement = made[-1].statement
            total = holder.attribute.step[1] if holder.attribute else holder.variable.step[1]
            value = getattr(statement.node, "value", statement.node)
            return made[-1], _graph_bringers(statement.at(value), total)
        links = [
            link
            for link in holder.chain[:-1]
            if isinstance(link.thing, list | dict | set) or hasattr(type(link.thing), "popleft")
        ]
        words = {_word(alias) for link in links for alias in holders.aliases(link)}
        stores = [
            found
            for file in self.scene.locator.user_files()
            for piece in source_nodes(file)
            if (found := _store(piece, words))
        ]
        flow = Flow(computed=False)
        flow.start(made)
        reached = [each for each in stores if flow.carries(each[1].node, each[1].scope)]
        candidates = reached or [
            each for each in stores if ".detach()" not in each[1].text and ".item()" not in each[1].text
        ]
        if len(candidates) != 1 and not reached:
            return None, []
        store, value = candidates[0]
        return store, (flow.sightings(value) if _is_literal(value) else []) or [value]


def _is_bounded(keeper: _Keeper, kept: SourceNode | None) -> bool:
    """Whether the container is a short history that drops its oldest entries."""
    links = keeper.held[0].chain[:-1]
    if any(type(link.thing) is deque and (link.thing.maxlen or math.inf) <= _SHORT_HISTORY for link in links):
        return True
    is_slot = kept is not None and isinstance(kept.node, ast.Assign) and bool(links) and type(links[-1].thing) is list
    if is_slot and len(links[-1].thing) <= _FEW_SLOTS:
        return True
    words = "|".join(re.escape(_word(link)) for link in links if type(link.thing) in (list, deque))
    trimming = rf"\b({words})(\.pop\(0\)|\.popleft\(\)|\[-\w+:\]\s*$)|del (self\.)?({words})\["
    return bool(words and kept is not None and re.search(trimming, ast.unparse(kept.scope), re.MULTILINE))


def _is_kept(keeper: _Keeper) -> bool:
    """Whether it is a container, or a total that was made from its own earlier value."""
    top = keeper.nodes[0]
    return "[i]" in keeper.name or any(
        made_at(node) is made_at(top) and node.name() == top.name() for node in keeper.nodes[1:]
    )


def _atomic(piece: SourceNode) -> str:
    return piece.text if is_reference(piece.node) or isinstance(piece.node, ast.Call) else f"({piece.text})"


def _is_literal(piece: SourceNode) -> bool:
    return isinstance(piece.node, ast.Tuple | ast.List | ast.Dict)


def _word(holder: Holder) -> str:
    return next(str(link.step[1]) for link in reversed(holder.chain) if link.step[0] != "item")


def _store(piece: SourceNode, words: set[str]) -> tuple[SourceNode, SourceNode] | None:
    """If the piece puts something into a container of one of these names: itself, and that value."""
    node = piece.node
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in STORING_METHODS:
        receiver = node.func.value
        receiver = (
            receiver.func.value
            if isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Attribute)
            else receiver
        )
        if node.args and last_name(receiver) in words:
            return piece, piece.at(node.args[-1])
    if isinstance(node, ast.AugAssign) and last_name(node.target) in words:
        return piece, piece.at(node.value)
    if (
        isinstance(node, ast.Assign)
        and isinstance(node.targets[0], ast.Subscript)
        and last_name(node.targets[0]) in words
    ):
        return piece, piece.at(node.value)
    return None


def _graph_bringers(value: SourceNode, total: str) -> list[SourceNode]:
    """The whole of what is added, unless the total itself is in it."""
    operands = operands_of(value)
    if all(last_name(each.node) != total for each in operands):
        return operands if len(operands) == 1 else [value]
    if isinstance(value.node, ast.BinOp):
        sides = [value.at(value.node.left), value.at(value.node.right)]
        return [side for side in sides if all(last_name(each.node) != total for each in operands_of(side))]
    return []


def _bytes_kept(keeper: _Keeper) -> int:
    saved = [
        tensor for node in keeper.nodes if saves_tensors(node) for each in saved_by(node) for tensor in each.tensors
    ]
    weights = {memory_of(node.variable) for node in keeper.nodes if hasattr(node, "variable")}
    tensors = [each for each in (*saved, *(holder.thing for holder in keeper.held)) if is_readable(each)]
    return sum(
        {
            memory_of(each): each.untyped_storage().nbytes() for each in tensors if memory_of(each) not in weights
        }.values()
    )
