"""Answers "what does this loss train?" from its graph, without disturbing it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from gradblame.compat.checkpoints import is_reentrant_checkpoint, no_recomputation
from gradblame.compat.nodes import Node, custom_function, made_at, operation, producer, saved_by, saves_tensors
from gradblame.compat.objects import parameters_in
from gradblame.graph.fold import fold
from gradblame.graph.walk import Graph
from gradblame.report.outline import outline
from gradblame.report.picture import Box
from gradblame.report.reach import Part, Reach, Status
from gradblame.source.sites import CallStack

_MOST_UNREACHED_BOXES = 4
_MOST_REMARKS_EACH = 3
# For a node, the cuts that its operands went through: where each is, and a test for the leaves that it cuts off.
CutsJoining = Callable[[Node], Iterable[tuple[CallStack, Callable[[Tensor], bool]]]]


def reach_of(loss: Tensor, name: str | None, modules: Mapping[str, nn.Module], cuts_joining: CutsJoining) -> Reach:
    root = producer(loss) or (get_gradient_edge(loss).node if loss.requires_grad else None)
    graph = Graph([root] if root else [])
    freed, outdated = _unusable(graph)
    behind_freed, behind_outdated = graph.upstream(freed), graph.upstream(outdated)
    # By place: the leaves behind the cut, and a node that used its value.
    cuts: dict[str, tuple[set[Callable[[Tensor], bool]], Node]] = {}
    for node in graph.nodes:
        for stack, cuts_off in cuts_joining(node):
            if place := _place(stack):
                cuts.setdefault(place, (set(), node))[0].add(cuts_off)
    has_checkpoint = any(is_reentrant_checkpoint(custom_function(node)) for node in graph.nodes)

    reached: dict[int, Status] = dict.fromkeys(map(id, graph.leaves.values()), "reached")
    reached.update(dict.fromkeys(_checkpointed_parameters(graph) if has_checkpoint else (), "reached"))
    reached.update((id(graph.leaves[node]), "stale") for node in behind_outdated if node in graph.leaves)
    reached.update((id(graph.leaves[node]), "freed") for node in behind_freed if node in graph.leaves)

    def judge(parameter: Tensor) -> tuple[Status, str]:
        if not parameter.requires_grad:
            return "frozen", ""
        status = reached.get(id(parameter))
        place = next((place for place, (tests, _) in cuts.items() if any(test(parameter) for test in tests)), None)
        if place is not None and status in (None, "reached"):
            return "partly cut" if status else "cut", place
        return status or ("hidden" if has_checkpoint else "not reached"), ""

    known: dict[int, tuple[str, Tensor]] = {}
    for top, module in modules.items():
        for path, parameter in parameters_in(module, top):
            known.setdefault(id(parameter), (path, parameter))
    counts = Counter((owner, *judge(parameter)) for owner, parameter in known.values())
    parts = [Part(owner, status, count, place) for (owner, status, place), count in counts.items()]
    strays = [node for node, leaf in graph.leaves.items() if id(leaf) not in known]
    loose = [node for node in strays if not isinstance(graph.leaves[node], nn.Parameter)]
    if len(strays) > len(loose):
        parts.append(Part("(other parameters)", "reached", len(strays) - len(loose)))

    remarks = [] if root else ["it has no graph, so a backward pass from it raises and trains nothing."]
    if freed:
        remarks.append(f"an earlier backward pass freed {_describe(freed[0])}, so a pass from here raises.")
    if outdated:
        remarks.append(f"a tensor that {_describe(outdated[0])} saved has changed since, so a pass from here raises.")
    remarks += [f"a value that was cut from the graph at {place} goes into it." for place in cuts][:_MOST_REMARKS_EACH]
    remarks += [_about_leaf(graph, node) for node in loose[:_MOST_REMARKS_EACH]]
    if any(part.status == "hidden" for part in parts):
        remarks.append("a reentrant checkpoint builds its part of the graph only during the backward pass.")

    joins = [node for _, node in cuts.values()]
    picture = fold(graph, modules, freed=behind_freed, stale=behind_outdated, culprits=joins)
    return Reach(name, parts, remarks, replace(picture, boxes=[*picture.boxes, *_unreached_boxes(parts)]))


def _unusable(graph: Graph) -> tuple[list[Node], list[Node]]:
    """The nodes whose saved tensors were freed, and those whose saved tensors were written; nearest the loss first."""
    freed, outdated = [], []
    with no_recomputation():
        for node in filter(saves_tensors, graph.nodes):
            saved = list(saved_by(node))
            if any(each.freed for each in saved):
                freed.append(node)
            elif any(each.complaint for each in saved):
                outdated.append(node)
    return freed, outdated


def _checkpointed_parameters(graph: Graph) -> Iterator[int]:
    for node in graph.nodes:
        if is_reentrant_checkpoint(custom_function(node)):
            owner = getattr(node.run_function, "__self__", node.run_function)
            is_whole = owner is node.run_function or node.run_function.__name__ in ("forward", "_wrapped_call_impl")
            if isinstance(owner, nn.Module) and is_whole:
                yield from (id(parameter) for _, parameter in parameters_in(owner))


def _place(stack: CallStack | None) -> str | None:
    site = stack.site if stack else None
    return f"{site.file.name}:{site.line}" if site else None


def _describe(node: Node) -> str:
    place = _place(made_at(node))
    return f"`{operation(node)}`" + (f" ({place})" if place else "")


def _about_leaf(graph: Graph, node: Node) -> str:
    users = graph.consumers[node]
    used = f", used by {_describe(users[0])}" if users else ""
    return (
        f"the gradient stops at a leaf of shape {list(graph.leaves[node].shape)}{used}. It is not a parameter: "
        "if it was computed from the model, the path is cut there."
    )


def _unreached_boxes(parts: list[Part]) -> Iterator[Box]:
    left_out = [part.status in ("cut", "not reached") for part in parts]
    rows = outline([part.name for part in parts], left_out, 3 * _MOST_UNREACHED_BOXES)
    rows = [row for row in rows if any(left_out[member] for member in row.members)]
    for row in rows[:_MOST_UNREACHED_BOXES]:
        places = [parts[member].place for member in row.members if parts[member].status == "cut"]
        label = row.label if all(left_out[member] for member in row.members) else f"parts of {row.label}"
        yield Box(label, "module", f"cut at {places[0]}" if places else "", 0, "unreached")
    if len(rows) > _MOST_UNREACHED_BOXES:
        yield Box(f"{len(rows) - _MOST_UNREACHED_BOXES} more", "module", "", 0, "unreached")
