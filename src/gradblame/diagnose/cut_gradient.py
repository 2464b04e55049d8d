"""cut-gradient: a gradient path is severed. This is how a cut is told, and the cases in which PyTorch raises."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable

import torch
from torch import Tensor

from gradblame.compat.errors import Failure
from gradblame.compat.nodes import made_at, sequence
from gradblame.diagnose.remedies import reconnections
from gradblame.diagnose.seams import assigned_names, node_of
from gradblame.diagnose.story import FindingBuilder, Scene
from gradblame.graph.walk import inputs_of, reach
from gradblame.record.origins import Cut, CutSite, How, join_of
from gradblame.record.passes import ActivePass
from gradblame.report.remedies import Rewrite, listed
from gradblame.source.landmarks import grad_switch_around
from gradblame.source.syntax import SourceNode, callee_name, callee_of, operands_of, source_at

_STAY_IN_TORCH = "keep the computation in torch, from the weights to the loss."
_COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")
# People mostly mean their `detach` and `no_grad`. To freeze all that a loss trains is likelier an oversight.
_INNOCENCE = {How.FROZEN: 1, How.GRADIENT: 2, How.DATA: 2, How.DETACH: 2, How.NO_GRAD: 2}
_RETAIN_IS_USELESS = (
    "retain_graph=True won't help, and nor will `requires_grad=True` on the result: "
    "it hides the error and trains nothing."
)


def likeliest(sites: Iterable[CutSite], weights: Collection[int]) -> CutSite | None:
    """The cut that lost any of the weights; of equals the earliest operand's, as predictions precede targets."""

    def innocence(site: CutSite) -> tuple[bool, int]:
        return bool(weights) and site.leaves.isdisjoint(weights), _INNOCENCE.get(site.how, 0)

    ranked = sorted(sites, key=innocence)
    return ranked[0] if ranked else None


def math_function(site: CutSite) -> SourceNode | None:
    """`math.exp`, where that took a tensor for a number. Unlike `.item()`, it does not say that a cut is meant."""
    function = callee_of(source_at(site.stack.site)) if site.operation == "__float__" else None
    return function if function and function.text.startswith("math.") else None


def tell_cut(scene: Scene, builder: FindingBuilder, site: CutSite, step: int | None) -> str:
    """Add the cut's events, names and cure. Returns what did the cutting, for the headline."""
    piece = source_at(site.stack.site)
    direct = piece is not None and site.stack.library is None
    if site.how is not How.FROZEN and piece is not None:
        builder.name(*assigned_names(site.stack)[:1], *(each.text for each in operands_of(piece)[:2]))
    switch = None
    if site.how is How.NO_GRAD:
        switch = grad_switch_around(site.stack) or source_at(site.switch.site if site.switch else None)
    if switch is not None:
        builder.add_event("cut", switch, "gradient recording is switched off here", step, blamed=True)
        builder.add_event("made", site.stack, "so this builds no graph", step)
    else:
        builder.add_event("cut", site.stack, "the gradient is cut here", step, blamed=True)
    builder.add_library_event("cut", site.stack, "by this line", step)
    cutter, cure = _explained(site, switch)
    builder.help.append(cure)
    if direct and piece is not None:
        is_removable = site.how in (How.DETACH, How.DATA, How.ESCAPE, How.WRAP, How.GRADIENT) or (
            switch is not None and not (callee_name(switch.node) or "").startswith("checkpoint")
        )
        builder.remedies += _rewrites(site, piece) or (reconnections(switch or piece, cure) if is_removable else [])
        if builder.remedies:
            builder.help.remove(cure)
    return cutter


def _is_state_dict(site: CutSite) -> bool:
    piece = source_at(site.stack.site)
    return piece is not None and callee_name(piece.node) == "state_dict"


def _explained(site: CutSite, switch: SourceNode | None) -> tuple[str, str]:
    name = site.operation.strip("_")
    if switch is not None and callee_name(switch.node) in ("checkpoint", "checkpoint_sequential"):
        cure = "pass `use_reentrant=False`: the reentrant kind builds no graph unless one of its inputs requires grad."
        return "a reentrant checkpoint", cure
    if site.how is How.NO_GRAD:
        is_bare = (
            switch is not None
            and isinstance(switch.statement.node, ast.Expr)
            and callee_name(switch.node) == "set_grad_enabled"
        )
        if is_bare:
            return (
                "`set_grad_enabled(False)`",
                "that call lasts until it is undone. Use it in a `with` block, which restores the mode.",
            )
        cutter = (
            f"`{switch.quote}`"
            if switch is not None and switch.quote and switch.node.__class__ is not ast.Name
            else "`no_grad`"
        )
        return cutter, "compute what the loss needs with gradient recording on."
    if function := math_function(site):
        return f"`{function.text}`", _STAY_IN_TORCH
    if site.how is How.DETACH and _is_state_dict(site):
        return "`state_dict()`", "its tensors are detached. Take them from `named_parameters()`."
    if site.escaped and site.how in (How.DETACH, How.DATA):
        return "leaving PyTorch", _STAY_IN_TORCH
    if site.how is How.DISCRETE and name in _COMPARISONS:
        return (
            "a comparison",
            "a comparison has no derivative. Take the loss from the scores before it, or use a sigmoid.",
        )
    if site.how is How.SAMPLE:
        cure = "use `rsample()`" if site.distribution else "use a relaxation such as `F.gumbel_softmax`"
        return "`sample()`", f"{cure}, or put the sample's `log_prob` in the loss."
    return {
        How.DETACH: (
            "`detach()`",
            "use the tensor itself. If the detach was added to silence an error, that error had another cause.",
        ),
        How.DATA: ("`.data`", "use the tensor itself, not its `.data`."),
        How.ESCAPE: (
            f"`{'numpy' if name == 'array' else name}()`",
            _STAY_IN_TORCH,
        ),
        How.WRAP: (
            f"`{'nn.' if name == 'Parameter' else '' if name.startswith(('new', 'Var')) else 'torch.'}{name}(...)`",
            "that copies the values and drops their history. Use the tensor itself, or `torch.stack` to join several.",
        ),
        How.DISCRETE: (
            f"`{name}`",
            f"`{name}` has no derivative. Take the loss from the scores before it, or use a soft version.",
        ),
        How.FLAT: (
            f"`{name}`",
            "write `mean + std * torch.randn_like(std)`."
            if name == "normal"
            else f"the derivative of `{name}` is zero. Use a straight-through estimator or a soft version.",
        ),
        How.GRADIENT: (
            "`autograd.grad` without `create_graph`",
            "pass `create_graph=True`, so that the gradient can itself be differentiated.",
        ),
        How.FROZEN: ("freezing the weights", "set `requires_grad` back to True on the weights that should learn."),
    }[site.how]


def _rewrites(site: CutSite, piece: SourceNode) -> list[Rewrite]:
    call = piece.node
    if not isinstance(call, ast.Call):
        return []
    function = piece.at(call.func)
    if site.how is How.SAMPLE and site.distribution and callee_name(call) == "sample":
        return [
            Rewrite(
                function.span, function.text, function.text.removesuffix("sample") + "rsample", "it keeps the gradient"
            )
        ]
    if math_function(site) and hasattr(torch, name := function.text.removeprefix("math.")):
        return [Rewrite(function.span, function.text, f"torch.{name}", "it keeps the gradient")]
    is_flat_list = (
        len(call.args) == 1
        and isinstance(call.args[0], ast.List)
        and not any(isinstance(each, ast.List | ast.Constant) for each in call.args[0].elts)
    )
    if (
        site.how is How.WRAP
        and function.text == "torch.tensor"
        and not call.keywords
        and (is_flat_list or isinstance(call.args[0], ast.ListComp))
    ):
        return [
            Rewrite(
                function.span, function.text, "torch.stack", "`torch.tensor` copies the values and drops their history"
            )
        ]
    return []


def lost_weights(scene: Scene, builder: FindingBuilder, ids: Collection[int]) -> list[str]:
    return list(scene.holders(builder).names_by_id(ids).values())


def _argument_names(active: ActivePass) -> list[str]:
    """What the failing call's source says that it differentiates."""
    piece = source_at(active.record.stack.site)
    return [each.text for each in operands_of(piece)] if piece and active.record.stack.library is None else []


def _names_of(scene: Scene, builder: FindingBuilder, tensor: Tensor) -> list[str]:
    return [holder.name for holder in scene.holders(builder).where(lambda each: each is tensor)]


def explain_missing_graph(scene: Scene, active: ActivePass, failure: Failure) -> FindingBuilder:
    builder = scene.builder("cut-gradient")
    if failure is Failure.NO_GRAPH:
        _tell_no_graph(scene, builder, active)
    else:
        _tell_unreached_input(scene, builder, active, failure)
    builder.add_event("failed", active.record.stack, "fails here", builder.step)
    scene.ask_for_focus(builder)
    return builder


def _tell_no_graph(scene: Scene, builder: FindingBuilder, active: ActivePass) -> None:
    root = next((each for each in active.roots if not each.requires_grad), active.roots[0])
    loss = f"`{names[0]}`" if (names := _names_of(scene, builder, root) or _argument_names(active)) else "the loss"
    cuts = scene.tracer.origins.cuts_of(root)
    due = scene.journal.optimizer_after(active.record)
    wanted = {
        id(each) for each in active.wanted or (due.parameters if due else ())
    } or scene.journal.trained_parameters().keys()
    recent = [cut for cut in cuts if not cut.spent] or cuts
    site = likeliest((cut.site for cut in recent), wanted)
    builder.notes.append(_RETAIN_IS_USELESS)
    if site is None:
        builder.message = f"{loss} has no graph: nothing that it was computed from requires grad"
        trained = scene.journal.trained_parameters()
        frozen = [key for key, weight in trained.items() if not weight.requires_grad]
        if frozen and len(frozen) == len(trained):
            builder.name(*lost_weights(scene, builder, frozen))
            builder.help.append(f"none of the optimizer's tensors ({listed(builder.names)}) has `requires_grad=True`.")
        builder.name(*names[:1])
        return
    step = scene.journal.step_at(next(cut.update_count for cut in recent if cut.site is site))
    cutter = tell_cut(scene, builder, site, step)
    builder.message = f"{loss} has no graph, because {cutter} cut it off from the weights"
    weights = lost_weights(scene, builder, site.leaves)
    builder.name(*names[:1], *weights[:3])
    if weights:
        builder.notes.insert(0, f"no gradient can reach {listed(weights)}.")


def _tell_unreached_input(scene: Scene, builder: FindingBuilder, active: ActivePass, failure: Failure) -> None:
    graph, origins = active.graph, scene.tracer.origins
    reached = {id(leaf) for leaf in graph.leaves.values()}
    missing = [each for each in active.wanted if id(each) not in reached and node_of(each) not in graph]
    if failure is Failure.NO_INPUT_GRAPH:
        missing = [each for each in missing if not each.requires_grad]
    if not missing:
        builder.kind, builder.message = (
            "unexplained",
            "an input of this call has no gradient, and it is not known which",
        )
        return
    tensor, node = missing[0], node_of(missing[0])
    names = _names_of(scene, builder, tensor) or _argument_names(active)[1:2]
    subject = f"`{names[0]}`" if names else "an input"
    builder.notes.append(
        "retain_graph=True won't help, and `allow_unused=True` only turns the missing gradient into None."
    )
    joined = [origin for each in graph.nodes if (join := join_of(each)) for origin in join.origins]
    joined += [cut for leaf in graph.leaves.values() for cut in origins.cuts_of(leaf)]
    behind = (
        {id(tensor)}
        if node is None
        else {id(each.variable) for each in reach([node], inputs_of) if hasattr(each, "variable")}
    )
    cuts = [
        each
        for each in joined
        if isinstance(each, Cut)
        and not each.site.leaves.isdisjoint(behind)
        and (node is None or each.source >= sequence(node))
    ]
    own = origins.tags.get(tensor)
    if not tensor.requires_grad:
        cuts = [*origins.cuts_of(tensor), *filter(None, [origins.freezing_of(tensor)])]
    site = likeliest((cut.site for cut in cuts), behind)
    builder.name(*names[:1])
    if site is not None:
        builder.message = (
            f"{tell_cut(scene, builder, site, builder.step)} cut the path between {subject} and the output"
        )
    elif not tensor.requires_grad:
        builder.message = f"{subject} does not require grad, so the forward pass recorded nothing about it"
        builder.add_event(
            "used", active.record.stack, "its gradient is asked for here", builder.step, blamed=scene.tracer.is_open
        )
        builder.help.append(f"call `requires_grad_()` on {subject} before the forward pass.")
    elif node is not None:
        builder.message = f"the output was not computed from {subject}, which is a separate result"
        builder.add_event(
            "made", made_at(node), "made here, beside the way to the output", scene.journal.step_of(node), blamed=True
        )
        builder.help.append(
            "differentiate with respect to the tensor that the forward pass used, then slice or reshape that gradient."
        )
    else:
        enabled = origins.enabling_of(tensor)
        builder.message = f"the output was not computed from {subject} while that required grad"
        if enabled is not None and enabled[1] > max(map(sequence, graph.roots), default=0):
            builder.add_event(
                "cut",
                enabled[0],
                "it starts to require grad only here, after the forward pass",
                builder.step,
                blamed=True,
            )
            builder.help.append("move this before the forward pass.")
        elif own is not None and own.rewrapped is not None:
            builder.add_event("cut", own.rewrapped, "it is made a new leaf here", builder.step, blamed=True)
            builder.help.append(f"compute the output from {subject} itself.")
        else:
            builder.add_event(
                "used", active.record.stack, "its gradient is asked for here", builder.step, blamed=scene.tracer.is_open
            )
            builder.help.append(f"if {subject} takes no part on purpose, leave it out of the inputs.")
