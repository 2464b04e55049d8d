"""The words for PyTorch's other errors about gradients."""

from __future__ import annotations

from typing import NamedTuple

from gradblame.kinds.crashes.words.causes import Refusal
from gradblame.report.remedies import Rewrite
from gradblame.source.libraries import hints_on
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, source_at
from gradblame.wording.builder import FindingBuilder, describe


class _Words(NamedTuple):
    """`{it}` is the tensor in a sentence, `{x}` the same in code, and `{detail}` the cause's."""

    message: str
    help: str
    # The label of the cause's source, and whether that is the line to change.
    source: str = ""
    blames_source: bool = False


_CHECK_NONE = "skip it with `if {x}.grad is not None`"
# By the cause's reason, and where it matters, its detail.
_WORDS: dict[str, _Words] = {
    "NOT_SCALAR": _Words(
        "a backward pass starts from {it}, which has the shape {detail} and is not one number",
        "reduce it first, with `.mean()` or `.sum()`; or say how to weigh its elements, with a gradient of its shape.",
        "made here, with no reduction",
    ),
    "COMPLEX": _Words(
        "a backward pass starts from {it}, which is complex",
        "make the loss a real number, such as `{x}.abs().square().mean()`.",
        "made here",
    ),
    "ROOT_GRADIENT_SHAPE": _Words(
        "the gradient that this pass starts with does not have the shape of {it}, {detail}",
        "give it one of that shape, such as `torch.ones_like({x})`. A loss that is one number needs none.",
        "made here",
    ),
    "MIXED_DTYPES": _Words(
        "a loss got {detail}, which its forward pass accepts and its backward pass does not",
        "convert the target to the input's type, with `.to(dtype)`. An array from NumPy is float64 by default.",
        "computed from the two types here",
        True,
    ),
    "NO_SECOND_DERIVATIVE": _Words(
        "this pass needs a second derivative of an operation that PyTorch can differentiate only once",
        "compute that part from simpler operations, or keep it out of the graph that `create_graph=True` is used on.",
        "this has no second derivative",
        True,
    ),
    "NO_SECOND_DERIVATIVE scaleddotproduct": _Words(
        "this pass needs a second derivative of attention, which its fused kernels lack",
        "run that forward pass under `with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):`.",
        "this uses a fused kernel",
        True,
    ),
    "NO_SECOND_DERIVATIVE cudnnrnn": _Words(
        "this pass needs a second derivative of a recurrent layer, which cuDNN lacks",
        "run that forward pass under `with torch.backends.cudnn.flags(enabled=False):`.",
        "this uses cuDNN",
        True,
    ),
    "NO_SECOND_DERIVATIVE compiledfunction": _Words(
        "this pass needs a second derivative of a compiled call, which `torch.compile` does not give",
        "call the module or function without `torch.compile` where its gradient goes into a loss.",
        "this call is compiled",
        True,
    ),
    "DONATED_BUFFERS": _Words(
        "this pass keeps its graph, but the compiled backward reuses the memory of what was saved",
        "take out `retain_graph=True` or `create_graph=True` if no later pass needs this graph. Otherwise set "
        "`torch._functorch.config.donated_buffer = False` before the first compiled call.",
        "this call was compiled for passes that free their graph",
    ),
    "IMPLICIT_SUM": _Words(
        "a tensor is used more than once, and this pass was told not to add up the gradients of its uses",
        "take out `disallow_implicit_grad_accumulation=True`, or pass the tensor through a custom Function that "
        "returns it once for each use, and whose backward adds the gradients.",
        "this use sends it a second gradient",
        True,
    ),
    "CHECKPOINT_WITH_INPUTS": _Words(
        "`autograd.grad`, or `backward(inputs=...)`, can't go through a reentrant checkpoint",
        "pass `use_reentrant=False` to `checkpoint`.",
        "this checkpoint is reentrant",
        True,
    ),
    "NEEDS_GRAD": _Words(
        "{it} does not require grad, so it has no gradient to hook or to keep",
        "if this also runs in evaluation, put it under `if {x}.requires_grad:`. Otherwise `{x}` comes only from "
        "frozen weights or detached values: call `.requires_grad_()` on it before anything is computed from it.",
        "recording is switched here",
    ),
    "GRAD_IS_NONE": _Words(
        "`{x}.grad` is None",
        "PyTorch fills `.grad` only in leaves that require grad and that a backward pass has reached since they were "
        f"cleared. If that is to be expected here, {_CHECK_NONE}.",
    ),
    "GRAD_IS_NONE frozen": _Words(
        "`{x}.grad` is None, since {it} does not require grad",
        f"call `{{x}}.requires_grad_()` before the forward pass; or, if it is frozen on purpose, {_CHECK_NONE}.",
    ),
    "GRAD_IS_NONE computed": _Words(
        "`{x}.grad` is None, since {it} is computed from other tensors, and only leaves keep their gradient",
        "call `{x}.retain_grad()` before the backward pass. If it should be a leaf, finish making it first, and "
        "then call `.requires_grad_()`.",
        "computed here",
    ),
    "GRAD_IS_NONE too early": _Words(
        "`{x}.grad` is None, since no backward pass has run yet", f"do this after backward, or {_CHECK_NONE}."
    ),
    "GRAD_IS_NONE cleared": _Words(
        "`{x}.grad` is None, since it has been cleared since the last backward pass",
        "use it between the backward pass and the line that clears it.",
        "cleared here",
    ),
    "GRAD_IS_NONE unreached": _Words(
        "`{x}.grad` is None: no backward pass has filled it since it was made or last cleared",
        f"if the loss need not depend on it, {_CHECK_NONE}. If it should, `gradblame.show(loss, model)` draws what the "
        "loss reaches.",
    ),
    "RESIZED": _Words(
        "{it} requires grad, so it can't be resized in place",
        "for the same elements in another shape, write `{x} = {x}.reshape(...)`; for more, `torch.cat`.",
    ),
    "VIEW_DETACHED": _Words("{it} is a view, which can't be detached in place", "write `{x} = {x}.detach()`."),
    "OUT_ARGUMENT": _Words(
        "an operand requires grad, and autograd can't follow a result that is written with `out=`",
        "take out `out=`, and assign the result. If no gradient is wanted, put the call under `torch.no_grad()`.",
    ),
}


@describe.register
def _refusal(cause: Refusal, out: FindingBuilder) -> None:
    out.name(*cause.names)
    if cause.reason == "INFERENCE_TENSOR":
        _inference_tensor(cause, out)
        return
    words = _WORDS[max((key for key in _WORDS if f"{cause.reason} {cause.detail}".startswith(key)), key=len)]
    fill = {"it": out.subject, "x": out.names[0] if out.names else "x", "detail": cause.detail}
    out.message, advice = words.message.format(**fill), words.help.format(**fill)
    # If a library calls backward, the fault is in the loss that it was given.
    is_handed_on = cause.kind == "loss-misuse" and cause.failed.library is not None
    blames_source = cause.source is not None and (words.blames_source or is_handed_on)
    is_unknown = words.blames_source and cause.source is None and cause.focus is not None
    out.add_event("made", cause.source, words.source, cause.step, blames_source)
    out.add_event("failed", cause.failed, "fails here", cause.step, blamed=not (blames_source or is_unknown))
    call = source_at(cause.source.origin) if isinstance(cause.source, CallStack) else None
    reentrant = call.keyword("use_reentrant") if call and cause.reason == "CHECKPOINT_WITH_INPUTS" else None
    if reentrant is not None and not reentrant.file.in_library:
        out.offer(Rewrite(reentrant.span, reentrant.text, "False", "it needs no nested pass"), advice)
    elif cause.failed.inner and not blames_source and cause.reason != "DONATED_BUFFERS":
        out.blame_library(cause.failed, advice)
    else:
        out.help.append(advice)


def _inference_tensor(cause: Refusal, out: FindingBuilder) -> None:
    mode, made = cause.source, cause.made
    out.message = f"{out.subject} was made under `inference_mode`, so autograd can't use it"
    blames_made = mode is None and made is not None and not made.file.in_library
    out.add_event("cut", mode, "tensors that are made under this can never take part in a graph", None, True, cause.via)
    out.add_event("made", made, "made here", blamed=blames_made)
    out.add_event("failed", cause.failed, "fails here", cause.step, blamed=mode is None and not blames_made)
    if isinstance(mode, SourceNode) and mode.file.in_library:
        out.blame_library(mode, "use `torch.no_grad()` in its place.")
    elif isinstance(mode, SourceNode) and mode.text == "torch.inference_mode()":
        out.offer(Rewrite(mode.span, mode.text, "torch.no_grad()", "what it makes can then be used in training"))
    else:
        out.help.append("make it under `torch.no_grad()` instead of `torch.inference_mode()`.")
    if cause.detail:
        out.help.append(f"or use `{cause.detail}.clone()` on {out.terms.lines(cause.failed.spans[-1:])}.")
    if mode is None:
        out.notes += hints_on("inference tensor")
