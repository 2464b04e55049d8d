"""Why an operation gives a NaN or Inf, and the usual cure."""

from __future__ import annotations

from gradblame.record.values import Birth

_CLAMP = "keep its input in range with `clamp(min=1e-6)`, or make it positive with `softplus`."
_EPSILON = "add a small epsilon under the root, as in `(x + 1e-6).sqrt()`."
_INSIDE = "clamp its input slightly inside the range, to `[-1 + 1e-6, 1 - 1e-6]`."
_DIVISOR = "add a small epsilon to the divisor, or clamp it."
_ROOTS = "sqrt rsqrt"
_LOGS = "log log2 log10 log1p xlogy logdet logit"
_DIVISIONS = "div truediv rdiv rtruediv reciprocal truedivide"
_POWERS = "pow rpow"

# The operations, the pass ("" for either), a fact about the operands, what happened, and the cure.
_CAUSES = (
    ("softmax logsoftmax logsumexp multiheadattentionforward scaleddotproductattention", "", "masked row",
     "`{}` over a row that is masked everywhere", "let every row see at least one position, such as its own."),
    (_ROOTS, "", "negative", "`{}` of a negative number", _CLAMP),
    (_ROOTS, "backward", "zero", "the derivative of `{}` at 0", _EPSILON),
    (_ROOTS, "", "zero", "`{}` of 0", _EPSILON),
    (_LOGS, "", "negative", "`{}` of a negative number", _CLAMP),
    (_LOGS, "", "zero", "`{}` of 0", "add a small epsilon, or use `log_softmax` or a `_with_logits` loss."),
    ("acos asin atanh arccos arcsin arctanh", "", "beyond one", "`{}` of a number beyond 1", _INSIDE),
    ("acos asin atanh arccos arcsin arctanh", "backward", "one", "the derivative of `{}` at 1 or -1", _INSIDE),
    ("atanh arctanh", "", "one", "`{}` of 1 or -1", _INSIDE),
    (_POWERS, "forward", "negative", "a fractional power of a negative number", _CLAMP),
    (_POWERS, "forward", "pole", "a negative power of 0", "clamp the base, or use 0 where the base is 0."),
    (_POWERS, "backward", "zero", "the derivative of a power at 0", "add a small epsilon to the base."),
    (_DIVISIONS, "forward", "last zero", "a division by zero", _DIVISOR),
    (_DIVISIONS, "backward", "zero", "the derivative of a division by zero", _DIVISOR),
    ("ctcloss", "", "", "`{}`",
     "a target that is longer than its input has no alignment. Drop it, or pass `zero_infinity=True`."),
    ("std var stdmean varmean", "forward", "single", "`{}` of a single value",
     "skip this for a batch of one, or pass `correction=0`."),
    ("mean std var", "forward", "empty", "`{}` of no values", "skip this term when the selection is empty."),
    ("crossentropy nllloss", "forward", "", "`{}`",
     "check for a batch whose targets are all ignored, or for a masked target class."),
    ("atan2 angle", "backward", "zero", "the derivative of `{}` at the origin", "add a small epsilon to one argument."),
    ("mul matmul mm bmm", "", "infinite", "zero times infinity",
     "select with `masked_fill` or `where` instead of multiplying."),
    ("add sub rsub", "", "infinite", "infinity minus infinity",
     "mask with a large finite number, such as `torch.finfo(x.dtype).min`."),
    ("linalgeigh linalgsvd linalgeig", "backward", "", "the derivative of `{}`",
     "it is infinite where values repeat; add a little jitter."),
    ("step", "update", "half", "the optimizer's arithmetic in half precision",
     "keep the weights in float32 and use autocast, or raise `eps`."),
    ("step", "update", "", "the optimizer's arithmetic", "check the learning rate and `eps`."),
)  # fmt: skip


def cause_of(birth: Birth) -> tuple[str, str]:
    shown = birth.operation.strip("_").lower()
    name = shown.replace("_", "")
    during = "forward" if "discarded" in birth.facts else birth.during
    # A negative operand explains only a NaN, and none explains what was non-finite already.
    facts = birth.facts - (set() if birth.was_nan else {"negative", "beyond one"})
    if "zero" in facts and not (birth.was_nan or facts & {"large", "half"}):
        facts = facts | {"pole"}
    known = (
        (what.format(shown), cure)
        for names, when, fact, what, cure in (_CAUSES if birth.source is None else ())
        if name in names.split() and when in ("", during) and (not fact or fact in facts)
    )
    return next(known, None) or _general(birth, shown)


def _general(birth: Birth, shown: str) -> tuple[str, str]:
    what = f"the backward of `{shown}`" if birth.during == "backward" else f"`{shown}`"
    if birth.source is not None:
        return (
            f"{what}, one of whose operands was not finite,",
            "replace the non-finite values before this operation, with `nan_to_num` or by selecting rows.",
        )
    if "half" in birth.facts and not birth.was_nan:
        return f"{what} overflowing half precision", "float16 ends at 65,504. Compute this in float32, or use bfloat16."
    if "large" in birth.facts and not birth.was_nan:
        return (
            f"{what} overflowing",
            "work in log space, as `logsumexp` does, or clamp the input; "
            "if the values grew from step to step, lower the learning rate.",
        )
    return what, "look at this operation's operands at this step."
