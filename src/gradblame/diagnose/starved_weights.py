"""cut-gradient with no error: an optimizer's weights that never get a gradient, or that were replaced."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field

from torch import Tensor

from gradblame.compat.tensors import is_readable, memory_of, shape_of, version
from gradblame.diagnose.cut_gradient import likeliest, tell_cut
from gradblame.diagnose.lost_gradients import AccidentalCuts
from gradblame.diagnose.story import Detector, FindingBuilder
from gradblame.record.evidence import Evidence
from gradblame.record.journal import Replacement, Update
from gradblame.record.origins import CutSite, How
from gradblame.record.passes import ActivePass
from gradblame.report.remedies import listed
from gradblame.source.flow import nodes_in
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, assigned_to, source_at, targets_of


@dataclass
class _Starved:
    """Weights that have had no gradient so far, with what is to be said if that lasts."""

    builder: FindingBuilder
    # For each weight's id: its name, and its version and memory, which change if something else sets it.
    weights: dict[int, tuple[str, tuple[int, int]]] = field(default_factory=dict)
    cutter: str = ""
    site: CutSite | None = None
    # The number of passes when they were first missed. Earlier writes only initialised them.
    since: int = 0


def _state(weight: Tensor) -> tuple[int, int]:
    return version(weight), memory_of(weight)


class StarvedWeights(Detector):
    """An optimizer's weights that never get a gradient. Experts idle for a while, so this waits for the end."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._cuts: AccidentalCuts = vars(evidence)["detectors"]["AccidentalCuts"]
        self._fed: set[int] = set()
        self._accounted_for: set[int] = set()
        self._starved: list[_Starved] = []
        # The shapes of leaves that get gradients and are in no optimizer, by id.
        self._untrained: dict[int, tuple[int, ...]] = {}
        self._told: set[Replacement] = set()

    @property
    def needs_every_update(self) -> bool:
        return any(each.weights for each in self._starved)

    def before_pass(self, active: ActivePass) -> Iterable[FindingBuilder]:
        # Some code goes on using a parameter that it has taken out of its module.
        self._told.update(
            each
            for each in self.journal.replacements
            if not each.old.isdisjoint(active.fed) and not each.new.isdisjoint(active.fed)
        )
        if self.journal.steps < 3 or self.journal.replacements:
            trained = self.journal.trained_parameters()
            self._untrained.update({key: shape_of(leaf) for key, leaf in active.fed.items() if key not in trained})
        return ()

    def updating(self, update: Update) -> Iterable[FindingBuilder]:
        weights = update.optimizer.parameters
        watched = {key for each in self._starved for key in each.weights}
        if not self.scene.recorder.tracing:
            self._cross_off([each for each in weights if id(each) in watched], {})
            return
        flat = {key for site in self._cuts.in_losses if site.how is How.FLAT for key in site.leaves}
        self._fed.update(id(each) for each in weights if id(each) not in self._fed and self._has_gradient(each, flat))
        written = {each.memory: each.passes for each in self.tracer.writes.log} if watched else {}
        self._cross_off([each for each in weights if id(each) in watched], written)
        yield from self._replaced(update, weights)
        new = [
            each
            for each in weights
            if each.requires_grad and id(each) not in self._fed and id(each) not in self._accounted_for
        ]
        if new and update.passes:
            self._suspect(update, new)

    def _has_gradient(self, weight: Tensor, flat: set[int]) -> bool:
        grad = weight.grad
        return grad is not None and (id(weight) not in flat or not is_readable(grad) or bool(grad.any()))

    def _cross_off(self, weights: list[Tensor], written: dict[int, int]) -> None:
        """A weight that has had a gradient by now, is frozen, or is set by other means as a teacher's are."""
        for starved in self._starved:
            is_flat = starved.site is not None and starved.site.how is How.FLAT
            for weight in (each for each in weights if id(each) in starved.weights):
                fed = id(weight) in self._fed or (
                    weight.grad is not None and (not is_flat or not weight.is_cpu or bool(weight.grad.any()))
                )
                set_otherwise = not is_flat and (
                    _state(weight) != starved.weights[id(weight)][1]
                    or written.get(memory_of(weight), 0) >= starved.since
                )
                if fed or set_otherwise or not weight.requires_grad:
                    del starved.weights[id(weight)]

    def _suspect(self, update: Update, weights: list[Tensor]) -> None:
        by_id = {id(each): each for each in weights}
        while (site := likeliest(self._cuts.in_losses, by_id)) is not None and not site.leaves.isdisjoint(by_id):
            lost = {key: by_id.pop(key) for key in site.leaves & by_id.keys()}
            builder = self.scene.builder("cut-gradient", "warning")
            cutter = tell_cut(self.scene, builder, site, builder.step)
            builder.add_event("used", self._cuts.in_losses[site], "its result goes into the loss here", builder.step)
            self._hold(_Starved(builder, cutter=cutter, site=site), update, lost)
            if not by_id:
                return
        # By then the cuts of the first steps are known.
        if self.journal.steps >= 2:
            self._hold(_Starved(self.scene.builder("cut-gradient", "note")), update, by_id)

    def _hold(self, starved: _Starved, update: Update, weights: dict[int, Tensor]) -> None:
        builder, site, starved.since = starved.builder, starved.site, update.passes
        holders = self.scene.holders(builder)
        names = holders.names_by_id(weights)
        starved.weights = {key: (names.get(key, ""), _state(weights[key])) for key in (*names, *weights)}
        self._accounted_for.update(weights)
        if site is not None:
            owners = [
                each.modules[-1].thing for each in holders.where(lambda tensor: id(tensor) in weights) if each.modules
            ]
            others_train = any(model.training for model in holders.models.values())
            frozen_by_hand = (
                site.how in (How.NO_GRAD, How.DETACH)
                and bool(owners)
                and others_train
                and not any(each.training for each in owners)
            )
            if frozen_by_hand or site.stack.library is not None:
                builder.severity = "note"
        elif not names and not holders.cut_short:
            # Only the optimizer still knows them, and others of their shapes get the gradients.
            shapes = {shape_of(each) for each in weights.values()}
            heirs = holders.where(lambda tensor: self._untrained.get(id(tensor)) in shapes and tensor.grad is not None)
            if heirs:
                builder.severity = "warning"
                builder.name(*(each.name for each in sorted(heirs, key=lambda each: not each.modules)))
                rebinding = _rebinding(update.optimizer.made, heirs[0].variable.step[1])
                builder.add_event(
                    "made",
                    update.optimizer.made,
                    "the optimizer is given its tensors here",
                    1,
                    blamed=rebinding is None,
                )
                builder.add_event("cut", rebinding, "they are replaced here", blamed=True)
        builder.add_event("updated", update.stack, "this update finds no gradient for them", builder.step)
        self._starved.append(starved)

    def _replaced(self, update: Update, weights: list[Tensor]) -> Iterable[FindingBuilder]:
        for replacement in self.journal.replacements:
            if replacement in self._told or replacement.old.isdisjoint(map(id, weights)):
                continue
            orphans = (replacement.new & self._untrained.keys()) - self.journal.trained_parameters().keys()
            # What swaps parameters for a while, as FSDP does, puts the old ones back before the update.
            is_undone = any(not each.new.isdisjoint(replacement.old) for each in self.journal.replacements)
            if not orphans or is_undone:
                continue
            self._told.add(replacement)
            self._accounted_for.update(replacement.old)
            builder = self.scene.builder("cut-gradient", "warning")
            piece = source_at(replacement.stack.site)
            builder.name(*(target.text for target in (assigned_to(piece) if piece else ())))
            names = list(self.scene.holders(builder).names_by_id(orphans).values())
            builder.name(*names)
            builder.message = f"{builder.subject} was replaced after the optimizer was built, so it is never updated"
            builder.add_event("made", update.optimizer.made, "the optimizer is given the old parameters here")
            builder.add_event(
                "cut", replacement.stack, "replaced here", self.journal.step_at(replacement.update_count), blamed=True
            )
            builder.add_event(
                "updated", update.stack, "this still updates the old ones, which get no gradient", builder.step
            )
            builder.help.append(
                "build the optimizer after this line, or copy the new values into the old parameter under `no_grad`."
            )
            builder.notes += [f"no optimizer holds {listed(names)}."] if names else []
            yield builder

    def finish(self, whole_run: bool) -> Iterable[FindingBuilder]:
        # A weight that is replaced by ones that get no gradient either is set by hand, as an EMA codebook is.
        set_by_hand = {key for each in self.journal.replacements if each not in self._told for key in each.old}
        for starved in self._starved:
            starved.weights = {key: each for key, each in starved.weights.items() if key not in set_by_hand}
            # One that joined the optimizer near the end has hardly had its chance.
            if (
                not starved.weights
                or starved.site in self._cuts.told
                or (starved.builder.step or 1) > self.journal.steps / 2 + 3
            ):
                continue
            builder = starved.builder
            names = [name for name, _ in starved.weights.values() if name]
            weights = listed(names) or "some of the optimizer's tensors"
            if starved.site is not None:
                builder.message = f"{weights} never got a gradient, because {starved.cutter} cuts the path to the loss"
                builder.help.append("if they are meant to stay as they are, say so with `requires_grad_(False)`.")
            elif builder.names:
                builder.message = (
                    f"the optimizer holds tensors that the model no longer uses, so {builder.subject} is never updated"
                )
                builder.help.append("build the optimizer after the last line that makes or replaces the model.")
            else:
                builder.message = f"{weights} never got a gradient; no cut was seen, so the loss may not use them"
            builder.name(*names)
            if not whole_run and builder.severity == "warning":
                builder.severity = "note"
                builder.notes.append("the run did not finish, and they may have been due to learn later.")
            yield builder


def _rebinding(optimizer_made: CallStack | None, name: str) -> SourceNode | None:
    """The one assignment to the name after the optimizer was built."""
    made = source_at(optimizer_made.site) if optimizer_made else None
    if made is None:
        return None
    later = [node for node in nodes_in(made.scope) if isinstance(node, ast.Assign) and node.lineno > made.line]
    found = [node for node in later if any(isinstance(each, ast.Name) and each.id == name for each in targets_of(node))]
    return made.at(found[0]) if len(found) == 1 else None
