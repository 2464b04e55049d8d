"""Most cuts are meant. Each sign is a use of a cut value that makes sense only if a gradient was expected."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from gradblame.compat.cuts import CutKind
from gradblame.compat.nodes import Node, custom_function, made_at, sequence
from gradblame.compat.operations import PRODUCTS, SUMS
from gradblame.graph.walk import Graph
from gradblame.kinds.cut_gradient.rules.blame import is_frameworks
from gradblame.kinds.cut_gradient.rules.paths import LossPaths
from gradblame.kinds.cut_gradient.words.causes import Sign
from gradblame.ledger.weights import Weight
from gradblame.recorder.watch import Watch
from gradblame.source.sites import CallStack
from gradblame.trackers.origins.cuts import Cut, CutSite, Doubt
from gradblame.trackers.origins.origins import Origins
from gradblame.trackers.origins.tags import cuts_among

MOST_SUSPECTS = 200


@dataclass
class SuspectCut:
    sign: Sign
    cuts: list[Cut]
    joined: CallStack | None
    may_be_meant: bool = False
    # The constant that was added, if that has to change to count.
    value: float | None = None
    # Weights that explain the term, if what this pass gives them is ever applied.
    critic: set[Weight] = field(default_factory=set)
    backward: CallStack | None = None
    step: int = 0


class Signs:
    """Those of one pass, which runs the nodes numbered in `reached`. It adds to `meant` the cuts that prove so."""

    def __init__(self, watch: Watch, graph: Graph, reached: set[int], meant: set[CutSite]) -> None:
        self.watch = watch
        self._paths = LossPaths(graph, watch.accounts)
        self._reached = reached
        self._meant = meant

    def _is_open(self, site: CutSite) -> bool:
        return site not in self._meant and site not in self.watch.found

    def fresh_leaves(self) -> Iterator[SuspectCut]:
        watch, graph = self.watch, self._paths.graph
        for leaf, tag in watch.get(Origins).tagged_leaves[:MOST_SUSPECTS]:
            # An array that left a graph which the pass runs through may only have been logged.
            cuts = [c for c in cuts_among(tag.origins) if c.doubt <= (c.source not in self._reached) * Doubt.ARRAY]
            weight = watch.accounts.get(leaf)
            if tag.rewrapped is None or is_frameworks(tag.rewrapped) or all(c.site.grad_was_read for c in cuts):
                continue
            # A leaf that is trained is a weight, and one that is made from a gradient is data: an attack, a sampler.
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
            # A value that goes back into the layer that made it is a truncated state.
            self._meant |= {
                c.site for c in cuts if self._is_open(c.site) and self._paths.meetings(c.site, own, [c.source])
            }
            yield SuspectCut("fresh leaf", cuts, tag.rewrapped)

    def _users(self, *kinds: CutKind) -> dict[CutSite, dict[Node, Cut]]:
        users: dict[CutSite, dict[Node, Cut]] = defaultdict(dict)
        for node, join in self.watch.get(Origins).joins.items():
            for cut in cuts_among(join.origins):
                if cut.site.kind in kinds and not cut.doubt and cut.site not in self.watch.found:
                    users[cut.site][node] = cut
        return users

    def samples(self) -> Iterator[SuspectCut]:
        paths = self._paths
        for site, users in self._users(CutKind.SAMPLE, CutKind.FLAT).items():
            is_flat = site.kind is CutKind.FLAT
            if is_flat and site.operation != "normal":
                continue
            # It is scored, as in a policy gradient, if it meets something computed from its own distribution.
            if site not in self._meant and paths.meetings(site, users, set(map(sequence, users)) if is_flat else ()):
                self._meant.add(site)
            expecting = {node: cut for node, cut in users.items() if not cut.waived}
            if not expecting or not (site.has_rsample or is_flat):
                continue
            node, cut = next(iter(expecting.items()))
            if site not in self._meant:
                # One that no layer takes may be a target.
                yield SuspectCut("sample", [cut], made_at(node), not paths.goes_through_weights(expecting))
            elif site.has_rsample:
                yield from self._actors(site, expecting)

    def _actors(self, site: CutSite, users: dict[Node, Cut]) -> Iterator[SuspectCut]:
        """A critic's opinion of a sample that is merely added to the loss can teach only through the sample."""
        paths, joins = self._paths, self.watch.get(Origins).joins
        for node, cut in users.items():
            is_frozen = any(other.site.kind is CutKind.FROZEN for other in cuts_among(joins[node].origins))
            if is_frozen and node.name() in SUMS and node in paths.final_sum:
                yield SuspectCut("actor", [cut], made_at(node))
                return
        if critic := paths.judges(site, users):
            beside = paths.beside(site)
            node = next(node for node in users if node not in beside)
            # Unweighted, a sample's own log-probability has a gradient of zero on average, and estimates nothing.
            is_weighted = paths.is_weighted([user for user in users if user in beside])
            yield SuspectCut("actor", [users[node]], made_at(node), critic=critic if is_weighted else set())

    def collectives(self) -> Iterator[SuspectCut]:
        for site, users in self._users(CutKind.COLLECTIVE).items():
            expecting = {node: cut for node, cut in users.items() if not cut.waived}
            if not expecting:
                continue
            node, cut = next(iter(expecting.items()))
            if site.operation != "all_reduce":
                if not self._paths.is_put_back(site, expecting):
                    # Some backends need the detach. It says little if the features are then compared, as in CLIP.
                    is_compared = cut.source in self._reached and any(user.name() in PRODUCTS for user in expecting)
                    yield SuspectCut("gather", [cut], made_at(node), site.was_cut_before and not is_compared)
            # If all that follows is the same on every rank, the gradient is right but for its scale.
            elif met := self._paths.meetings(site, expecting, set(map(sequence, expecting))):
                yield SuspectCut("reduce", [cut], made_at(min(met, key=sequence)))

    def numbers(self) -> Iterator[SuspectCut]:
        """Unlike `item()`, a function of `math` does not say that a cut is meant. Statistics of a batch often are."""
        for node, join in self.watch.get(Origins).joins.items():
            if cuts := [c for c in cuts_among(join.origins) if c.function and not c.doubt and len(c.site.leaves) == 1]:
                yield SuspectCut("math", cuts, made_at(node))

    def idle_terms(self) -> Iterator[SuspectCut]:
        """A derivative with no graph, in a term that has one only through the inputs, as a PDE's residual may."""
        for users in self._users(CutKind.GRADIENT).values() if self.watch.journal.optimizers else ():
            if self._paths.terms_reach_only_inputs(users):
                node, cut = next(iter(users.items()))
                yield SuspectCut("idle term", [cut], made_at(node))

    def constant_terms(self) -> Iterator[SuspectCut]:
        """Scalars with no graph that are merely added to the loss, and so change no gradient."""
        joins, graph = self.watch.get(Origins).joins, self._paths.graph
        cuts = {node: cuts_among(join.origins) for node, join in joins.items()}
        terms = {
            n: None for n, join in joins.items() if join.is_scalar and n.name() in SUMS and n in self._paths.final_sum
        }
        # `loss - loss.detach() + other` changes the number that is shown, on purpose.
        swaps = [
            node for node in terms if any(not self._reached.isdisjoint(c.scalars) and not c.doubt for c in cuts[node])
        ]
        swapped = {near for node in swaps for near in (node, *graph.inputs[node], *graph.consumers[node])}
        # A maximum that is taken out and added back is used properly too.
        used = [cut for node in cuts if node not in terms for cut in cuts[node] if not cut.doubt]
        sites, scalars = {cut.site for cut in used}, {cut.source for cut in used if cut.scalars}
        for node in (node for node in terms if node not in swapped):
            idle = (cut for cut in cuts[node] if cut.site not in sites and cut.source not in scalars)
            # A number that is in the loss with its graph was only being logged.
            lost = [
                cut for cut in idle if cut.site.kind is not CutKind.FROZEN and self._reached.isdisjoint(cut.scalars)
            ]
            yield SuspectCut("constant term", lost, made_at(node), bool(swaps), joins[node].value)
