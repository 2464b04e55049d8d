"""Why an operation gives a NaN or Inf, and the usual cure."""

from __future__ import annotations

import re

from gradblame.compat.operations import Ops
from gradblame.kinds.non_finite.words.causes import Birth

_CLAMP = "keep its input in range with `clamp(min=1e-6)`, or make it positive with `softplus`."
_EPSILON = "add a small epsilon under the root, as in `(x + 1e-6).sqrt()`."
_INSIDE = "clamp its input slightly inside the range, to `[-1 + 1e-6, 1 - 1e-6]`."
_DIVISOR = "add a small epsilon to the divisor, or clamp it."
_ROOTS = "sqrt rsqrt"
_LOGS = "log log2 log10 log1p xlogy logdet logit"
_ARCS = "acos asin atanh arccos arcsin arctanh"
_DIVISIONS = "div rdiv reciprocal"
_POWERS = "pow rpow"

# The operations, the phase ("" for any), a fact about the operands, what happened, and the cure.
_REASONS = (
    ("softmax log_softmax logsumexp multi_head_attention_forward scaled_dot_product_attention", "", "masked row",
     "`{}` over a row that is masked everywhere", "let every row see at least one position, such as its own."),
    (f"{_ROOTS} {_LOGS}", "", "negative", "`{}` of a negative number", _CLAMP),
    (f"{_ROOTS} {_LOGS} {_POWERS}", "", "not positive", "`{}` of 0 or a negative number", _CLAMP),
    (_ROOTS, "backward", "zero", "the derivative of `{}` at 0", _EPSILON),
    (_ROOTS, "", "zero", "`{}` of 0", _EPSILON),
    (_LOGS, "", "zero", "`{}` of 0", "add a small epsilon, or use `log_softmax` or a `_with_logits` loss."),
    (_ARCS, "", "beyond one", "`{}` of a number beyond 1", _INSIDE),
    (_ARCS, "backward", "one", "the derivative of `{}` at 1 or -1", _INSIDE),
    (_ARCS, "", "one", "`{}` of 1 or -1", _INSIDE),
    ("acosh arccosh", "", "", "`{}` of 1 or less", "clamp its input to `min=1 + 1e-6`."),
    (_POWERS, "forward", "negative", "a fractional power of a negative number", _CLAMP),
    (_POWERS, "forward", "zero", "a negative power of 0", "clamp the base, or use 0 where the base is 0."),
    (_POWERS, "backward", "zero", "the derivative of a power at 0", "add a small epsilon to the base."),
    (_DIVISIONS, "forward", "zero", "a division by zero", _DIVISOR),
    (_DIVISIONS, "backward", "zero", "the derivative of a division by zero", _DIVISOR),
    ("ctc_loss", "", "", "`{}`",
     "a target that is longer than its input has no alignment. Drop it, or pass `zero_infinity=True`."),
    ("std var std_mean var_mean", "forward", "single", "`{}` of a single value",
     "skip this for a batch of one, or pass `correction=0`."),
    ("cross_entropy nll_loss nll_loss2d", "forward", "empty", "`{}` of no targets",
     "skip a batch that is empty, or whose targets are all ignored."),
    ("cross_entropy nll_loss nll_loss2d", "forward", "", "`{}`", "check for a target whose class is masked."),
    ("atan2 angle", "backward", "zero", "the derivative of `{}` at the origin", "add a small epsilon to one argument."),
    ("mul matmul mm bmm", "", "infinite", "zero times infinity",
     "select with `masked_fill` or `where` instead of multiplying."),
    ("add sub rsub", "", "infinite", "infinity minus infinity",
     "mask with a large finite number, such as `torch.finfo(x.dtype).min`."),
    ("linalg_eigh linalg_svd linalg_eig", "backward", "", "the derivative of `{}`",
     "it is infinite where values repeat; add a little jitter."),
    ("step", "update", "bad rate", "an update whose learning rate is not finite",
     "look at how the rate is computed: a schedule may divide by zero, or take the root of a negative number."),
    ("step", "update", "eps underflows", "the optimizer's division by `eps`, which is 0 in float16,",
     "keep the weights in float32 and use `torch.autocast`, or give the optimizer `eps=1e-4`."),
    ("step", "update", "zero", "the optimizer's division by `eps`, which is 0,", "give the optimizer `eps=1e-8`."),
    ("step", "update", "half", "the optimizer's arithmetic in half precision",
     "keep the weights in float32 and use autocast, or raise `eps`."),
    ("step", "update", "not torch's", "the optimizer's arithmetic",
     "the weights and their gradients were finite, so look in this optimizer's `step` for a division or a root with no "
     "epsilon: a weight that starts at zero can give 0 / 0. Or use an optimizer from `torch.optim`."),
    ("step", "update", "", "the optimizer's arithmetic", "check the learning rate and `eps`."),
)  # fmt: skip


def shown(operation: str) -> str:
    """`log_softmax` for `LogSoftmax`; `div` for `div_`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[0-9])(?=[A-Z][a-z])", "_", operation).strip("_").lower()


def reason_for(birth: Birth) -> tuple[str, str]:
    """What happened, and the cure."""
    name = shown(birth.operation)
    what = f"the backward of `{name}`" if birth.phase == "backward" else f"`{name}`"
    if len(names := dict.fromkeys(f"`{shown(each.operation)}`" for each in birth.suspects)) > 1:
        return " or ".join(names), "look at these operations' operands at this step."
    if birth.source is not None:
        return (
            f"{what}, one of whose operands was not finite,",
            "replace the non-finite values before this operation, with `nan_to_num` or by selecting rows.",
        )
    for known_names, phase, fact, known, cure in _REASONS:
        is_named = birth.operation in Ops(known_names) or fact == "masked row" and "Attention" in birth.operation
        if is_named and phase in ("", birth.phase) and fact in ("", *birth.facts):
            return known.format(name), cure
    if birth.is_nan and "empty" in birth.facts:
        return f"{what} of no values", "skip this term when the selection is empty."
    if birth.is_nan or birth.suspects:
        return what, "look at this operation's operands at this step."
    if "half" in birth.facts:
        return f"{what} overflowing half precision", "float16 ends at 65,504. Compute this in float32, or use bfloat16."
    return (
        f"{what} overflowing",
        "work in log space, as `logsumexp` does, or clamp the input; "
        "if the values grew from step to step, lower the learning rate.",
    )
