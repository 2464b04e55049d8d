"""The words for one cut: what did it, where, and how to undo it."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from gradblame.causes.cut_gradient import CutKind
from gradblame.compat.operations import COMPARISONS, MATH_FUNCTIONS
from gradblame.explain.builder import FindingBuilder
from gradblame.report.remedies import KeepGraph, Rewrite
from gradblame.source.flow import assigned_names
from gradblame.source.landmarks import grad_switch_around
from gradblame.source.syntax import SourceNode, callee_name, callee_of, operands_of, source_at

if TYPE_CHECKING:
    from gradblame.record.cuts import Cut

_STAY_IN_TORCH = "keep the computation in torch, from the weights to the loss."
_RELAX = "use a relaxation such as `F.gumbel_softmax`"
_REMOVABLE = (CutKind.DETACH, CutKind.DATA, CutKind.ESCAPE, CutKind.WRAP, CutKind.GRADIENT)
# By operation, or else by kind.
_WORDS: dict[object, tuple[str, str]] = {
    "state_dict": ("`state_dict()`", "its tensors are detached. Take them from `named_parameters()`."),
    "deepcopy": ("`deepcopy`", "a copy has weights of its own. Compute the loss with the original."),
    "checkpoint": (
        "a reentrant checkpoint",
        "pass `use_reentrant=False`: the reentrant kind builds no graph unless one of its inputs requires grad.",
    ),
    "normal": ("`normal`", "write `mean + std * torch.randn_like(std)`."),
    "comparison": (
        "a comparison",
        "a comparison has no derivative. Take the loss from the scores before it, or use a sigmoid.",
    ),
    CutKind.DETACH: (
        "`detach()`",
        "use the tensor itself. If the detach was added to silence an error, that error had another cause.",
    ),
    CutKind.DATA: ("`.data`", "use the tensor itself, not its `.data`."),
    CutKind.ESCAPE: ("`{}()`", _STAY_IN_TORCH),
    CutKind.WRAP: (
        "`{}(...)`",
        "that copies the values and drops their history. Use the tensor itself, or `torch.stack` to join several.",
    ),
    CutKind.NO_GRAD: ("`no_grad`", "compute what the loss needs with gradient recording on."),
    CutKind.SAMPLE: ("`sample()`", f"{_RELAX}, or put the sample's `log_prob` in the loss."),
    CutKind.DISCRETE: (
        "`{}`",
        "`{}` has no derivative. Take the loss from the scores before it, or use a soft version.",
    ),
    CutKind.FLAT: ("`{}`", "the derivative of `{}` is zero. Use a straight-through estimator or a soft version."),
    CutKind.GRADIENT: (
        "`autograd.grad` without `create_graph`",
        "pass `create_graph=True`, so that the gradient can itself be differentiated.",
    ),
    CutKind.FROZEN: ("freezing the weights", "set `requires_grad` back to True on the weights that should learn."),
}


def cutter_and_cure(kind: CutKind, operation: str) -> tuple[str, str]:
    """What did the cutting, as the subject of a sentence, and the advice."""
    name = "numpy" if operation == "__array__" else operation.strip("_")
    key = "comparison" if name in COMPARISONS else name
    cutter, cure = (_WORDS.get(key) if kind is not CutKind.NO_GRAD or key == "checkpoint" else None) or _WORDS[kind]
    if kind is CutKind.WRAP and not name.startswith(("new", "Var")):
        name = f"nn.{name}" if name == "Parameter" else f"torch.{name}"
    return cutter.format(name), cure.format(name)


def add_cut(out: FindingBuilder, cut: Cut, step: int | None) -> str:
    """Add the cut's events, names and cure. Returns what did the cutting, for the headline."""
    site, switch = cut.site, None
    piece = source_at(site.stack.site)
    if site.kind is not CutKind.FROZEN and piece is not None:
        out.name(*assigned_names(site.stack)[:1], *(operand.text for operand in operands_of(piece)[:2]))
    if site.kind is CutKind.NO_GRAD:
        switch = grad_switch_around(site.stack) or source_at(site.switch.site if site.switch else None)
    if switch is not None:
        out.add_event("cut", switch, "gradient recording is switched off here", step, blamed=True)
        out.add_event("made", site.stack, "so this builds no graph", step)
    else:
        out.add_event("cut", site.stack, "the gradient is cut here", step, blamed=True)
    out.add_library_event("cut", site.stack, "by this line", step)
    cutter, cure = _words(cut, switch)
    is_removable = site.kind in _REMOVABLE or (switch is not None and site.operation != "checkpoint")
    if piece is not None and site.stack.library is None and (rewrite := _rewrite(cut, piece)):
        out.remedies.append(rewrite)
    elif piece is not None and site.stack.library is None and is_removable:
        out.remedies.append(KeepGraph((switch or piece).span, cure))
    else:
        out.help.append(cure)
    return cutter


def _words(cut: Cut, switch: SourceNode | None) -> tuple[str, str]:
    site = cut.site
    cutter, cure = cutter_and_cure(site.kind, site.operation)
    if switch is not None and site.operation != "checkpoint":
        if isinstance(switch.statement.node, ast.Expr) and callee_name(switch.node) == "set_grad_enabled":
            cure = "that call lasts until it is undone. Use it in a `with` block, which restores the mode."
        return f"`{switch.quote}`" if switch.quote and not isinstance(switch.node, ast.Name) else cutter, cure
    if function := _math_function(cut):
        return f"`{function.text}`", _STAY_IN_TORCH
    if cut.returned and site.operation in ("detach", "data"):
        return "leaving PyTorch", _STAY_IN_TORCH
    return cutter, cure.replace(_RELAX, "use `rsample()`") if site.has_rsample else cure


def _math_function(cut: Cut) -> SourceNode | None:
    """The function that took a tensor for a number."""
    function = callee_of(source_at(cut.site.stack.site)) if cut.site.operation == "__float__" else None
    return function if function and function.text != "float" else None


def _rewrite(cut: Cut, piece: SourceNode) -> Rewrite | None:
    call, function = piece.node, callee_of(piece)
    if not isinstance(call, ast.Call) or function is None:
        return None
    new, why = None, "it keeps the gradient"
    if cut.site.has_rsample and callee_name(call) == "sample":
        new = function.text.removesuffix("sample") + "rsample"
    elif _math_function(cut):
        name = next((name for name in (callee_name(call), cut.function) if name in MATH_FUNCTIONS), None)
        new = name and f"torch.{name}"
    elif cut.site.operation == "tensor" and len(call.args) == 1 and not call.keywords:
        items = call.args[0]
        is_flat = isinstance(items, ast.List) and not any(isinstance(e, ast.List | ast.Constant) for e in items.elts)
        if is_flat or isinstance(items, ast.ListComp):
            new, why = "torch.stack", "`torch.tensor` copies the values and drops their history"
    return Rewrite(function.span, function.text, new, why) if new else None
