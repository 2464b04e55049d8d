"""What a detach, a new computation or `retain_graph=True` would do to a loss that reaches an old graph."""

from __future__ import annotations

from torch import Tensor, nn

from gradblame.compat.nodes import custom_function, output_shape, saved_by, saved_operands
from gradblame.compat.operations import SUBTRACTIONS, Ops
from gradblame.graph.terms import terms_of
from gradblame.graph.walk import reach
from gradblame.kinds.crashes.rules.reuse import Reuse

_COMPARING = Ops("mse_loss smooth_l1_loss huber_loss dist div", SUBTRACTIONS)
_SELECTING = Ops("slice select index index_select narrow gather split split_with_sizes unbind masked_select")
# Reading a freed node's saved tensors raises, which is slow.
_MOST_ASKED = 200


def detach_drops_a_term(reuse: Reuse) -> bool:
    """Whether a term of the loss would be a constant if the old tensors were detached."""
    graph, new = reuse.graph, set(reuse.new_nodes)
    # A nested pass sees only a part of the loss, and a custom Function may train weights of its own.
    trainers = (node for node in new if node in graph.leaves or custom_function(node))
    if reuse.current.parent is not None:
        return False
    alive = set(reach(trainers, lambda node: new.intersection(graph.consumers[node])))
    terms = terms_of(((root, 0) for root in graph.roots), elementwise=True, is_whole=lambda node: node not in new)
    return not alive.issuperset(node for node, _ in terms)


def detach_freezes_all(reuse: Reuse) -> bool:
    """Whether the old tensors come from trained weights, which this same loss reaches in no other way."""
    trained = reuse.weights.keys() & reuse.trained
    is_same_loss = reuse.current.parent is None and reuse.earlier.same_call(reuse.current)
    return bool(trained) and is_same_loss and trained.isdisjoint(reuse.new_leaves)


def weights_of_start(reuse: Reuse) -> list[Tensor]:
    """The trained weights that the loss reaches only through carried state, such as a learnt initial state."""
    is_same_loss = reuse.current.parent is None and reuse.earlier.same_call(reuse.current)
    only_old = reuse.trained - reuse.new_leaves if is_same_loss else set()
    return [leaf for key, leaf in reuse.weights.items() if key in only_old]


def is_snapshot(reuse: Reuse) -> bool:
    """Whether the loss compares the old tensor with a new one of its shape, made from the same weights."""
    graph, edge = reuse.graph, reuse.edge
    if edge.consumer is None or edge.consumer.name() not in _COMPARING:
        return False
    old, shape = set(graph.upstream([edge.source])), output_shape(edge.source, edge.output)
    return any(
        (other not in old or other in graph.leaves)
        and output_shape(other, output) == shape
        and old.intersection(graph.leaves) <= set(graph.upstream([other]))
        for other, output in edge.consumer.next_functions
        if other is not None
    )


def saved_a_changed_weight(reuse: Reuse) -> bool:
    """Whether `retain_graph=True` would fail too, now or a step later, since a saved weight is updated."""
    graph = reuse.graph
    nodes = graph.upstream([*reuse.old_nodes, *reuse.tensors.remade])
    readers = [node for node in nodes if any(id(leaf) in reuse.changes for leaf in graph.leaves_read_by(node))]
    return any(
        id(leaf) in reuse.changes
        for node in readers[:_MOST_ASKED]
        for leaf in graph.leaves_read_by(node, saved_operands(node, [saved.slot for saved in saved_by(node)]))
    )


def is_computed_from_changed(reuse: Reuse) -> bool:
    """Whether the old tensors surely depend on a changed weight. After `out[:, :4]` they may not."""
    graph = reuse.graph
    sources = [edge.source for edge in reuse.edges]
    sure = reach(sources, lambda node: () if node.name() in _SELECTING else graph.inputs[node])
    return any(id(graph.leaves[node]) in reuse.changes for node in sure if node in graph.leaves)


def ends_in_a_replaced_leaf(reuse: Reuse) -> bool:
    """Whether the old graph leads to an input that the program has dropped, and the loss has a new one like it."""
    held = {id(holder.thing) for holder in reuse.tensors.holders.tensors}
    dropped = {leaf.shape for key, leaf in reuse.weights.items() if key not in held and key not in reuse.new_leaves}
    new = (leaf for leaf in reuse.graph.leaves.values() if id(leaf) not in reuse.weights)
    return any(leaf.shape in dropped and not isinstance(leaf, nn.Parameter) for leaf in new)


def has_unregistered_parameter(reuse: Reuse) -> bool:
    """Whether the old tensors come from a weight that nothing holds: `self.w = nn.Parameter(x) * 0.1`."""
    holders, accounts = reuse.tensors.holders, reuse.watch.accounts
    known = {id(holder.thing) for holder in holders.tensors} | reuse.trained
    # `self.w = torch.randn(3, requires_grad=True) * 0.1` is a weight too, unless it is for `autograd.grad`.
    in_init = reuse.made is not None and any(site.code.co_name == "__init__" for site in reuse.made.frames)
    is_weight = in_init and any(each.modules for each in reuse.tensors.exact) and not reuse.is_differentiated
    unknown = (leaf for key, leaf in reuse.weights.items() if key not in known)
    loose = (leaf for leaf in unknown if is_weight or isinstance(leaf, nn.Parameter))
    return not holders.cut_short and any(not (weight := accounts.get(leaf)) or not weight.made for leaf in loose)


def comes_from_target_network(reuse: Reuse) -> bool:
    """Whether the changed weights behind the old tensors only follow others, as with `target.lerp_(online, 0.01)`."""
    weights = [reuse.watch.accounts.get(reuse.weights[key]) for key in reuse.changes]
    return bool(weights) and all(weight and weight.is_written_without_gradient for weight in weights)


def first_loss_has_own_optimizer(reuse: Reuse) -> bool:
    """Whether the earlier pass also reached weights of an optimizer that the failing loss does not reach."""
    last, accounts = reuse.watch.ledger.last, reuse.watch.accounts
    if last is None or last.by is not reuse.earlier:
        return False
    weights = filter(None, map(accounts.get, reuse.graph.leaves.values()))
    mine = {optimizer for weight in weights for optimizer in weight.optimizers}
    return bool(mine) and any(weight.optimizers and mine.isdisjoint(weight.optimizers) for weight in last.weights)
