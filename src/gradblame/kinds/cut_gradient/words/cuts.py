"""The words for one cut: which call made it, where, and how to keep the gradient."""

from __future__ import annotations

import ast

from gradblame.compat.cuts import CutKind
from gradblame.compat.operations import COMPARISONS, CONVERSIONS, MATH_FUNCTIONS
from gradblame.kinds.cut_gradient.words.causes import CutCause, Starved, shared_frames
from gradblame.report.remedies import EnableGrad, KeepGraph, Rewrite, SetArgument
from gradblame.source.flow import all_calls, assigned_names
from gradblame.source.landmarks import grad_switch_around, is_bare_switch, setting_behind
from gradblame.source.libraries import hints_on
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import SourceNode, callee_name, callee_of, operand_names, source_at
from gradblame.trackers.origins.cuts import Cut
from gradblame.wording.builder import FindingBuilder

_STAY_IN_TORCH = "keep the computation in torch, from the weights to the loss."
_SKIP_THE_CUT = ", or add an option that skips the cut"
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
    "linspace": (
        "`linspace`",
        "its ends get no gradient. Write `start + (end - start) * torch.linspace(0, 1, steps)`.",
    ),
    "logspace": (
        "`logspace`",
        "its ends get no gradient. Raise the base to `start + (end - start) * shares` yourself.",
    ),
    "all_gather": (
        "`all_gather`",
        "use `torch.distributed.nn.functional.all_gather`, which has a backward, "
        "or put this rank's own tensor back in its place among the gathered ones.",
    ),
    CutKind.COLLECTIVE: (
        "`{}`",
        "use `torch.distributed.nn.functional.{}`, which has a backward, and keep its result.",
    ),
    "conversion": (
        "a conversion to integers",
        "integers have no derivative. Keep the values in floating point, or use a straight-through estimator.",
    ),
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
    CutKind.SAMPLE: (
        "`sample()`",
        "use a relaxation such as `F.gumbel_softmax`, or put the sample's `log_prob` in the loss.",
    ),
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
    name = "all_gather" if operation.startswith("all_gather") else operation.replace("scatter_tensor", "scatter")
    name = "numpy" if operation == "__array__" else name.strip("_")
    if kind is CutKind.DISCRETE and name.startswith("special_"):
        cure = "PyTorch has no derivative for it. Compute it from operations that have one, or in a custom `Function`."
        return f"`torch.special.{name.removeprefix('special_')}`", cure
    key = "comparison" if name in COMPARISONS else name
    key = "conversion" if kind is CutKind.DISCRETE and name in CONVERSIONS else key
    cutter, cure = (_WORDS.get(key) if kind is not CutKind.NO_GRAD or key == "checkpoint" else None) or _WORDS[kind]
    if kind is CutKind.WRAP and not name.startswith(("new", "Var")):
        name = f"nn.{name}" if name == "Parameter" else f"torch.{name}"
    return cutter.format(name), cure.format(name)


def add_cut(out: FindingBuilder, cause: CutCause, cut: Cut) -> str:
    """Add the cut's events, names and cure. Returns what did the cutting, for the headline."""
    site, step, switch = cut.site, cause.cut_step, None
    stack, piece = site.stack, source_at(site.stack.origin)
    if site.kind is not CutKind.FROZEN:
        out.name(*assigned_names(stack)[:1], *operand_names(stack.site)[:2])
    if site.kind is CutKind.NO_GRAD:
        switch = grad_switch_around(stack) or source_at(site.switch.origin if site.switch else None)
    cutter, cure = _words(cut, switch)
    caller = _caller(stack, cause.other_caller) if cause.other_caller else None
    if caller is not None:
        out.add_event("cut", caller, "this call gives a value with no graph", step, blamed=True)
        out.name(*operand_names(caller)[:2])
    if switch is not None:
        out.add_event("cut", switch, "gradient recording is switched off here", step, not caller, via=stack)
        out.add_event("made", stack, "so this builds no graph", step)
    else:
        out.add_event("cut", stack, "the gradient is cut here", step, blamed=not caller)
    out.add_library_event("cut", stack, "by this line", step)
    place = switch or piece
    if caller is not None and cause.other_caller is not None:
        other = _caller(cause.other_caller, stack)
        where = out.terms.lines([other.span]) if other else "another caller"
        how = ": `torch.stack` joins tensors and keeps their graphs" if site.kind is CutKind.WRAP else _SKIP_THE_CUT
        out.help.append(f"compute the loss without this call{how}. Don't remove the cut itself: {where} needs it.")
    elif isinstance(cause, Starved) and site.kind is CutKind.DETACH and site.cuts_difference:
        out.help.append(
            "a detached difference is usually intended, as in a straight-through estimator or an advantage. "
            "Leave it, and give these weights a term of their own in the loss."
        )
        if place is not None and place.file.in_library:
            out.blame_library(place)
    elif switch is not None and (remedy := _gradients_inside(switch, stack, cause.at)):
        _advise_enable_grad(out, remedy, switch)
    elif place is not None and place.file.in_library:
        _advise_on_library(out, cause, cut, place, cure)
    elif piece is not None and stack.library is None and (rewrite := _rewrite(cut, piece)):
        out.remedies.append(rewrite)
    elif place is not None and (stack.library is None or switch is not None) and _is_removable(cut, switch):
        out.remedies.append(KeepGraph(place.span, cure))
    else:
        out.help.append(cure)
    if cause.is_guess and cause.severity != "error":
        out.help.append("other lines cut this gradient too. Run `gradblame check` on the program to see which matter.")
    return cutter


def _gradients_inside(switch: SourceNode, forward: CallStack, backward: CallStack | None) -> EnableGrad | None:
    """For code under the switch that runs both passes, such as an attack during a validation. The user's is best."""
    if "inference_mode" in switch.text:
        # `enable_grad` doesn't undo it.
        return None
    pairs = zip(all_calls(forward), all_calls(backward), strict=False)
    is_under, in_library = False, None
    for one, other in pairs:
        is_inside_switch = switch.statement.node in one.around()
        if one == other and (is_under or is_inside_switch):
            if not one.file.in_library:
                return EnableGrad(one.span)
            in_library = in_library or EnableGrad(one.span)
        if one != other:
            function = one.scope if is_under and one.scope is other.scope and not one.file.in_library else None
            return EnableGrad(one.span, function.name) if isinstance(function, ast.FunctionDef) else in_library
        is_under |= is_inside_switch
    return in_library


def _advise_enable_grad(out: FindingBuilder, remedy: EnableGrad, switch: SourceNode) -> None:
    if not (switch.file.in_library and remedy.at.file == switch.file.name):
        out.remedies.append(remedy)
        return
    function = switch.statement.node if isinstance(switch.statement.node, ast.FunctionDef) else switch.scope
    if getattr(function, "name", "") == "step":
        out.help.append("this optimizer calls its closure with recording off. Use one from `torch.optim` in its place.")
    out.blame_library(switch, remedy)


def _is_removable(cut: Cut, switch: SourceNode | None) -> bool:
    return cut.site.kind in _REMOVABLE or (switch is not None and cut.site.operation != "checkpoint")


def _caller(stack: CallStack, other: CallStack) -> Site | None:
    """The user's last call before the code that both stacks run."""
    own = stack.frames[: -len(shared_frames(stack, other))]
    return next((site for site in reversed(own) if not site.file.in_library), None)


def _advise_on_library(out: FindingBuilder, cause: CutCause, cut: Cut, place: SourceNode, cure: str) -> None:
    """The library probably intends the cut if it is a decorator, or if the weights are not its own."""
    is_whole = isinstance(place.statement.node, ast.FunctionDef)
    package, call = out.terms.package(place.file), out.called(cut.site.stack, "the call")
    makers = (weight.made.origin for weight in cut.site.nearest if weight.made and weight.made.inner)
    is_given = not any(maker and out.terms.package(maker.file) == package for maker in makers)
    is_intended = (is_whole or is_given) and not (cause.joined is not None and cause.joined.inner)
    if cut.site.operation == "checkpoint":
        is_intended = False
        advice = "make the checkpointed layers' input require grad, or have the library pass `use_reentrant=False`."
        out.help.append(" ".join([advice, *hints_on("frozen checkpoint")]))
    elif setting := setting_behind(place, cut.site.stack):
        callee, name, value = setting
        if isinstance(value, bool):
            out.remedies.append(SetArgument(callee, name, str(not value), f"the cut is on the branch for {value}"))
        else:
            out.help.append(
                f"that line depends on the argument `{name}={value!r}` of {call}: leave it out, or change it."
            )
        return
    elif is_intended:
        out.help.append(
            f"{call} gives a result with no graph. Look in {package} for a differentiable form of it, "
            "or compute that part in torch yourself."
        )
    if not is_intended or cut.site.kind in (CutKind.DATA, CutKind.WRAP, CutKind.SAMPLE, CutKind.GRADIENT):
        out.blame_library(place, cure)


def _words(cut: Cut, switch: SourceNode | None) -> tuple[str, str]:
    site = cut.site
    cutter, cure = cutter_and_cure(site.kind, site.operation)
    if switch is not None and site.operation != "checkpoint":
        if is_bare_switch(switch):
            cure = "that call lasts until it is undone. Use it in a `with` block, which restores the mode."
        return f"`{switch.quote}`" if switch.quote and not isinstance(switch.node, ast.Name) else cutter, cure
    if function := _math_function(cut):
        return f"`{function.text}`", _STAY_IN_TORCH
    if cut.returned and site.operation in ("detach", "data"):
        return "leaving PyTorch", _STAY_IN_TORCH
    return cutter, "use `rsample()`, which keeps the gradient." if site.has_rsample else cure


def _math_function(cut: Cut) -> SourceNode | None:
    """The function that converted a tensor to a number, such as `math.exp`."""
    function = callee_of(source_at(cut.site.stack.origin)) if cut.site.operation == "__float__" else None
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
