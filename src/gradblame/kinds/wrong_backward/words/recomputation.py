"""The words for a recomputation that is not the forward pass again."""

from __future__ import annotations

import ast
from itertools import pairwise

from gradblame.kinds.wrong_backward.words.causes import CheckpointWithoutGraph, RecomputationDiffers
from gradblame.report.remedies import Rewrite, SetArgument, listed
from gradblame.source.flow import all_calls, parameters_of
from gradblame.source.sites import CallStack
from gradblame.source.syntax import callee_name, callee_of, is_reference, source_at
from gradblame.wording.builder import FindingBuilder, describe


@describe.register
def _(cause: RecomputationDiffers, out: FindingBuilder) -> None:
    stack, again = cause.stack, cause.again
    call = source_at(stack.site) if stack else None
    block = call.at(call.node.args[0]) if call and isinstance(call.node, ast.Call) and call.node.args else None
    callee = callee_of(call)
    in_library = bool(stack and stack.inner)
    spelt = [] if in_library else [each.text for each in (block, callee) if each and is_reference(each.node)]
    parameters = (name for each in all_calls(stack) for name in parameters_of(each.scope))
    switch = next((name for name in parameters if cause.has_grown and name == "use_cache"), None)
    out.name(switch, *cause.starved, cause.function, *spelt, *cause.layers[:3])
    subject = f"`{cause.function}`" if cause.function else "a checkpoint"
    out.message = f"{subject} recomputes its block {_how(cause)}"
    if cause.starved:
        out.message += f", so {listed(cause.starved)} gets no gradient"
    elif not cause.raised:
        out.message += ", so the gradient belongs to another function than the loss"

    # The user's own Function is at fault where it recomputes, unless it was handed the wrong block.
    is_own = bool(cause.function) and not again.inner and cause.reason == "redrawn"
    out.add_event("made", stack, "the forward pass runs the block here", cause.step, blamed=not is_own)
    if cause.joined:
        out.add_event(
            "born", cause.joined.origin, "the second time, this appends to what the first run left", cause.step
        )
    elif cause.parting and stack and cause.parting.origin is not stack.origin:
        text = f"`{cause.operation}` draws random numbers" if cause.operation else "the two runs differ from here on"
        out.add_event("born", cause.parting, text, cause.step)
    out.add_event("failed" if cause.raised else "passed", again, "the backward pass runs it again", blamed=is_own)

    cure = _cure(cause)
    keyword = call.keyword("preserve_rng_state") if call and cause.reason == "redrawn" else None
    if keyword and (name := callee_name(call.node) if call else None):
        out.remedies.append(SetArgument(name, "preserve_rng_state", "True", "it then draws the same numbers again"))
    elif cause.has_grown:
        how = f"pass `{switch}=False`" if switch else "switch it off"
        words = f"if the block appends to a cache, such as a KV cache, it does so twice: {how} in training."
        if switch and (rewrite := _switched_off(switch, stack)):
            out.offer(rewrite, words)
        else:
            out.help.append(words)
    elif in_library and stack and cause.reason == "redrawn" and not cause.function and not _sets_it_itself(stack):
        out.help.append(
            "leave `preserve_rng_state` at True in the options that you give the library for its checkpoints."
        )
    elif in_library and cause.reason in ("redrawn", "other weights"):
        outside = "set the block's dropout to 0, or " if cause.reason == "redrawn" else ""
        out.help.append(f"{outside}switch the library's recomputation off, at the cost of more memory.")
        out.blame_library(again if cause.function and again.inner and cause.reason == "redrawn" else stack, cure)
    else:
        out.help.append(cure)
    if cause.saved and cause.saved[0] != cause.saved[1]:
        out.notes.append("where the forward pass saved {}, the recomputation saved {}.".format(*cause.saved))
    if cause.error is not None:
        out.notes.append(f"the recomputed values are off by {cause.error:.{0 if cause.error > 0.02 else 1}%}.")


def _switched_off(parameter: str, stack: CallStack | None) -> Rewrite | None:
    """Adds `parameter=False` to the user's first call of a function that takes it."""
    for call, inside in pairwise(all_calls(stack)):
        if parameter in parameters_of(inside.scope):
            if call.file.in_library or not isinstance(node := call.node, ast.Call) or call.keyword(parameter):
                return None
            new = ast.Call(node.func, node.args, [*node.keywords, ast.keyword(parameter, ast.Constant(False))])
            return Rewrite(call.span, call.text, ast.unparse(new), "the block then keeps no cache")
    return None


def _sets_it_itself(stack: CallStack) -> bool:
    call = source_at(stack.origin)
    value = call.keyword("preserve_rng_state") if call else None
    return value is not None and isinstance(value.node, ast.Constant)


def _how(cause: RecomputationDiffers) -> str:
    if cause.reason in ("redrawn", "own stream"):
        return "with other random numbers" + (f" for `{cause.operation}`" if cause.operation else "")
    if cause.reason == "other weights" and cause.layers and cause.other_layers:
        return f"with `{cause.other_layers[0]}` in place of `{cause.layers[0]}`"
    if cause.reason == "written":
        return "from a tensor that was changed in place after the forward pass"
    return "by other operations than its forward pass" if cause.raised else "with other values than its forward pass"


def _cure(cause: RecomputationDiffers) -> str:
    match cause.reason:
        case "redrawn" if cause.function:
            return "save the random state in the forward, and recompute under it inside `torch.random.fork_rng()`."
        case "redrawn":
            return "leave the checkpoint's `preserve_rng_state` at True."
        case "own stream":
            return (
                "draw the numbers outside the block and pass them in: a checkpoint restores only PyTorch's default "
                "stream, not Python's, NumPy's or a Generator's."
            )
        case "other weights":
            return (
                "the block picks its layer by something that has changed since the forward pass. For a loop variable "
                "in a lambda or closure, pass the layer itself, or bind it with `functools.partial`. For a setting "
                "such as the active adapter, run the backward pass before you change it."
            )
        case "written":
            return "make that write after the backward pass, or hand the block a `.clone()`."
    return (
        "keep all that the block reads (attributes, closures, `train()` or `eval()`, autocast) as it was until the "
        "backward pass is over, or pass it to the block as an argument."
    )


@describe.register
def _(cause: CheckpointWithoutGraph, out: FindingBuilder) -> None:
    out.message = "nothing that a reentrant checkpoint returns has a graph, though one of its inputs has"
    out.add_event("cut", cause.stack, "the block detaches its result, or doesn't use that input", cause.step, True)
    out.help.append("if gradients should flow through the block, take the cut out of it; if not, call it directly.")
