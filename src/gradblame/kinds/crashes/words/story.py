"""The events, the remedies and the note on `retain_graph` that every finding of stale-graph has."""

from __future__ import annotations

from dataclasses import replace

from gradblame.kinds.crashes.words import causes
from gradblame.kinds.crashes.words.causes import OldGraph, Spot
from gradblame.report.model import Role
from gradblame.report.remedies import DetachState, DetachValue, Recompute, Remedy, ResetState
from gradblame.wording.advice import advice
from gradblame.wording.builder import FindingBuilder

_HEADLINES = {
    "freed": "belongs to a graph that an earlier backward pass freed",
    "outdated": "belongs to an earlier pass's graph, whose saved tensors have changed since",
    "silent": "was computed from weights that have changed since",
}


class GraphStory:
    """Adds the first event at once, and the failure when its `with` block ends. Each cause adds those between."""

    def __init__(self, cause: OldGraph, out: FindingBuilder, made: str = "made here", blamed: bool = False) -> None:
        self.cause, self.out = cause, out
        out.name(*cause.names)
        out.message = f"{out.subject} {_HEADLINES[cause.symptom]}"
        for remedy in cause.remedies:
            out.offer(remedy, self._words(remedy))
        out.blame_library(cause.library_fault, *(self._words(each) or each for each in cause.patches))
        self.add("made", cause.made, made, blamed)

    def _words(self, remedy: Remedy) -> str | None:
        """Advice that fits this cause better than the remedy's usual words."""
        cause, lines = self.cause, self.out.terms.lines
        match remedy, cause:
            case DetachValue(name=name), _ if name in cause.containers:
                unless = "unless that loss should also train what made them"
                return f"detach each tensor in `{name}` on {lines(remedy.at)}, {unless}."
            case DetachValue(name=name), causes.Reused(is_snapshot=True):
                return f"use `{name}.detach()` on {lines(remedy.at)}, or detach it where it is made."
            case DetachState(), causes.CarriedState(depth=depth) if depth:
                nearer = replace(remedy, backward=remedy.backward[:depth], update=remedy.update[:depth])
                return advice(nearer, self.out.terms)[0]
            case ResetState(), causes.Cached():
                return f"empty `{cause.store}` after each update."
            case Recompute(name=name), causes.Cached():
                has_name = cause.store is None and name in cause.names[:1]
                return f"take the cache out, and compute {f'`{name}`' if has_name else 'the value'} at every call."
            case Recompute(name=name), causes.Unregistered():
                return (
                    f"keep that tensor itself in the module, as an `nn.Parameter`, and compute `{name}` from it in "
                    "`forward`."
                )
            case Recompute(name=name), causes.CarriedState(is_only_way=True):
                return (
                    f"compute `{name}` again in each pass, from the weights and from detached inputs. To change the "
                    "weights themselves, write them in place under `torch.no_grad()`."
                )
            case Recompute(name=name), causes.CarriedState():
                return (
                    f"in either case, compute `{name}` again for each pass: it is not state, and must not be detached."
                )
            case Recompute(name=name), causes.Reused(is_other_loss=True):
                return (
                    f"compute `{name}` again for this loss, from inputs that are detached unless it should train them."
                )
        return None

    def add(self, role: Role, spot: Spot, text: str, blamed: bool = False) -> None:
        self.out.add_event(role, spot.where, text, spot.step, blamed and spot.certain, spot.via)

    def passed(self, blamed: bool = False) -> None:
        cause = self.cause
        text = "its graph was freed here" if cause.symptom == "freed" else "backward first ran through its graph here"
        self.add("passed", cause.passed, text, blamed)
        if cause.symptom != "freed":
            self.out.add_event("updated", cause.changed, "its weights were changed here", cause.changed_in)

    def note_retain(self, otherwise: str) -> None:
        cause, notes = self.cause, self.out.notes
        changer = self.out.called(cause.changed, "an update", inside=cause.library_fault is not None)
        if cause.symptom == "silent":
            notes.append("PyTorch raises nothing here, but the loss and the gradients come from the old values.")
        elif cause.changed is None:
            notes.append(f"retain_graph=True {otherwise}")
        elif cause.retaining_fails:
            verdict = "only changed the error" if cause.was_retained else "won't help"
            notes.append(f"retain_graph=True {verdict}: {changer} changed the weights that this graph was built on.")
        else:
            notes.append(
                f"retain_graph=True may stop the error, but gradients would then run back through a graph from before "
                f"{changer}."
            )

    def __enter__(self) -> GraphStory:
        return self

    def __exit__(self, *_: object) -> None:
        if self.cause.symptom != "silent":
            self.out.add_event("failed", self.cause.failed, "fails here", self.cause.step)
