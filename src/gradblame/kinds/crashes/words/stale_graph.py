"""The words for each cause of stale-graph."""

from __future__ import annotations

import ast

from gradblame.kinds.crashes.words import causes
from gradblame.kinds.crashes.words.causes import OldGraph, Spot
from gradblame.kinds.crashes.words.story import GraphStory
from gradblame.render.text import counted
from gradblame.report.model import Role
from gradblame.report.remedies import Delay, Rewrite, SetArgument, listed
from gradblame.source.libraries import hints_on, library_in
from gradblame.source.syntax import SourceNode, callee_of, source_at
from gradblame.wording.builder import FindingBuilder, describe

_MOST_OTHER_USES = 3
_ALL_BATCHES = "would make each pass run back through all earlier batches, and add their gradients again."
_SAME_GRAPH = "would at best stop the error: every pass would then run back through the same old graph."
_UNTIL_UPDATE = "would stop the error, but is correct only if the cache is emptied after each update."
_OLD_LEAF = "won't help: this graph ends in an earlier iteration's input, so the new input would miss that gradient."


def _why_detach_missed(detach: SourceNode) -> str:
    if any(isinstance(each, ast.If) for each in detach.around()):
        return "either this was skipped, or despite this some of it still has its graph"
    return "despite this, some of it still has its graph"


def _in_order(cause: OldGraph, out: FindingBuilder, retaining: str) -> None:
    """The usual story: made, backpropagated, used again. `retaining` says what `retain_graph=True` would do."""
    with GraphStory(cause, out) as story:
        story.passed()
        if isinstance(cause, causes.CarriedState) and cause.missed_by is not None:
            out.add_event("kept", cause.missed_by, _why_detach_missed(cause.missed_by))
        story.add("used", cause.used, "used again here", blamed=True)
        if isinstance(cause, causes.CarriedState):
            for use in cause.other_uses[:_MOST_OTHER_USES]:
                out.add_event("used", use, "and this one here", cause.step)
        story.note_retain(retaining)


@describe.register
def _uncertain(cause: OldGraph, out: FindingBuilder) -> None:
    with GraphStory(cause, out) as story:
        story.passed()
        story.add("used", cause.used, "an older tensor is used here")
        story.note_retain("helps only if two passes share one forward, with no update between them.")


@describe.register
def _second_backward(cause: causes.SecondBackward, out: FindingBuilder) -> None:
    story = GraphStory(cause, out)
    out.message = f"{out.subject} is backpropagated a second time, with no new forward pass"
    story.passed()
    role: Role = "used" if cause.symptom == "silent" else "failed"
    out.add_event(role, cause.failed, "backpropagated again here", cause.step, blamed=True)
    if cause.cell_ran_twice:
        out.message = f"this cell was run twice, but {out.subject} was computed only once"
        out.help.append("run the cell that computes it again first, or put the forward pass in this cell.")
    elif not (cause.remedies or cause.patches):
        out.advise(
            cause.library_fault, "if the second pass is not needed, remove it; it would add the same gradients again."
        )
    story.note_retain("would stop the error, and add the same gradients to `.grad` twice.")


@describe.register
def _misspelt(cause: causes.Misspelt, out: FindingBuilder) -> None:
    _in_order(cause, out, f"would hide the error, and the loss would still use the old {out.subject}.")
    out.notes.append(f"don't detach {out.subject} instead: this loss would go on using the old value.")


@describe.register
def _carried(cause: causes.CarriedState, out: FindingBuilder) -> None:
    if len(cause.in_modules) > 1:
        out.notes.append(f"{counted(len(cause.in_modules), 'module')} hold such state: {listed(cause.in_modules)}.")
    if cause.has_reset_method:
        out.notes.append(
            "evaluation needs the same reset between its batches. Detaching instead stops the error, but lets "
            "one batch leak into the next."
        )
    _in_order(cause, out, _ALL_BATCHES)
    if cause.may_be_input:
        name = f"`{cause.carriers[0]}`"
        out.advise(
            cause.library_fault, f"if every step should start from the first {name}, give the result another name."
        )
        out.advise(
            cause.library_fault,
            f"if each step should go on from the last one's values, detach {name} after the update.",
        )
    if cause.is_only_way:
        out.notes.append(f"don't just detach {out.subject}: the weights behind it have no other way to the loss.")
    elif cause.start_weights:
        out.notes.append(f"if you detach it, {listed(cause.start_weights)} will learn only when the state is reset.")
    carry = "carry their graphs" if len(cause.carriers) > 1 else "carries its graph"
    since = "before the last update" if cause.changed else "the last pass"
    out.message = f"{listed(cause.carriers) or 'a tensor'} {carry} over from {since}"


@describe.register
def _collected(cause: causes.Collected, out: FindingBuilder) -> None:
    _in_order(cause, out, _ALL_BATCHES)
    out.message = f"`{cause.store}` still holds tensors whose graphs an earlier pass has used"
    out.advise(
        cause.library_fault,
        f"to learn from old entries, keep their inputs in `{cause.store}` and run the forward pass again. "
        "A detached entry is a constant, and trains nothing.",
    )


@describe.register
def _kept_for_later(cause: causes.KeptForLater, out: FindingBuilder) -> None:
    _in_order(cause, out, _ALL_BATCHES)
    out.message = f"{out.subject} is used after its pass, and brings its old graph into a later loss"


@describe.register
def _cached(cause: causes.Cached, out: FindingBuilder) -> None:
    with GraphStory(cause, out, "computed and cached here", blamed=True) as story:
        story.passed()
        story.add("used", cause.used, "taken from the cache, and used here")
        story.note_retain(_OLD_LEAF if cause.leaf_is_replaced else _UNTIL_UPDATE)
    out.message = f"{out.subject} is cached with its graph, which an earlier pass has used"
    if cause.store is not None:
        out.message = f"`{cause.store}` returns a value whose graph an earlier pass has used"
    if cause.library_fault is not None:
        out.help += [f"from outside, try `{switch}` set to False." for switch in cause.switches]
        if cause.weights and cause.changed:
            freeze = f"freeze {listed(cause.weights)} with `.requires_grad_(False)`"
            fill = "fill the cache before the loop, with one call under `torch.no_grad()`"
            how = fill if cause.reaches_all_trained else freeze
            out.help.append(f"from outside, if the cached value need not learn, {how}.")
    if not cause.may_be_constant:
        out.notes.append("don't detach what is cached: it would be a constant, and pass no gradient back.")
    elif cause.library_fault is None:
        out.help.append("or, if its values don't depend on anything that is trained, detach it as it is cached.")


@describe.register
def _autocast(cause: causes.AutocastCache, out: FindingBuilder) -> None:
    out.add_event("kept", cause.block, "this keeps its copies of the weights until it ends", blamed=True)
    with GraphStory(cause, out, "the weights are copied to 16 bits here") as story:
        out.add_event("updated", cause.changed, "the weights are updated here", cause.changed_in)
        story.add("used", cause.used, "the old copies are used here", blamed=cause.block is None)
    out.message = f"`autocast` still uses its copy of {out.subject} from before the update"
    move = "move `autocast` inside the training loop, around only the forward pass and the loss."
    if cause.block is None or cause.library_fault is not None:
        out.advise(cause.library_fault, move)
    else:
        remedy = SetArgument("autocast", "cache_enabled", "False", "each forward pass then uses the current weights")
        out.offer(remedy, move, "or pass `cache_enabled=False` to it.")
    out.notes.append("PyTorch raises nothing, but the forward pass never sees the updates.")


@describe.register
def _unregistered(cause: causes.Unregistered, out: FindingBuilder) -> None:
    _in_order(cause, out, "would at best stop the error: no optimizer has that tensor.")
    out.message = f"{out.subject} is computed once, from a tensor that could learn but that no module has registered"
    out.notes.append(f"don't detach {out.subject}, unless it should keep its first value.")


@describe.register
def _reused(cause: causes.Reused, out: FindingBuilder) -> None:
    out.name(*cause.names)
    if cause.trains_later_layers:
        out.notes.append(f"the layers that take {out.subject} are not at fault: what fails lies before it.")
    _in_order(cause, out, _OLD_LEAF if cause.leaf_is_replaced else _SAME_GRAPH)
    if cause.drops_a_term:
        out.notes.append(f"don't detach {out.subject}: its term of the loss would be a constant, and train nothing.")
    if cause.is_snapshot and not (cause.remedies or cause.patches):
        out.help.append(f"detach {out.subject} where it is made: the loss compares it with a newer value.")
    if cause.is_differentiated:
        out.advise(cause.library_fault, f"if `autograd.grad` differentiates by {out.subject}, add `.requires_grad_()`.")


@describe.register
def _freed_by_other_loss(cause: causes.FreedByOtherLoss, out: FindingBuilder) -> None:
    with GraphStory(cause, out) as story:
        story.add("used", cause.entry, "it goes into the other loss here", cause.discarded)
        story.passed(blamed=not (cause.discarded and cause.entry.certain))
        story.add("used", cause.used, "needed again here")
    out.message = f"another loss's backward pass ran through {out.subject}, and freed its graph"
    fate = "its gradients would be added to theirs"
    if cause.discarded:
        fate = "the gradients that it gave them were thrown away"
    update = out.called(cause.update, "the optimizer's step", inside=cause.library_fault is not None)
    out.notes.append(
        f"retain_graph=True would stop the error, but {update} does not train the weights behind {out.subject}: {fate}."
    )


@describe.register
def _shared_forward(cause: causes.SharedForward, out: FindingBuilder) -> None:
    with GraphStory(cause, out) as story:
        story.add("used", cause.used if cause.existed else Spot(), "the second loss uses it here")
        story.passed(blamed=True)
        story.add("used", Spot() if cause.existed else cause.used, "needed again here")
    share = "start from" if cause.is_same_loss else "share"
    out.message = f"two backward passes {share} {out.subject}, and the first one frees its graph"
    if cause.both_fill_grad and (loop := out.terms.loop_at(cause.failed)):
        out.remedies.clear()
        out.help += [
            f"{loop.name} calls backward itself, on what {loop.loss_method} returns. Return the whole loss, and "
            f"take out {out.called(cause.first, 'the call')}.",
            f"or {loop.by_hand}",
        ]
        out.notes.append("retain_graph=True would stop the error, but a term in both passes would count twice.")
    elif cause.changed is not None:
        inside = bool(cause.changed.inner and cause.changed.site is cause.failed.site)
        changer = out.called(cause.changed, "the update", inside)
        if inside:
            out.blame_library(cause.changed, Delay(cause.changed.all_spans, cause.failed.all_spans, changer))
        else:
            out.remedies.append(Delay(cause.changed.spans, cause.failed.spans, changer))
        verdict = "won't help" if cause.retaining_fails else "is not enough"
        out.notes.append(f"retain_graph=True alone {verdict}: {changer} changes weights that the second pass needs.")
    elif cause.library_fault is not None:
        if cause.first.site is not cause.failed.site:
            out.help.append(f"give {out.called(cause.first, 'that call')} a forward pass of its own.")
    elif cause.may_need_detach:
        out.notes.append(
            f"the first loss also feeds another optimizer. With retain_graph=True it trains what made {out.subject} "
            "too, which is wrong for a baseline or a target: detach that."
        )
    else:
        if cause.both_fill_grad and not cause.is_same_loss:
            # A bare `loss.backward()` would miss a framework's scaling.
            callee = callee_of(source_at(cause.first.site)) if cause.first.library else None
            call = f"`{callee.text}`" if callee else "backward"
            out.help.append(f"or add the losses and call {call} once, which is faster.")
        out.notes.append(
            "retain_graph=True is right here: both passes share one forward, with no update between them."
            if cause.saw_no_change
            else "retain_graph=True is correct only if no weight changed between the passes, which was not traced."
        )


@describe.register
def _nested(cause: causes.NestedPass, out: FindingBuilder) -> None:
    inner, frees = cause.inner, "the nested pass frees its graph here"
    is_users = inner is not None and inner.library is None
    host = Spot() if is_users else cause.host
    with GraphStory(cause, out) as story:
        story.add("used", host, "this starts a pass of its own during backward", blamed=True)
        story.add("used", cause.used, "the outer pass still needs it here", not (is_users or host.where))
        out.add_event("passed", inner.origin if inner else None, frees, cause.step, blamed=is_users)
    subject = "a tensor that its block captures" if cause.is_inside_one_call else out.subject
    it = "that tensor" if cause.is_inside_one_call else subject
    out.message = f"a backward pass nested inside this one ran through {subject}, and freed its graph"
    reentrant = cause.host.where.keyword("use_reentrant") if isinstance(cause.host.where, SourceNode) else None
    if reentrant is not None:
        rewrite = Rewrite(reentrant.span, reentrant.text, "False", "`use_reentrant=False` needs no nested pass")
        if reentrant.file.in_library:
            out.blame_library(reentrant, rewrite)
        else:
            out.remedies.append(rewrite)
            out.help.append(f"or hand {out.subject} to `checkpoint` as an argument, not through a closure.")
    elif inner and inner.library and (library := library_in(inner.library.file.filename)) and library.no_nested_pass:
        out.remedies.append(library.no_nested_pass)
        out.help += hints_on("nested pass")
    else:
        if cause.library_fault is not None and inner is None:
            out.help.append(
                "from outside, switch the library's checkpointing off, or ask it for `use_reentrant=False`."
            )
        out.advise(
            cause.library_fault,
            "recompute inside an `autograd.Function`, or with `checkpoint(..., use_reentrant=False)`, so that the "
            "gradient is handed back to the one outer pass.",
        )
    out.notes += [
        "retain_graph=True on your own backward call won't help: it does not reach the nested pass.",
        f"don't detach {it}. That hides the error, but the layers before it then lose that path's share "
        "of their gradient, and train on wrong gradients.",
    ]


@describe.register
def _ready_twice(cause: causes.ReadyTwice, out: FindingBuilder) -> None:
    subject = listed(cause.names[:1]) or "a parameter"
    out.message = f"two backward passes reach {subject} after one forward, and DDP allows only one"
    for index, label in enumerate(("the first pass", "the second pass")):
        text = f"{label} is this call's own, nested in backward" if cause.nested[index] else label
        out.add_event("passed", cause.passes[index].where, text, cause.step, blamed=index == cause.blamed)
    out.add_event("failed", cause.failed, "fails here", cause.step)
    if cause.blamed is None or any(cause.nested):
        out.help.append("pass `use_reentrant=False` to `checkpoint`, which then needs no pass of its own.")
    else:
        out.help.append("add the losses and call backward once.")
    out.notes.append("retain_graph=True won't help: the limit is DDP's, not autograd's.")
