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
from gradblame.diagnose.story import Scene, Story, called
from gradblame.graph.fold import fold
from gradblame.graph.holders import Holder
from gradblame.record.passes import Running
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
from gradblame.source.flow import levels
from gradblame.source.ownership import Owner
from gradblame.source.sites import Trace
from gradblame.source.syntax import Piece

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


def explain_freed(scene: Scene, running: Running) -> Story:
    earlier = EarlierPasses(scene.journal, running.record, must_keep_graph=False)
    seams = find_seams(running, earlier, lambda node, by: not by.keeps_graph and is_freed(node))
    # A checkpoint's nodes, and a slice assignment's, can't be asked what they have lost.
    seams = seams or find_seams(
        running,
        earlier,
        lambda node, by: not by.keeps_graph and (saves_tensors(node) or operation(node) == "CopySlices"),
    )
    seams = seams or find_seams(running, earlier, lambda node, by: not by.keeps_graph)
    if seams:
        return StaleGraph(scene, running, seams, earlier, "freed").tell()
    story = scene.story("stale-graph")
    story.message = "this pass reaches a graph that an earlier pass freed; that pass was not seen"
    story.tell("failed", running.record.trace, "fails here", story.step)
    story.notes.append("retain_graph=True helps only if two passes share one forward, with no update between them.")
    scene.ask_for_focus(story)
    return story


def explain_outdated(scene: Scene, running: Running, earlier: EarlierPasses, failing: Node) -> Story | None:
    last = earlier.of(failing)
    until = last.index if last else None
    seams = find_seams(running, earlier, lambda node, by: node is failing, until)
    if not seams:
        return None
    # Only the first failure shows, but any other way into the same old graph would fail next.
    others = find_seams(
        running, earlier, lambda node, by: by is seams[0].earlier and operation(node) not in VIEWS, until
    )
    return StaleGraph(scene, running, list(dict.fromkeys([*seams, *others])), earlier, "outdated").tell()


class StaleGraph(Reuse):
    """Works out which of the ways of reaching an old graph this is, and tells it."""

    def __init__(
        self, scene: Scene, running: Running, seams: list[Seam], earlier: EarlierPasses, symptom: Symptom
    ) -> None:
        story = scene.story("stale-graph", "warning" if symptom == "silent" else "error")
        super().__init__(scene, running, seams, earlier, story)
        self.symptom = symptom

    def tell(self) -> Story:
        story = self.story
        self._name()
        self._choose()()
        if self.symptom != "silent" and all(event.role != "failed" for event in story.events):
            story.tell("failed", self.current.trace, "fails here", story.step)
        self.scene.ask_for_focus(story)
        edges = [(seam.consumer, seam.source) for seam in self.seams if seam.consumer is not None]
        old = [node for node in self.old_nodes if self.graph.inputs[node]]
        freed, stale = (old, []) if self.symptom == "freed" else ([], old)
        story.graph = fold(self.graph, self.culprit.holders.models, freed=freed, stale=stale, guilty=edges)
        return story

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
        story, culprit = self.story, self.culprit
        story.name(self.use.name if self.use else None)
        story.name(*(holder.name for holder in (culprit.library_state or culprit.held)[:20]))
        if not culprit.library_state:
            story.name(*assigned_names(self.made))

    @property
    def _headline(self) -> str:
        subject = self.story.subject
        if self.symptom == "freed":
            return f"{subject} belongs to a graph that an earlier backward pass freed"
        if self.symptom == "outdated":
            return f"{subject} belongs to an earlier pass's graph, whose saved tensors have changed since"
        return f"{subject} was computed from weights that have changed since"

    def _tell_made(self, text: str = "made here") -> None:
        step = self.journal.step_of(self.seam.source)
        if self.culprit.library_state:
            self.story.tell_library("made", self.made, text, step)
        else:
            self.story.tell("made", made_place(self.made, self.use) or self.made, text, step)

    def _tell_pass(self, blamed: bool = False) -> None:
        text = "its graph was freed here" if self.symptom == "freed" else "its graph had its pass here"
        self.story.tell("passed", self.earlier.trace, text, self.journal.step_at(self.earlier.tick), blamed)

    def _tell_change(self) -> None:
        if self.symptom != "freed" and self.change is not None:
            step = self.journal.step_at(self.update.tick) if self.update else None
            self.story.tell("updated", self.change, "its weights were changed here", step)

    def _tell_use(self, blamed: bool = True, text: str = "used again here") -> None:
        if self.seam.consumer is None:
            return
        step = self.journal.step_of(self.seam.consumer)
        if self.use is not None:
            self.story.tell("used", self.use.target, text, step, blamed and self.use.certain)
        else:
            used = made_at(self.seam.consumer)
            self.story.tell("used", used, text, step, blamed and used is not None and used.whole)

    def _tell_in_order(self) -> None:
        self.story.message = self._headline
        self._tell_made()
        self._tell_pass()
        self._tell_change()
        self._tell_use()

    def _note_retain(self, otherwise: str) -> None:
        """Say why retain_graph=True is no cure, or have it taken out."""
        story = self.story
        if drop := remedies.needless_retains(self.earlier, self.current):
            story.remedies.append(drop)
        if self.symptom == "silent":
            story.notes.append("PyTorch raises nothing here, but the loss and the gradients come from the old values.")
        elif self.change is not None:
            verdict = "only changed the error" if self.earlier.keeps_graph else "won't help"
            changer = called(self.change, "an update")
            story.notes.append(
                f"retain_graph=True {verdict}: {changer} changed the weights that this graph was built on."
            )
        else:
            story.notes.append(f"retain_graph=True {otherwise}")

    def _uncertain(self) -> None:
        self.story.message = self._headline
        self._tell_made()
        if self._pass_is_certain:
            self._tell_pass()
        self._tell_use(blamed=False, text="an older tensor is used here")
        self._note_retain("helps only if two passes share one forward, with no update between them.")

    def _same_loss(self) -> None:
        story, first = self.story, self.earlier.trace.site
        asks_for_more = not (self.earlier.fills_grad and self.current.fills_grad and not self.running.wanted)
        may_retain = self.change is None and self.symptom == "freed" and not self._cell_ran_twice
        if first is not None and may_retain and (asks_for_more or self.running.roots[0].numel() > 1):
            story.message = f"two backward passes start from {story.subject}, and the first one frees its graph"
            self._tell_made()
            self._tell_pass(blamed=True)
            story.remedies.append(RetainGraph(first.span))
            story.notes.append(_RETAIN_IS_RIGHT)
            return
        story.message = f"{story.subject} is backpropagated a second time, with no new forward pass"
        self._tell_made()
        self._tell_pass()
        self._tell_change()
        role: Role = "used" if self.symptom == "silent" else "failed"
        story.tell(role, self.current.trace, "backpropagated again here", story.step, blamed=True)
        if self._cell_ran_twice:
            story.message = f"this cell was run twice, but {story.subject} was computed only once"
            story.help.append("run the cell that computes it again first, or put the forward pass in this cell.")
        elif self.same_loop or self.change is not None:
            story.remedies.append(self._recompute(self.current.trace))
        else:
            story.help.append("if the second pass is not needed, remove it; it would add the same gradients again.")
        self._note_retain("would stop the error, and add the same gradients to `.grad` twice.")

    def _recompute(self, used: Trace | None) -> Recompute:
        return Recompute(remedies.spans(self.made), remedies.spans(used), self._word, self.current.trace.spans)

    @property
    def _word(self) -> str:
        return self.story.names[0] if self.story.names else "it"

    def _misspelt(self) -> None:
        assert self.use is not None
        self._tell_in_order()
        typo = remedies.misspelling(self.use.target, made_place(self.made, self.use))
        assert typo is not None
        self.story.remedies.append(typo)
        self.story.name(typo.wrote)
        self._note_retain(f"would hide the error, and the loss would still use the old {self.story.subject}.")
        self.story.notes.append(
            f"don't detach {self.story.subject} instead: this loss would go on using the old value."
        )

    def _carried(self) -> None:
        story, culprit = self.story, self.culprit
        uses = self._distinct_uses()
        in_library = culprit.library_state
        held = in_library or self._carried_holders(uses)
        names = list(
            dict.fromkeys([each.name for each in in_library] or [u.name for u in uses if u.name] or story.names[:1])
        )
        story.names[:] = list(dict.fromkeys([*names, *story.names]))
        if held and not in_library and not any(_words(names) & _words([each.name]) for each in held):
            # The use goes through a temporary; it is the holder that must be detached.
            names = list(dict.fromkeys(re.sub(r"\[(\d+|\.\.\.)\]$", "", each.name) for each in held))
            story.names[:] = list(dict.fromkeys([*story.names[:1], *names, *story.names]))
        many = len(names) > 1
        since = "the last pass" if self.change is None else "before the last update"
        story.message = (
            f"{listed(names) or 'a tensor'} {'carry their graphs' if many else 'carries its graph'} over from {since}"
        )
        self._tell_made("the state is made here" if in_library else "made here")
        self._tell_pass()
        self._tell_change()
        self._tell_use(text="the next batch starts from that state" if in_library else "used again here")
        for use in [each for each in uses if self.use and each.target != self.use.target][: _MOST_USES_SHOWN - 1]:
            story.tell("used", use.target, "and this one here", story.step)
        neurons = {id(each.modules[-1].thing): each for each in held if each.modules}
        if len(neurons) > 1 and not in_library:
            story.notes.append(
                f"{counted(len(neurons), 'module')} hold such state: {listed([h.name for h in neurons.values()])}."
            )
        self._carried_remedies(held, names, uses)
        self._mention_collection()
        self._note_retain("would make each pass run back through all earlier batches, and add their gradients again.")

    def _mention_collection(self) -> None:
        """Old tensors in a replay buffer or a list of outputs are not state that moves on."""
        story, aliases = self.story, self.culprit.holders.aliases
        # A sampled batch shares its entries with the buffer that it came from.
        ways = (alias for holder in self.culprit.exact for link in holder.chain for alias in aliases(link))
        links = {id(link.thing): link for way in ways for link in way.chain}.values()
        stores = [link for link in links if type(link.thing) in (list, deque) and len(link.thing) > 2]
        if not stores or (self.use and "[-1]" in self.use.piece.text):
            return
        # The search meets the outermost function's variables last, and those are the ones that last.
        store = stores[-1]
        story.remedies[:] = [
            remedies.emptying(each, store) if isinstance(each, ResetState) else each
            for each in story.remedies
            if not isinstance(each, DetachState)
        ]
        story.message = f"`{store.name}` still holds tensors whose graphs an earlier pass has used"
        story.name(store.name)
        story.help.append(
            f"to learn from old entries, keep their inputs in `{store.name}` and run the forward pass again. "
            "A detached entry is a constant, and trains nothing."
        )

    def _carried_holders(self, uses: list[Use]) -> list[Holder]:
        """The holders through which the state comes round, and not the temporaries that share its line."""
        words = _words(each.text for use in uses for each in use.sightings)
        named = [h for h in self.culprit.held if words & {str(link.step[1]) for link in h.chain}]
        return named or self.culprit.held

    def _carried_remedies(self, held: list[Holder], names: list[str], uses: list[Use]) -> None:
        story = self.story
        reset = remedies.reset_of(held, names, self.use.piece if self.use else None, self.earlier, self.update)
        used = [each.span for use in uses for each in use.sightings]
        update = remedies.spans(self.update.trace if self.update else None)
        detach = DetachState(remedies.states_of(held), names, self.earlier.trace.spans, update, used)
        has_reset_method = any(each.modules for each in held) and bool(reset.code)
        piles_up = reset.code.endswith(".clear()") and any(each in self.culprit.exact for each in held)
        story.remedies += [reset, detach] if has_reset_method or piles_up or self._accumulates else [detach, reset]
        if has_reset_method and not piles_up:
            story.notes.append(
                "evaluation needs the same reset between its batches. Detaching instead stops the error, but lets "
                "one batch leak into the next."
            )

    def _kept_for_later(self) -> None:
        assert self.use is not None
        self._tell_in_order()
        self.story.message = f"{self.story.subject} is used after its pass, and brings its old graph into a later loss"
        places = [each.span for use in self._distinct_uses() for each in use.sightings]
        self.story.remedies.append(DetachValue(places, self._word))
        self._note_retain("would make each pass run back through all earlier batches, and add their gradients again.")

    def _cached(self) -> None:
        story, cache = self.story, self._cache
        assert cache is not None
        self._tell_in_order()
        story.name(cache.name)
        story.message = f"`{cache.name}` hands out a value whose graph an earlier pass has used"
        held = [each for each in self.culprit.exact if each.parent is cache]
        reset = remedies.reset_of(held, [cache.name], None, self.earlier, self.update)
        story.reworded.append(remedies.emptying(reset, cache))
        story.help.append(f"empty `{cache.name}` after each update, or cache only what does not depend on the weights.")
        self._note_retain("would stop the error, but every pass would then run back through the same old graph.")
        story.notes.append("don't detach the entries: they would stay as the old weights made them, and train nothing.")

    def _reused(self) -> None:
        story, use = self.story, self.use
        self._tell_in_order()
        made = remedies.spans(self.made)
        places = [each.span for other in self._distinct_uses() for each in other.sightings]
        detach = [DetachValue(places, self._word)] if places else []
        recompute = self._recompute(made_at(self.seam.consumer))
        trained = self.weights.keys() & self.journal.trained_parameters().keys()
        if self._accumulates and use is not None:
            story.remedies.append(remedies.reset_of([], story.names[:1], use.piece, self.earlier, None))
        elif self.journal.trainers and not trained and self.change is None:
            story.remedies += [DetachConstant(made, self._word), *detach]
            if any(each.keeps_graph and not each.fills_grad for each in self.journal.passes):
                story.help.append(f"if `autograd.grad` differentiates by {story.subject}, add `.requires_grad_()`.")
        elif (self.same_loop and (self.change is not None or self._made_once)) or not self.journal.trainers:
            is_only_way = not self._fed_otherwise()
            story.remedies += (
                [recompute] if is_only_way else [recompute, *detach] if self._made_once else [*detach, recompute]
            )
        else:
            story.remedies += [*detach, recompute] if self._trains_others() else [recompute, *detach]
            if self._trains_others():
                story.notes.append(f"the layers that take {story.subject} are not at fault: what fails lies before it.")
        self._note_retain("would stop the error, but every pass would then run back through the same old graph.")

    def _intruder(self) -> None:
        story, entry = self.story, self._entry()
        if entry is not None and entry.name:
            story.names[:] = list(dict.fromkeys([entry.name, *story.names]))
        discarded = all(weight.grad is None or not weight.grad.any() for weight in self.weights.values())
        blames_entry = discarded and entry is not None and bool(entry.sightings)
        story.message = f"another loss's backward pass ran on through {story.subject}, and freed its graph"
        self._tell_made()
        if entry is not None:
            text = "it goes into the other loss here"
            story.tell("used", entry.target, text, self.journal.step_at(self.earlier.tick), blames_entry)
        self._tell_pass(blamed=not blames_entry)
        self._tell_use(blamed=False, text="needed again here")
        if entry is not None and entry.sightings:
            story.remedies.append(DetachValue([each.span for each in entry.sightings], entry.sightings[0].text))
        if not discarded and self.earlier.trace.site is not None:
            story.remedies.append(RetainGraph(self.earlier.trace.site.span))
        stepper = self.scene.describe_update(self.updates[0])
        fate = (
            "the gradients that it gave them were thrown away"
            if discarded
            else "its gradients would be added to theirs"
        )
        story.notes.append(
            f"retain_graph=True would stop the error, but {stepper} does not train the weights "
            f"behind {story.subject}: {fate}."
        )

    def _shared_forward(self) -> None:
        story, site = self.story, self.earlier.trace.site
        story.message = f"two backward passes share {story.subject}, and the first one frees its graph"
        self._tell_made()
        if self.existed:
            self._tell_use(blamed=False, text="the second loss uses it here")
        self._tell_pass(blamed=True)
        if not self.existed:
            self._tell_use(blamed=False, text="needed again here")
        if site is not None:
            story.remedies.append(RetainGraph(site.span))
        if self.change is None:
            if self.earlier.fills_grad and self.current.fills_grad:
                story.help.append("or add the losses and call backward once, which is faster.")
            story.notes.append(_RETAIN_IS_RIGHT)
            return
        changer = called(self.change, "the update")
        story.remedies.append(Delay(self.change.spans, self.current.trace.spans, changer))
        story.notes.append(f"retain_graph=True alone won't help: {changer} changes weights that the second pass needs.")

    def _nested(self) -> None:
        story, inner = self.story, self.earlier
        outer = inner.parent
        while outer is not None and outer.parent is not None:
            outer = outer.parent
        assert outer is not None
        users_own = inner.trace.site is not outer.trace.site and inner.trace.library is None
        host = next(iter(levels(inner.host)[-1:]), None)
        story.message = f"a backward pass nested inside this one ran on through {story.subject}, and freed its graph"
        self._tell_made()
        if not users_own and host is not None:
            story.tell("used", host, "this starts a pass of its own during backward", story.step, blamed=True)
        self._tell_use(blamed=not users_own and host is None, text="the outer pass has yet to come this way")
        if users_own:
            story.tell("passed", inner.trace, "the nested pass frees its graph here", story.step, blamed=True)
        story.tell_library("passed", inner.trace, "the nested pass frees its graph here", story.step)
        self._nested_help(host, inner.trace)
        story.notes += [
            "retain_graph=True on your own backward call won't help: it does not reach the nested pass.",
            f"don't detach {story.subject}. That hides the error, but the layers before it then lose that path's share "
            "of their gradient, and train on wrong gradients.",
        ]

    def _nested_help(self, host: Piece | None, inner: Trace) -> None:
        story = self.story
        keywords = host.node.keywords if host is not None and isinstance(host.node, ast.Call) else []
        reentrant = next((each for each in keywords if each.arg == "use_reentrant"), None)
        library = inner.library.file.filename if inner.library else ""
        if host is not None and reentrant is not None:
            value = host.at(reentrant.value)
            story.remedies.append(
                Rewrite(value.span, value.text, "False", "`use_reentrant=False` needs no nested pass")
            )
            story.help.append(f"or hand {story.subject} to `checkpoint` as an argument, not through a closure.")
        elif "memcnn" in library and self.scene.locator.ownership.of(library) is Owner.LIBRARY:
            story.remedies.append(remedies.WITHOUT_MEMCNN_PASS)
            story.help.append("or, better, upgrade memcnn: 1.5.2 saves the memory with no such pass.")
        else:
            story.help.append(
                "recompute inside an `autograd.Function`, or with `checkpoint(..., use_reentrant=False)`, so that the "
                "gradient is handed back to the one outer pass."
            )


def _words(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in re.findall(r"[^\W\d]\w*", name)} - {"self"}
