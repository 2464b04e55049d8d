"""Where the gradient of a measured pass can flow, and which weights the pass is for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable

from gradblame.graph.search import breadth_first
from gradblame.trials.outcome import Leaf, MeasuredPass, Measures

Vertex = int | Leaf


def behind(graph: MeasuredPass, starts: Iterable[Vertex], blocked: Collection[Vertex] = ()) -> list[Vertex]:
    """The starts, and all that they were computed from without the blocked nodes."""
    return breadth_first(
        (start for start in starts if start not in blocked),
        lambda node: (child for child in _inputs(graph, node) if child not in blocked),
    )


def leaves_behind(graph: MeasuredPass, starts: Iterable[Vertex], blocked: Collection[Vertex] = ()) -> set[Leaf]:
    return {each for each in behind(graph, starts, blocked) if isinstance(each, Leaf)}


def _inputs(graph: MeasuredPass, node: Vertex) -> list[Vertex]:
    return graph.inputs.get(node, []) if isinstance(node, int) else []


def _in_order(graph: MeasuredPass, blocked: Collection[Vertex]) -> list[Vertex]:
    """Each node after all that were computed from it."""
    nodes = behind(graph, graph.roots, blocked)
    waiting = Counter(child for node in nodes for child in _inputs(graph, node))
    order = [node for node in nodes if not waiting[node]]
    for node in order:
        for child in _inputs(graph, node):
            waiting[child] -= 1
            if not waiting[child] and child not in blocked:
                order.append(child)
    return order


def count_paths(graph: MeasuredPass, blocked: Collection[Vertex] = ()) -> Counter[Vertex]:
    """How many ways lead from the loss to each leaf.

    Any detach lowers this count. A view, a copy, or computing a value twice instead of once leaves it as it is.
    """
    ways = Counter(graph.roots)
    for node in _in_order(graph, blocked):
        # Dropped as we go, since the counts in a recurrent graph have thousands of digits.
        own = ways.pop(node) if isinstance(node, int) else 0
        for child in _inputs(graph, node):
            ways[child] += own
    return ways


def live_terms(graph: MeasuredPass, weights: Collection[Leaf], blocked: Collection[Vertex] = ()) -> int:
    """How many terms of the loss reach any of the weights."""
    live: set[Vertex] = set(weights)
    for node in reversed(_in_order(graph, blocked)):
        if not live.isdisjoint(_inputs(graph, node)):
            live.add(node)
    return sum(term in live for term in graph.terms)


def replaced(run: Measures, number: int) -> set[Leaf]:
    """Inputs that the pass reaches only through a reused value, while the loss has a new input of that shape."""
    now = run.passes[number]
    known = {leaf for each, earlier in run.passes.items() if each < number for leaf in earlier.leaves}
    arrived = {leaf.shape for leaf in now.leaves - known if not leaf.is_parameter}
    only_old = now.leaves - leaves_behind(now, now.roots, now.reused) - run.trained
    return {leaf for leaf in only_old if not leaf.is_parameter and leaf.shape in arrived}


def intended_to_learn(old: Measures, new: Measures) -> set[Leaf]:
    """The trained leaves. If nothing is trained, as for a saliency map: the inputs, or else all leaves."""
    if trained := old.trained | new.trained:
        return trained | old.unregistered
    leaves = {leaf for each in old.passes.values() for leaf in each.leaves}
    return {leaf for leaf in leaves if not leaf.is_parameter} | old.unregistered or leaves


def is_another_losses(leaf: Leaf, run: Measures, number: int) -> bool:
    """Whether another loss trains this weight, as a generator's loss also reaches the discriminator."""
    now, updates = run.passes[number], run.updates_after(number)
    served = [update for update in updates if update.holds & now.leaves]
    if own := [update for update in updates if leaf in update.holds]:
        # Its optimizer steps next, but so may the optimizer of the network that this loss trains.
        return bool(served) and not any(leaf in each.holds for each in served) and any(leaf in each.fed for each in own)
    if leaf in now.leaves and not served:
        return False
    # One that is updated only once has been replaced, as when a model is built again inside the loop.
    is_still_trained = sum(leaf in update.fed for each in run.passes.values() for update in each.updates) > 1
    is_reached_by_another = any(leaf in each.leaves and each.site != now.site for each in run.passes.values())
    return is_still_trained or (is_reached_by_another and bool(run.trained))
