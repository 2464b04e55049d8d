"""Most cuts are intended. A sign of an accident is a use of the value that makes sense only with a gradient."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from gradblame.compat.cuts import CutKind
from gradblame.compat.nodes import LEAF_SEQUENCE, Node, custom_function, made_at, sequence
from gradblame.compat.operations import PRODUCTS, SUMS, canonical
from gradblame.graph.walk import Graph
from gradblame.kinds.cut_gradient.rules.blame import is_frameworks
from gradblame.kinds.cut_gradient.rules.paths import LossPaths
from gradblame.kinds.cut_gradient.words.causes import Sign
from gradblame.kinds.split_replicas.evidence.replicas import Replicas
from gradblame.ledger.weights import Weight
from gradblame.recorder.watch import Watch
from gradblame.source.sites import CallStack
from gradblame.trackers.origins.collectives import IN_PLACE
from gradblame.trackers.origins.cuts import Cut, CutSite, Doubt
from gradblame.trackers.origins.origins import Origins
from gradblame.trackers.origins.tags import cuts_among

MOST_SUSPECTS = 200
_CONTINUOUS = (CutKind.DETACH, CutKind.DATA, CutKind.NO_GRAD, CutKind.WRAP, CutKind.ESCAPE)


@dataclass
class SuspectCut:
    sign: Sign
    cuts: list[Cut]
    joined: CallStack | None
    may_be_intended: bool = False
    # The number that was added to the loss. If it is given, it must change from step to step.
    value: float | None = None
    # The term is not idle if an update applies the gradient that it gives these weights.
    critic: set[Weight] = field(default_factory=set)
    backward: CallStack | None = None
    step: int = 0


class Signs:
    """Looks at one pass, whose nodes have the sequence numbers `reached`. It adds intended cuts to `intended`."""

    def __init__(self, watch: Watch, graph: Graph, reached: set[int], intended: set[CutSite]) -> None:
        self.watch = watch
        self._paths = LossPaths(graph, watch.accounts)
        self._reached = reached
        self._intended = intended

    def fresh_leaves(self) -> Iterator[SuspectCut]:
        """`x = torch.tensor(values, requires_grad=True)`, where nothing reads or applies `x.grad`."""
        watch, graph = self.watch, self._paths.graph
        for leaf, tag in watch.get(Origins).tagged_leaves[:MOST_SUSPECTS]:
            cuts = list(filter(self._is_sure, cuts_among(tag.origins)))
            weight = watch.accounts.get(leaf)
            if tag.rewrapped is None or is_frameworks(tag.rewrapped) or all(c.site.grad_was_read for c in cuts):
                continue
            # A trained leaf is a weight. A leaf that is made from a gradient is data, such as an adversarial example.
            is_weight = weight and (weight.has_optimizer or any(weight in r.new for r in watch.journal.replacements))
            if is_weight or any(cut.site.kind is CutKind.GRADIENT for cut in cuts):
                continue
            # With no optimizer, nothing says that the original of a copied layer is the one to train.
            if watch.journal.passes_make_steps and all(cut.site.operation == "deepcopy" for cut in cuts):
                continue
            own = [node for node, other in graph.leaves.items() if other is leaf]
            # A checkpoint, like any custom Function, has no backward unless one of its inputs requires grad.
            if any(custom_function(user) for node in own for user in graph.consumers[node]):
                continue
            for cut in cuts:
                is_new = cut.site not in self._intended and cut.site not in watch.found
                # A value that goes back into the layer that made it is a truncated recurrent state.
                if is_new and self._paths.meetings(cut.site, own, [cut.source]):
                    self._intended.add(cut.site)
            yield SuspectCut("fresh leaf", cuts, tag.rewrapped)

    def _is_sure(self, cut: Cut) -> bool:
        """If the tensor that went to NumPy is also in the loss with its graph, the array may only have been logged."""
        return cut.doubt is Doubt.NONE or (cut.doubt is Doubt.ARRAY and cut.source not in self._reached)

    def _users(self, *kinds: CutKind) -> dict[CutSite, dict[Node, Cut]]:
        users: dict[CutSite, dict[Node, Cut]] = defaultdict(dict)
        for node, join in self.watch.get(Origins).joins.items():
            for cut in cuts_among(join.origins):
                if cut.site.kind in kinds and not cut.doubt and cut.site not in self.watch.found:
                    users[cut.site][node] = cut
        return users

    def samples(self) -> Iterator[SuspectCut]:
        """`z = normal.sample()` where `rsample()` was needed."""
        paths = self._paths
        for site, users in self._users(CutKind.SAMPLE, CutKind.FLAT).items():
            is_flat = site.kind is CutKind.FLAT
            if is_flat and site.operation != "normal":
                continue
            # A policy gradient needs no path through the sample: it has `log_prob(sample)` in the loss.
            blocked = set(map(sequence, users)) if is_flat else ()
            if site not in self._intended and paths.meetings(site, users, blocked):
                self._intended.add(site)
            expecting = {node: cut for node, cut in users.items() if not cut.detached}
            if not expecting or not (site.has_rsample or is_flat):
                continue
            node, cut = next(iter(expecting.items()))
            if site not in self._intended:
                # A sample that is no layer's input may be a target.
                yield SuspectCut("sample", [cut], made_at(node), not paths.goes_through_weights(expecting))
            elif site.has_rsample:
                yield from self._actors(site, expecting)

    def _actors(self, site: CutSite, users: dict[Node, Cut]) -> Iterator[SuspectCut]:
        """In `loss = alpha * log_prob(action) - critic(action)`, the second term needs a path through the action."""
        paths, joins = self._paths, self.watch.get(Origins).joins
        for node, cut in users.items():
            is_frozen = any(other.site.kind is CutKind.FROZEN for other in cuts_among(joins[node].origins))
            if is_frozen and node.name() in SUMS and node in paths.final_sum:
                yield SuspectCut("actor", [cut], made_at(node))
                return
        if critic := paths.critic_of(site, users):
            own = paths.from_same_layer(site)
            node = next(node for node in users if node not in own)
            # With no weight such as an advantage, the gradient of a sample's `log_prob` is zero on average.
            is_weighted = paths.is_weighted([user for user in users if user in own])
            yield SuspectCut("actor", [users[node]], made_at(node), critic=critic if is_weighted else set())

    def collectives(self) -> Iterator[SuspectCut]:
        """A loss that is computed from the result of a collective, such as `dist.all_gather`."""
        for site, users in self._users(CutKind.COLLECTIVE).items():
            expecting = {node: cut for node, cut in users.items() if not cut.detached}
            if not expecting:
                continue
            node, cut = next(iter(expecting.items()))
            if site.operation not in IN_PLACE:
                if not self._paths.is_put_back(site, expecting):
                    # Some backends need a detach first. That shows no intent if the features are compared, as in CLIP.
                    is_compared = cut.source in self._reached and any(user.name() in PRODUCTS for user in expecting)
                    yield SuspectCut("gather", [cut], made_at(node), site.was_cut_before and not is_compared)
            elif site.operation != "all_reduce":
                # Without DDP the ranks may hold shards of one model, and broadcast values that are equal anyway.
                if self._is_averaged(site) and self._paths.scaled_by_sum(expecting, len(site.ranks)):
                    yield SuspectCut("overwritten", [cut], made_at(node))
            elif met := self._paths.meetings(site, expecting, set(map(sequence, expecting))):
                yield SuspectCut("reduce", [cut], made_at(min(met, key=sequence)))
            elif (
                site.is_sum and self._is_averaged(site) and (user := self._paths.scaled_by_sum(users, len(site.ranks)))
            ):
                yield SuspectCut("sum", [cut], made_at(user))

    def _is_averaged(self, site: CutSite) -> bool:
        """Whether DDP averages the gradients that should be added up. Tensor parallelism sums in place correctly."""
        wrappings = self.watch.get(Replicas).averaging.wrappings
        is_averaged = any(ddp.ranks == site.ranks and ddp.averaged & site.leaves for ddp in wrappings)
        # The program may correct the gradients afterwards: `p.grad *= world_size`.
        return is_averaged and not any(weight.reworked for weight in site.leaves)

    def numbers(self) -> Iterator[SuspectCut]:
        """`math.exp(log_scale)` on one weight. Unlike `item()`, it doesn't show that the user wants a cut."""
        for node, join in self.watch.get(Origins).joins.items():
            if cuts := [c for c in cuts_among(join.origins) if c.function and not c.doubt and len(c.site.leaves) == 1]:
                yield SuspectCut("math", cuts, made_at(node))

    def idle_terms(self) -> Iterator[SuspectCut]:
        """A term such as `(du_dx - x).square()`, where `du_dx` lacks `create_graph` and only `x` has a graph."""
        for users in self._users(CutKind.GRADIENT).values():
            if self.watch.journal.optimizers and self._paths.terms_reach_only_inputs(users):
                node, cut = next(iter(users.items()))
                yield SuspectCut("idle term", [cut], made_at(node))

    def constant_terms(self) -> Iterator[SuspectCut]:
        """`loss = error + penalty.item()`: a number that is only added to the loss changes no gradient."""
        joins, graph, final_sum = self.watch.get(Origins).joins, self._paths.graph, self._paths.final_sum
        cuts = {node: cuts_among(join.origins) for node, join in joins.items()}
        added = (node for node in joins if node.name() in SUMS and node in final_sum)
        terms = {node for node in added if joins[node].is_scalar or self._is_term_per_sample(node, cuts[node])}
        # `loss - loss.detach() + other` changes the number that is shown, on purpose.
        swaps = [node for node in terms if any(self._is_in_loss(cut) and not cut.doubt for cut in cuts[node])]
        swapped = {near for node in swaps for near in (node, *graph.inputs[node], *graph.consumers[node])}
        # A value that has another use is not idle, such as a maximum that is subtracted and then added back.
        used = [cut for node in cuts if node not in terms for cut in cuts[node] if not cut.doubt]
        sites, scalars = {cut.site for cut in used}, {cut.source for cut in used if cut.scalars}
        for node in joins:
            if node in terms and node not in swapped:
                idle = (cut for cut in cuts[node] if cut.site not in sites and cut.source not in scalars)
                lost = [cut for cut in idle if cut.site.kind is not CutKind.FROZEN and not self._is_in_loss(cut)]
                yield SuspectCut("constant term", lost, made_at(node), bool(swaps), joins[node].value)

    def _is_term_per_sample(self, node: Node, cuts: list[Cut]) -> bool:
        """True for `(error + gap.detach()).mean()`. Not for a subtracted baseline, or a straight-through estimator."""
        cuts = [cut for cut in cuts if cut.site.kind in _CONTINUOUS]
        may_be_intended = any(cut.doubt or cut.site.cuts_difference or cut.as_integers for cut in cuts)
        is_in_graph = any(cut.source in self._reached or cut.source == LEAF_SEQUENCE for cut in cuts)
        return bool(cuts) and canonical(node.name()) == "add" and not (may_be_intended or is_in_graph)

    def _is_in_loss(self, cut: Cut) -> bool:
        """Whether the loss also has the same number with its graph."""
        return not self._reached.isdisjoint(cut.scalars)
