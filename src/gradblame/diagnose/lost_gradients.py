"""cut-gradient with no error. Most cuts are meant, so each rule asks for evidence of an accident."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gradblame.compat.nodes import Node, made_at, operation, sequence
from gradblame.compat.tensors import base_of
from gradblame.diagnose.cut_gradient import likeliest, math_function, tell_cut
from gradblame.diagnose.story import Detector, FindingBuilder
from gradblame.graph.walk import Graph, reach
from gradblame.record.evidence import Evidence
from gradblame.record.journal import Update
from gradblame.record.origins import Cut, CutSite, How, Join, join_of
from gradblame.record.passes import ActivePass
from gradblame.report.remedies import listed
from gradblame.source.flow import user_calls
from gradblame.source.sites import CallStack
from gradblame.source.syntax import assigned_to

Sign = Literal["fresh leaf", "constant term", "sample", "math"]

_SUMS = frozenset({"Add", "Sub", "Rsub", "Stack"})
_LINEAR = _SUMS | {"Neg", "Mean", "Sum", "View", "Squeeze", "Unsqueeze", "ToCopy", "Clone"}
_SCALINGS = frozenset({"Mul", "Div"})


@dataclass(eq=False)
class _Suspect:
    evidence: Sign
    cuts: list[Cut]
    # Where the value came back.
    joined: CallStack | None
    backward: CallStack
    step: int


def _cuts_in(join: Join | None) -> list[Cut]:
    return [each for each in join.origins if isinstance(each, Cut)] if join else []


class AccidentalCuts(Detector):
    """Cuts whose result is used in a way that makes sense only if a gradient was expected."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        # The cuts whose results have gone into a loss, with where they came back.
        self.in_losses: dict[CutSite, CallStack | None] = {}
        self.told: set[CutSite] = set()
        self._suspects: list[_Suspect] = []
        self._updated_since = False
        # A set-up line may well cut once. It takes a second step to be reported, or the end of a one-step run.
        self._first_time: dict[CutSite, tuple[int, FindingBuilder]] = {}

    def opened(self) -> Iterable[FindingBuilder]:
        self._suspects.clear()
        return ()

    def before_pass(self, active: ActivePass) -> Iterable[FindingBuilder]:
        graph, origins = active.graph, self.tracer.origins
        if self._updated_since:
            self._suspects, self._updated_since = [], False
        for tensor in active.wanted:
            origins.collected(tensor)
            origins.collected(base_of(tensor))
        joins = {node: join for node in active.executed if (join := join_of(node)) is not None}
        for node, join in joins.items():
            for cut in _cuts_in(join):
                self.in_losses.setdefault(cut.site, made_at(node))
        leaves = [*graph.leaves.values(), *(root for root in active.roots if root.grad_fn is None)]
        tags = [(leaf, tag) for leaf in leaves if (tag := origins.tags.get(leaf)) is not None]
        for _, tag in tags:
            self.in_losses.update({each.site: tag.rewrapped for each in tag.origins if isinstance(each, Cut)})
        if active.record.parent is not None or not (joins or tags or self._suspects):
            return ()
        reached = {sequence(node) for node in active.executed if graph.inputs[node]}
        # A cut between two losses is meant: each has its own pass.
        self._suspects = [each for each in self._suspects if not any(cut.source in reached for cut in each.cuts)]
        if not active.record.fills_grad or active.wanted:
            return ()

        def suspect(evidence: Sign, cuts: list[Cut], joined: CallStack | None) -> None:
            # Once one cut explains a value, the others behind it may well be meant.
            if any(cut.site in self.told for cut in cuts):
                return
            cuts = [cut for cut in cuts if not cut.spent and cut.site.stack.library is None]
            if cuts and len(self._suspects) < 200:
                self._suspects.append(_Suspect(evidence, cuts, joined, active.record.stack, self.journal.step))

        # A leaf that replaces a parameter is another rule's business.
        replacing = (key for each in self.journal.replacements for key in each.new)
        accounted_for = {*self.journal.trained_parameters(), *replacing} if tags else set()
        for leaf, tag in tags:
            # An adversarial example is made from a gradient, and is meant to be data.
            cuts = origins.cuts_of(leaf)
            is_meant = id(leaf) in accounted_for or any(cut.site.how is How.GRADIENT for cut in cuts)
            if tag.rewrapped is not None and tag.rewrapped.library is None and not is_meant:
                users = [user for node, each in graph.leaves.items() if each is leaf for user in graph.consumers[node]]
                # A reentrant checkpoint builds no graph without such a leaf.
                if any(operation(user).startswith("Checkpoint") for user in users):
                    continue
                cuts = [cut for cut in cuts if not any(_feeds_back(cut, user, graph) for user in users)]
                suspect("fresh leaf", cuts, tag.rewrapped)
        for node, cuts in _constant_terms(graph, joins, reached):
            suspect("constant term", cuts, made_at(node))
        for node, join in joins.items():
            if samples := [cut for cut in _cuts_in(join) if _is_unscored_sample(cut, node, graph)]:
                suspect("sample", samples, made_at(node))
            if numbers := [cut for cut in _cuts_in(join) if len(cut.site.leaves) == 1 and math_function(cut.site)]:
                suspect("math", numbers, made_at(node))
        return ()

    def marked(self, active: ActivePass) -> Iterable[FindingBuilder]:
        return self._judge(None) if self.journal.passes_make_steps and active.record.fills_grad else ()

    def updating(self, update: Update) -> Iterable[FindingBuilder]:
        return (
            self._judge({id(each) for each in update.optimizer.parameters if each.requires_grad})
            if self._suspects
            else ()
        )

    def _judge(self, weights: set[int] | None) -> Iterable[FindingBuilder]:
        """Only a cut that keeps gradient from the very weights being updated is a loss to them."""
        self._updated_since = True
        if self.tracer.blind_at >= self.journal.update_count:
            return
        for suspect in self._suspects:
            sites = [cut.site for cut in suspect.cuts if weights is None or not cut.site.leaves.isdisjoint(weights)]
            site = likeliest(sites, weights or ())
            if site is None or site in self.told or _is_meant(suspect.evidence, site):
                continue
            if site not in self._first_time:
                self._first_time[site] = suspect.step, self._tell(suspect, site, site.leaves & (weights or site.leaves))
            elif self._first_time[site][0] < suspect.step:
                self.told.add(site)
                yield self._first_time[site][1]

    def finish(self, whole_run: bool) -> Iterable[FindingBuilder]:
        if self.journal.steps == 1:
            for site, (_, builder) in self._first_time.items():
                if not (site.collected or site.scored):
                    self.told.add(site)
                    yield builder

    def _tell(self, suspect: _Suspect, site: CutSite, lost: set[int]) -> FindingBuilder:
        builder = self.scene.builder("cut-gradient", "warning")
        cutter = tell_cut(self.scene, builder, site, suspect.step)
        holders = self.scene.holders(builder)
        names = holders.names_by_id(lost)
        if suspect.evidence == "fresh leaf":
            builder.message = (
                f"{cutter} cuts the path to the weights, and the gradient stops in a new leaf that nobody reads"
            )
            joined = "it is made a new leaf here"
        elif suspect.evidence == "constant term":
            builder.message = f"a term of the loss trains nothing, because {cutter} cut it off from the weights"
            joined = "it is added to the loss here, as a constant"
        elif suspect.evidence == "math":
            builder.message = f"{cutter} turns a weight into a plain number, which passes no gradient back"
            joined = "that number goes into the loss here"
        else:
            builder.message = (
                f"{cutter} passes no gradient back, and the sample's probability is not in the loss either"
            )
            joined = "the sample is used here"
        if suspect.joined is not None and suspect.joined.site is not site.stack.site:
            builder.add_event("used", suspect.joined, joined, suspect.step)
            builder.name(*(target.text for piece in user_calls(suspect.joined)[-1:] for target in assigned_to(piece)))
        builder.add_event("passed", suspect.backward, "this pass misses that path", suspect.step)
        weights = {id(each.thing): each.thing for each in holders.where(lambda tensor: id(tensor) in lost)}
        wholly = [name for key, name in names.items() if weights[key].grad is None]
        partly = [name for name in names.values() if name not in wholly]
        builder.notes += [f"no gradient at all reaches {listed(wholly)}."] if wholly else []
        builder.notes += [f"that path's share is missing from the gradient of {listed(partly)}."] if partly else []
        builder.name(*wholly[:3], *partly[:3])
        return builder


def _is_meant(evidence: Sign, site: CutSite) -> bool:
    return site.collected if evidence == "fresh leaf" else site.scored


def _is_unscored_sample(cut: Cut, node: Node, graph: Graph) -> bool:
    site = cut.site
    if site.how is How.FLAT and site.operation == "normal":
        return all(operation(each) != "Sub" for each in graph.consumers[node])
    if site.how is not How.SAMPLE or site.distribution is None or site.scored:
        return False
    return not _feeds_back(cut, node, graph)


def _feeds_back(cut: Cut, user: Node, graph: Graph) -> bool:
    """Whether the value goes straight back into a layer that it came from, as in a truncated recurrence."""
    nearby = (child for each in graph.inputs[user] for child in (each, *graph.inputs[each]))
    return any(id(graph.leaves[each]) in cut.site.leaves for each in nearby if each in graph.leaves)


def _constant_terms(graph: Graph, joins: dict[Node, Join], reached: set[int]) -> Iterable[tuple[Node, list[Cut]]]:
    """Scalars with no graph that are merely added to the loss, and so change no gradient."""
    sums = [node for node, join in joins.items() if join.is_scalar and operation(node) in _SUMS]
    if not sums:
        return

    def is_linear(node: Node) -> bool:
        name = operation(node)
        return (
            name in _LINEAR
            or (name in _SCALINGS and len(graph.inputs[node]) == 1 and node.next_functions[0][0] is not None)
            or (name == "Mul" and len(graph.inputs[node]) == 1)
        )

    terms = [node for node in sums[:200] if all(map(is_linear, reach([node], graph.consumers.__getitem__)))]
    cuts = [cut for node in terms for cut in _cuts_in(joins[node])]
    # `loss - loss.detach() + other` changes the number that is shown, on purpose.
    if any(not reached.isdisjoint(cut.scalars) for cut in cuts):
        return
    used_properly = [cut for node, join in joins.items() if node not in terms for cut in _cuts_in(join)]
    sites, scalars = {cut.site for cut in used_properly}, {cut.source for cut in used_properly if cut.scalars}
    for node in terms:
        others = (cut for cut in _cuts_in(joins[node]) if cut.site not in sites and cut.source not in scalars)
        yield node, [cut for cut in others if cut.site.how is not How.FROZEN]
