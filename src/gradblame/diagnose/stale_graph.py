"""stale-graph: a loss reaches a graph that an earlier pass used."""

from __future__ import annotations

import ast
import re
from collections import deque
from collections.abc import Callable, Iterable
from typing import Literal

from gradblame.compat.nodes import Node, is_freed, made_at, operation, saves_tensors
from gradblame.diagnose import remedies
from gradblame.diagnose.reuse import Reuse
from gradblame.diagnose.seams import (
    EarlierPasses,
    Seam,
    Use,
    assigned_names,
    find_seams,
    made_place,
)
from gradblame.diagnose.story import FindingBuilder, Scene, called
from gradblame.graph.fold import fold
from gradblame.names.holders import Holder
from gradblame.record.passes import ActivePass
from gradblame.render.text import counted
from gradblame.report.model import Role
from gradblame.report.remedies import (
    Delay,
    DetachConstant,
    DetachState,
    DetachValue,
    Recompute,
    ResetState,
    RetainGraph,
    Rewrite,
    listed,
)
from gradblame.source.flow import user_calls
from gradblame.source.ownership import Owner
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode

# How the old graph shows: PyTorch found it freed, or its saved tensors changed, or noticed nothing.
Symptom = Literal["freed", "outdated", "silent"]

# Their results follow the tensor that they are views of.
VIEWS = frozenset(
    [
        "T",
        "View",
        "Transpose",
        "Permute",
        "Expand",
        "Select",
        "Slice",
        "Squeeze",
        "Unsqueeze",
        "Alias",
        "AsStrided",
        "Split",
        "SplitWithSizes",
        "Unbind",
        "Diagonal",
        "ReshapeAlias",
        "Unfold",
        "ViewAsReal",
        "ViewAsComplex",
    ]
)
_MOST_USES_SHOWN = 4
_RETAIN_IS_RIGHT = "retain_graph=True is right here: both passes share one forward, with no update between them."


def explain_freed(scene: Scene, active: ActivePass) -> FindingBuilder:
    earlier = EarlierPasses(scene.journal, active.record, must_keep_graph=False)
    seams = find_seams(active, earlier, lambda node, by: not by.keeps_graph and is_freed(node))
    # A checkpoint's nodes, and a slice assignment's, can't be asked what they have lost.
    seams = seams or find_seams(
        active,
        earlier,
        lambda node, by: not by.keeps_graph and (saves_tensors(node) or operation(node) == "CopySlices"),
    )
    seams = seams or find_seams(active, earlier, lambda node, by: not by.keeps_graph)
    if seams:
        return StaleGraph(scene, active, seams, earlier, "freed").add_event()
    builder = scene.builder("stale-graph")
    builder.message = "this pass reaches a graph that an earlier pass freed; that pass was not seen"
    builder.add_event("failed", active.record.stack, "fails here", builder.step)
    builder.notes.append("retain_graph=True helps only if two passes share one forward, with no update between them.")
    scene.ask_for_focus(builder)
    return builder


def explain_outdated(scene: Scene, active: ActivePass, earlier: EarlierPasses, failing: Node) -> FindingBuilder | None:
    last = earlier.of(failing)
    until = last.index if last else None
    seams = find_seams(active, earlier, lambda node, by: node is failing, until)
    if not seams:
        return None
    # Only the first failure shows, but any other way into the same old graph would fail next.
    others = find_seams(
        active, earlier, lambda node, by: by is seams[0].earlier and operation(node) not in VIEWS, until
    )
    return StaleGraph(scene, active, list(dict.fromkeys([*seams, *others])), earlier, "outdated").add_event()


class StaleGraph(Reuse):
    """Works out which of the ways of reaching an old graph this is, and tells it."""

    def __init__(
        self, scene: Scene, active: ActivePass, seams: list[Seam], earlier: EarlierPasses, symptom: Symptom
    ) -> None:
        builder = scene.builder("stale-graph", "warning" if symptom == "silent" else "error")
        super().__init__(scene, active, seams, earlier, builder)
        self.symptom = symptom

    def add_event(self) -> FindingBuilder:
        builder = self.builder
        self._name()
        self._choose()()
        if self.symptom != "silent" and all(event.role != "failed" for event in builder.events):
            builder.add_event("failed", self.current.stack, "fails here", builder.step)
        self.scene.ask_for_focus(builder)
        edges = [(seam.consumer, seam.source) for seam in self.seams if seam.consumer is not None]
        old = [node for node in self.old_nodes if self.graph.inputs[node]]
        freed, stale = (old, []) if self.symptom == "freed" else ([], old)
        builder.graph = fold(self.graph, self.culprit.holders.models, freed=freed, stale=stale, guilty=edges)
        return builder

    def _choose(self) -> Callable[[], None]:
        # With neither marks nor stamps, the seam is only where the graph is old, not where it is broken.
        is_guess = self.made is None and not self.earlier.marked
        is_same_loss = self.seam.consumer is None and self.earlier.parent is None
        if not self._pass_is_certain or (is_guess and not is_same_loss):
            return self._uncertain
        if self.earlier.parent is not None:
            return self._nested
        if self.seam.consumer is None:
            return self._same_loss
        if self.use and self.use.sightings and remedies.misspelling(self.use.target, made_place(self.made, self.use)):
            return self._misspelt
        trained = self.weights.keys() & self.journal.trained_parameters().keys()
        if self.recurs and not self.existed:
            if self._is_used_after_its_pass:
                return self._kept_for_later
            return self._carried if self._cache is None else self._cached if trained else self._reused
        if self.symptom == "freed" and not self._is_hoisted(bool(trained)):
            if self.change is None and self.updates and trained and not self.same_loop:
                return self._intruder
            if self.existed or (self.change is None and not self.updates):
                return self._shared_forward
        return self._uncertain if self.made is None and self.use is None else self._reused

    def _name(self) -> None:
        builder, culprit = self.builder, self.culprit
        builder.name(self.use.name if self.use else None)
        builder.name(*(holder.name for holder in (culprit.library_state or culprit.held)[:20]))
        if not culprit.library_state:
            builder.name(*assigned_names(self.made))

    @property
    def _headline(self) -> str:
        subject = self.builder.subject
        if self.symptom == "freed":
            return f"{subject} belongs to a graph that an earlier backward pass freed"
        if self.symptom == "outdated":
            return f"{subject} belongs to an earlier pass's graph, whose saved tensors have changed since"
        return f"{subject} was computed from weights that have changed since"

    def _tell_made(self, text: str = "made here") -> None:
        step = self.journal.step_of(self.seam.source)
        if self.culprit.library_state:
            self.builder.add_library_event("made", self.made, text, step)
        else:
            self.builder.add_event("made", made_place(self.made, self.use) or self.made, text, step)

    def _tell_pass(self, blamed: bool = False) -> None:
        text = "its graph was freed here" if self.symptom == "freed" else "its graph had its pass here"
        self.builder.add_event(
            "passed", self.earlier.stack, text, self.journal.step_at(self.earlier.update_count), blamed
        )

    def _tell_change(self) -> None:
        if self.symptom != "freed" and self.change is not None:
            step = self.journal.step_at(self.update.update_count) if self.update else None
            self.builder.add_event("updated", self.change, "its weights were changed here", step)

    def _tell_use(self, blamed: bool = True, text: str = "used again here") -> None:
        if self.seam.consumer is None:
            return
        step = self.journal.step_of(self.seam.consumer)
        if self.use is not None:
            self.builder.add_event("used", self.use.target, text, step, blamed and self.use.certain)
        else:
            used = made_at(self.seam.consumer)
            self.builder.add_event("used", used, text, step, blamed and used is not None and used.whole)

    def _tell_in_order(self) -> None:
        self.builder.message = self._headline
        self._tell_made()
        self._tell_pass()
        self._tell_change()
        self._tell_use()

    def _note_retain(self, otherwise: str) -> None:
        """Say why retain_graph=True is no cure, or have it taken out."""
        builder = self.builder
        if drop := remedies.needless_retains(self.earlier, self.current):
            builder.remedies.append(drop)
        if self.symptom == "silent":
            builder.notes.append(
                "PyTorch raises nothing here, but the loss and the gradients come from the old values."
            )
        elif self.change is not None:
            verdict = "only changed the error" if self.earlier.keeps_graph else "won't help"
            changer = called(self.change, "an update")
            builder.notes.append(
                f"retain_graph=True {verdict}: {changer} changed the weights that this graph was built on."
            )
        else:
            builder.notes.append(f"retain_graph=True {otherwise}")

    def _uncertain(self) -> None:
        self.builder.message = self._headline
        self._tell_made()
        if self._pass_is_certain:
            self._tell_pass()
        self._tell_use(blamed=False, text="an older tensor is used here")
        self._note_retain("helps only if two passes share one forward, with no update between them.")

    def _same_loss(self) -> None:
        builder, first = self.builder, self.earlier.stack.site
        asks_for_more = not (self.earlier.fills_grad and self.current.fills_grad and not self.active.wanted)
        may_retain = self.change is None and self.symptom == "freed" and not self._cell_ran_twice
        if first is not None and may_retain and (asks_for_more or self.active.roots[0].numel() > 1):
            builder.message = f"two backward passes start from {builder.subject}, and the first one frees its graph"
            self._tell_made()
            self._tell_pass(blamed=True)
            builder.remedies.append(RetainGraph(first.span))
            builder.notes.append(_RETAIN_IS_RIGHT)
            return
        builder.message = f"{builder.subject} is backpropagated a second time, with no new forward pass"
        self._tell_made()
        self._tell_pass()
        self._tell_change()
        role: Role = "used" if self.symptom == "silent" else "failed"
        builder.add_event(role, self.current.stack, "backpropagated again here", builder.step, blamed=True)
        if self._cell_ran_twice:
            builder.message = f"this cell was run twice, but {builder.subject} was computed only once"
            builder.help.append("run the cell that computes it again first, or put the forward pass in this cell.")
        elif self.same_loop or self.change is not None:
            builder.remedies.append(self._recompute(self.current.stack))
        else:
            builder.help.append("if the second pass is not needed, remove it; it would add the same gradients again.")
        self._note_retain("would stop the error, and add the same gradients to `.grad` twice.")

    def _recompute(self, used: CallStack | None) -> Recompute:
        return Recompute(remedies.spans(self.made), remedies.spans(used), self._word, self.current.stack.spans)

    @property
    def _word(self) -> str:
        return self.builder.names[0] if self.builder.names else "it"

    def _misspelt(self) -> None:
        assert self.use is not None
        self._tell_in_order()
        typo = remedies.misspelling(self.use.target, made_place(self.made, self.use))
        assert typo is not None
        self.builder.remedies.append(typo)
        self.builder.name(typo.wrote)
        self._note_retain(f"would hide the error, and the loss would still use the old {self.builder.subject}.")
        self.builder.notes.append(
            f"don't detach {self.builder.subject} instead: this loss would go on using the old value."
        )

    def _carried(self) -> None:
        builder, culprit = self.builder, self.culprit
        uses = self._distinct_uses()
        in_library = culprit.library_state
        held = in_library or self._carried_holders(uses)
        names = list(
            dict.fromkeys([each.name for each in in_library] or [u.name for u in uses if u.name] or builder.names[:1])
        )
        builder.names[:] = list(dict.fromkeys([*names, *builder.names]))
        if held and not in_library and not any(_words(names) & _words([each.name]) for each in held):
            # The use goes through a temporary; it is the holder that must be detached.
            names = list(dict.fromkeys(re.sub(r"\[(\d+|\.\.\.)\]$", "", each.name) for each in held))
            builder.names[:] = list(dict.fromkeys([*builder.names[:1], *names, *builder.names]))
        many = len(names) > 1
        since = "the last pass" if self.change is None else "before the last update"
        builder.message = (
            f"{listed(names) or 'a tensor'} {'carry their graphs' if many else 'carries its graph'} over from {since}"
        )
        self._tell_made("the state is made here" if in_library else "made here")
        self._tell_pass()
        self._tell_change()
        self._tell_use(text="the next batch starts from that state" if in_library else "used again here")
        for use in [each for each in uses if self.use and each.target != self.use.target][: _MOST_USES_SHOWN - 1]:
            builder.add_event("used", use.target, "and this one here", builder.step)
        neurons = {id(each.modules[-1].thing): each for each in held if each.modules}
        if len(neurons) > 1 and not in_library:
            builder.notes.append(
                f"{counted(len(neurons), 'module')} hold such state: {listed([h.name for h in neurons.values()])}."
            )
        self._carried_remedies(held, names, uses)
        self._mention_collection()
        self._note_retain("would make each pass run back through all earlier batches, and add their gradients again.")

    def _mention_collection(self) -> None:
        """Old tensors in a replay buffer or a list of outputs are not state that moves on."""
        builder, aliases = self.builder, self.culprit.holders.aliases
        # A sampled batch shares its entries with the buffer that it came from.
        ways = (alias for holder in self.culprit.exact for link in holder.chain for alias in aliases(link))
        links = {id(link.thing): link for way in ways for link in way.chain}.values()
        stores = [link for link in links if type(link.thing) in (list, deque) and len(link.thing) > 2]
        if not stores or (self.use and "[-1]" in self.use.piece.text):
            return
        # The search meets the outermost function's variables last, and those are the ones that last.
        store = stores[-1]
        builder.remedies[:] = [
            remedies.emptying(each, store) if isinstance(each, ResetState) else each
            for each in builder.remedies
            if not isinstance(each, DetachState)
        ]
        builder.message = f"`{store.name}` still holds tensors whose graphs an earlier pass has used"
        builder.name(store.name)
        builder.help.append(
            f"to learn from old entries, keep their inputs in `{store.name}` and run the forward pass again. "
            "A detached entry is a constant, and trains nothing."
        )

    def _carried_holders(self, uses: list[Use]) -> list[Holder]:
        """The holders through which the state comes round, and not the temporaries that share its line."""
        words = _words(each.text for use in uses for each in use.sightings)
        named = [h for h in self.culprit.held if words & {str(link.step[1]) for link in h.chain}]
        return named or self.culprit.held

    def _carried_remedies(self, held: list[Holder], names: list[str], uses: list[Use]) -> None:
        builder = self.builder
        reset = remedies.reset_of(held, names, self.use.piece if self.use else None, self.earlier, self.update)
        used = [each.span for use in uses for each in use.sightings]
        update = remedies.spans(self.update.stack if self.update else None)
        detach = DetachState(remedies.states_of(held), names, self.earlier.stack.spans, update, used)
        has_reset_method = any(each.modules for each in held) and bool(reset.code)
        piles_up = reset.code.endswith(".clear()") and any(each in self.culprit.exact for each in held)
        builder.remedies += [reset, detach] if has_reset_method or piles_up or self._accumulates else [detach, reset]
        if has_reset_method and not piles_up:
            builder.notes.append(
                "evaluation needs the same reset between its batches. Detaching instead stops the error, but lets "
                "one batch leak into the next."
            )

    def _kept_for_later(self) -> None:
        assert self.use is not None
        self._tell_in_order()
        self.builder.message = (
            f"{self.builder.subject} is used after its pass, and brings its old graph into a later loss"
        )
        places = [each.span for use in self._distinct_uses() for each in use.sightings]
        self.builder.remedies.append(DetachValue(places, self._word))
        self._note_retain("would make each pass run back through all earlier batches, and add their gradients again.")

    def _cached(self) -> None:
        builder, cache = self.builder, self._cache
        assert cache is not None
        self._tell_in_order()
        builder.name(cache.name)
        builder.message = f"`{cache.name}` hands out a value whose graph an earlier pass has used"
        held = [each for each in self.culprit.exact if each.parent is cache]
        reset = remedies.reset_of(held, [cache.name], None, self.earlier, self.update)
        builder.offer(
            remedies.emptying(reset, cache),
            f"empty `{cache.name}` after each update, or cache only what does not depend on the weights.",
        )
        self._note_retain("would stop the error, but every pass would then run back through the same old graph.")
        builder.notes.append(
            "don't detach the entries: they would stay as the old weights made them, and train nothing."
        )

    def _reused(self) -> None:
        builder, use = self.builder, self.use
        self._tell_in_order()
        made = remedies.spans(self.made)
        places = [each.span for other in self._distinct_uses() for each in other.sightings]
        detach = [DetachValue(places, self._word)] if places else []
        recompute = self._recompute(made_at(self.seam.consumer))
        trained = self.weights.keys() & self.journal.trained_parameters().keys()
        if self._accumulates and use is not None:
            builder.remedies.append(remedies.reset_of([], builder.names[:1], use.piece, self.earlier, None))
        elif self.journal.optimizers and not trained and self.change is None:
            builder.remedies += [DetachConstant(made, self._word), *detach]
            if any(each.keeps_graph and not each.fills_grad for each in self.journal.passes):
                builder.help.append(f"if `autograd.grad` differentiates by {builder.subject}, add `.requires_grad_()`.")
        elif (self.same_loop and (self.change is not None or self._made_once)) or not self.journal.optimizers:
            is_only_way = not self._fed_otherwise()
            builder.remedies += (
                [recompute] if is_only_way else [recompute, *detach] if self._made_once else [*detach, recompute]
            )
        else:
            builder.remedies += [*detach, recompute] if self._trains_others() else [recompute, *detach]
            if self._trains_others():
                builder.notes.append(
                    f"the layers that take {builder.subject} are not at fault: what fails lies before it."
                )
        self._note_retain("would stop the error, but every pass would then run back through the same old graph.")

    def _intruder(self) -> None:
        builder, entry = self.builder, self._entry()
        if entry is not None and entry.name:
            builder.names[:] = list(dict.fromkeys([entry.name, *builder.names]))
        discarded = all(weight.grad is None or not weight.grad.any() for weight in self.weights.values())
        blames_entry = discarded and entry is not None and bool(entry.sightings)
        builder.message = f"another loss's backward pass ran on through {builder.subject}, and freed its graph"
        self._tell_made()
        if entry is not None:
            text = "it goes into the other loss here"
            builder.add_event("used", entry.target, text, self.journal.step_at(self.earlier.update_count), blames_entry)
        self._tell_pass(blamed=not blames_entry)
        self._tell_use(blamed=False, text="needed again here")
        if entry is not None and entry.sightings:
            builder.remedies.append(DetachValue([each.span for each in entry.sightings], entry.sightings[0].text))
        if not discarded and self.earlier.stack.site is not None:
            builder.remedies.append(RetainGraph(self.earlier.stack.site.span))
        stepper = self.scene.describe_update(self.updates[0])
        fate = (
            "the gradients that it gave them were thrown away"
            if discarded
            else "its gradients would be added to theirs"
        )
        builder.notes.append(
            f"retain_graph=True would stop the error, but {stepper} does not train the weights "
            f"behind {builder.subject}: {fate}."
        )

    def _shared_forward(self) -> None:
        builder, site = self.builder, self.earlier.stack.site
        builder.message = f"two backward passes share {builder.subject}, and the first one frees its graph"
        self._tell_made()
        if self.existed:
            self._tell_use(blamed=False, text="the second loss uses it here")
        self._tell_pass(blamed=True)
        if not self.existed:
            self._tell_use(blamed=False, text="needed again here")
        if site is not None:
            builder.remedies.append(RetainGraph(site.span))
        if self.change is None:
            if self.earlier.fills_grad and self.current.fills_grad:
                builder.help.append("or add the losses and call backward once, which is faster.")
            builder.notes.append(_RETAIN_IS_RIGHT)
            return
        changer = called(self.change, "the update")
        builder.remedies.append(Delay(self.change.spans, self.current.stack.spans, changer))
        builder.notes.append(
            f"retain_graph=True alone won't help: {changer} changes weights that the second pass needs."
        )

    def _nested(self) -> None:
        builder, inner = self.builder, self.earlier
        outer = inner.parent
        while outer is not None and outer.parent is not None:
            outer = outer.parent
        assert outer is not None
        users_own = inner.stack.site is not outer.stack.site and inner.stack.library is None
        host = next(iter(user_calls(inner.host)[-1:]), None)
        builder.message = (
            f"a backward pass nested inside this one ran on through {builder.subject}, and freed its graph"
        )
        self._tell_made()
        if not users_own and host is not None:
            builder.add_event("used", host, "this starts a pass of its own during backward", builder.step, blamed=True)
        self._tell_use(blamed=not users_own and host is None, text="the outer pass has yet to come this way")
        if users_own:
            builder.add_event("passed", inner.stack, "the nested pass frees its graph here", builder.step, blamed=True)
        builder.add_library_event("passed", inner.stack, "the nested pass frees its graph here", builder.step)
        self._nested_help(host, inner.stack)
        builder.notes += [
            "retain_graph=True on your own backward call won't help: it does not reach the nested pass.",
            f"don't detach {builder.subject}. That hides the error, but the layers before it then lose that path's share "
            "of their gradient, and train on wrong gradients.",
        ]

    def _nested_help(self, host: SourceNode | None, inner: CallStack) -> None:
        builder = self.builder
        keywords = host.node.keywords if host is not None and isinstance(host.node, ast.Call) else []
        reentrant = next((each for each in keywords if each.arg == "use_reentrant"), None)
        library = inner.library.file.filename if inner.library else ""
        if host is not None and reentrant is not None:
            value = host.at(reentrant.value)
            builder.remedies.append(
                Rewrite(value.span, value.text, "False", "`use_reentrant=False` needs no nested pass")
            )
            builder.help.append(f"or hand {builder.subject} to `checkpoint` as an argument, not through a closure.")
        elif "memcnn" in library and self.scene.locator.ownership.of(library) is Owner.LIBRARY:
            builder.remedies.append(remedies.WITHOUT_MEMCNN_PASS)
            builder.help.append("or, better, upgrade memcnn: 1.5.2 saves the memory with no such pass.")
        else:
            builder.help.append(
                "recompute inside an `autograd.Function`, or with `checkpoint(..., use_reentrant=False)`, so that the "
                "gradient is handed back to the one outer pass."
            )


def _words(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in re.findall(r"[^\W\d]\w*", name)} - {"self"}
