"""The words for lost-update."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Literal

from gradblame.render.text import counted
from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.report.model import Severity
from gradblame.report.remedies import Rewrite, listed
from gradblame.source.flow import assigned_names
from gradblame.source.libraries import hints_on
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import SourceNode, source_nodes, targets_of
from gradblame.wording.builder import FindingBuilder, common_owner, describe


@dataclass(frozen=True, kw_only=True)
class LostUpdate(Cause):
    kind: Kind = "lost-update"
    severity: Severity = "warning"
    optimizer: str = "optimizer"
    optimizer_made: CallStack | None = None
    # The pass that gives the weights their gradient, or the update that fails to move them.
    at: CallStack | None = None


@dataclass(frozen=True, kw_only=True)
class InNoOptimizer(LostUpdate):
    # Why it seems to be an accident. None if there is no such sign.
    sign: Literal["unregistered", "late", "rebuilt", "idle term", "unfrozen", "empty group"] | None
    made: CallStack | None
    # The term of the loss that trains nothing.
    term: CallStack | None = None
    # Where weights that were unfrozen during the training had been frozen.
    frozen: CallStack | None = None
    # For a layer that its owner doesn't register: the owner's constructors, and the attribute with its type's name.
    constructors: tuple[Site, ...] = ()
    attribute: str = ""
    container: str = ""


@dataclass(frozen=True, kw_only=True)
class NeverStepped(LostUpdate):
    passes: int


@dataclass(frozen=True, kw_only=True)
class EmptyUpdate(LostUpdate):
    """No weight of the optimizer has a gradient: all are frozen, or else `backward` is never called."""

    is_frozen: bool
    frozen: CallStack | None
    updates: int = 0


@dataclass(frozen=True, kw_only=True)
class DiscardedSum(LostUpdate):
    """An update by hand whose result goes into a new tensor."""


@dataclass(frozen=True, kw_only=True)
class ZeroRate(LostUpdate):
    scheduler: CallStack | None
    # The rate was 0 from `step` to this one.
    until: int
    was_positive: bool = False


@dataclass(frozen=True, kw_only=True)
class RoundedAway(LostUpdate):
    dtype: str
    # The share of the elements with a gradient that still have their first value, and after how many updates.
    stuck: float = 1.0
    updates: int = 0


@dataclass(frozen=True, kw_only=True)
class HalfGradients(LostUpdate):
    """GradScaler refuses to unscale the gradients of float16 weights."""

    severity: Severity = "error"


_REGISTERING = {"list": "ModuleList", "tuple": "ModuleList", "dict": "ModuleDict", "OrderedDict": "ModuleDict"}
_FREEZE = "if they should stay as they are, freeze them with `requires_grad_(False)`. That also saves memory and time."
_FULL_WIDTH = "keep the trained weights in float32, and let `torch.autocast` do the arithmetic in 16 bits."


def _weights(cause: LostUpdate) -> str:
    return listed(cause.names) or "some weights"


@describe.register
def _in_no_optimizer(cause: InNoOptimizer, out: FindingBuilder) -> None:
    if cause.sign == "rebuilt":
        out.name(*assigned_names(cause.made)[:1])
        out.message = f"{out.subject if out.names else 'a layer'} is built again in each step, so it never learns"
        out.add_event("made", cause.made, "built here, with fresh weights", cause.step, blamed=True)
        out.help.append("build it once, in `__init__` and before the optimizer, and only call it here.")
    elif cause.sign == "late":
        out.name(common_owner(cause.names))
        out.message = f"{_weights(cause)} were made after the optimizer was built, so it never updates them"
        out.add_event("made", cause.optimizer_made, "the optimizer is given the model's weights here")
        out.add_event("made", cause.made, "these are made later", blamed=True)
        out.help.append(f"make them before the optimizer, or add them to it with `{cause.optimizer}.add_param_group`.")
    elif cause.sign == "unfrozen":
        out.name(common_owner(cause.names))
        out.message = f"{_weights(cause)} were unfrozen during the training, but no optimizer holds them"
        out.add_event("cut", cause.frozen, "frozen here")
        out.add_event("made", cause.optimizer_made, "the optimizer is built here, without them", blamed=True)
        out.help.append(
            f"pass them to `{cause.optimizer}.add_param_group` when you unfreeze them. Or give the optimizer the "
            "frozen weights too from the start: it skips those that have no gradient."
        )
    elif cause.sign == "unregistered":
        _unregistered(cause, out)
    else:
        out.name(common_owner(cause.names))
        out.message = f"no optimizer holds {_weights(cause)}, which get a gradient at every step and never move"
        out.add_event("made", cause.optimizer_made, "the optimizer is built here, without them", blamed=True)
        out.add_event("used", cause.term, "this part of the loss trains nothing else", cause.step)
        out.help.append(f"if they should learn, give them to `{cause.optimizer}` or to an optimizer of their own.")
        out.help.append(_FREEZE)
        if cause.sign == "empty group":
            out.notes.append(
                f"one of the groups of `{cause.optimizer}` is empty. That happens if its iterator was already used, "
                "or if a filter matches no name."
            )
    out.add_event("passed", cause.at, "their gradient is made here, and never applied", cause.step)


def _unregistered(cause: InNoOptimizer, out: FindingBuilder) -> None:
    attribute, is_tensor = f"self.{cause.attribute}", cause.container == "Tensor"
    held = "a plain tensor" if is_tensor else f"a plain {cause.container}"
    out.message = f"`{attribute}` is {held}, so `parameters()` leaves out {_weights(cause)} and no optimizer has them"
    assignment = _assignment(cause)
    out.add_event("made", assignment or cause.made, "made here, and not registered", blamed=True, via=cause.made)
    out.add_event("made", cause.optimizer_made, "so the optimizer is built without them", blamed=not out.events)
    is_layers = not is_tensor and not any(name.endswith("]") for name in cause.names)
    wrapper = "Parameter" if is_tensor else _REGISTERING.get(cause.container, "ModuleList")
    wrapper = wrapper if is_layers else wrapper.replace("Module", "Parameter")
    if assignment is None or assignment.file.in_library or not isinstance(assignment.node, ast.Assign):
        out.help.append(f"make `{attribute}` an `nn.{wrapper}`, or give its weights to the optimizer yourself.")
    else:
        value = assignment.at(assignment.node.value)
        imports_nn = any(line.rstrip().endswith(" nn") for line in (value.file.text or "").splitlines())
        prefix = "nn" if imports_nn else "torch.nn"
        remedy = Rewrite(value.span, value.text, f"{prefix}.{wrapper}({value.text})", "that registers the weights")
        out.offer(remedy, f"wrap the value of `{attribute}` on line {value.line} in `{prefix}.{wrapper}(...)`.")
    out.notes.append("`state_dict()`, `.to()` and `.eval()` miss them too.")
    out.name(attribute)


def _assignment(cause: InNoOptimizer) -> SourceNode | None:
    """Where the owner's `__init__` sets the attribute."""
    for site in cause.constructors:
        for piece in source_nodes(site.file):
            targets = targets_of(piece.node) if isinstance(piece.node, ast.Assign) else ()
            sets_it = any(isinstance(target, ast.Attribute) and target.attr == cause.attribute for target in targets)
            if sets_it and piece.line in {line for _, _, line in site.code.co_lines()}:
                return piece
    return None


@describe.register
def _never_stepped(cause: NeverStepped, out: FindingBuilder) -> None:
    out.name(cause.optimizer, common_owner(cause.names))
    out.message = f"`{cause.optimizer}` never made an update, so {_weights(cause)} never moved"
    out.add_event("made", cause.optimizer_made, "built here, and never stepped", blamed=True)
    passes = counted(cause.passes, "pass", "passes")
    out.add_event("passed", cause.at, f"at least {passes} gave them a gradient", blamed=not out.events)
    out.help.append(
        f"call `{cause.optimizer}.step()` after the backward pass. If that call is there, check that it is reached, "
        "and that it has its `()`."
    )


@describe.register
def _empty_update(cause: EmptyUpdate, out: FindingBuilder) -> None:
    out.name(common_owner(cause.names))
    reason = "they are all frozen" if cause.is_frozen else "`backward()` is never called"
    out.message = f"`{cause.optimizer}` finds no gradient for {_weights(cause)}, because {reason}"
    if cause.is_frozen:
        out.add_event("made", cause.optimizer_made, "the optimizer is given only these weights here", blamed=True)
        out.add_event("cut", cause.frozen, "they are frozen here")
        out.help.append(
            "if they should learn, don't freeze them. Otherwise give the optimizer the weights that should."
        )
    else:
        out.help.append("call `backward()` on the loss before each update. If that call is there, check its `()`.")
    is_blamed = not (cause.is_frozen and cause.optimizer_made)
    out.add_event("updated", cause.at, f"{cause.updates} updates in a row changed nothing", blamed=is_blamed)


@describe.register
def _discarded_sum(cause: DiscardedSum, out: FindingBuilder) -> None:
    out.message = f"the update is computed into a new tensor, so {_weights(cause)} never moved"
    out.add_event("updated", cause.at, "this leaves the weight itself as it was", cause.step, blamed=True)
    out.help.append("update it in place, under `torch.no_grad()`: `p -= lr * p.grad`.")


@describe.register
def _zero_rate(cause: ZeroRate, out: FindingBuilder) -> None:
    out.name(cause.optimizer, common_owner(cause.names))
    fallen = f"had fallen to 0, or almost 0, by step {cause.step} of {cause.until}"
    state = fallen if cause.was_positive else "is 0 at every step"
    out.message = f"the learning rate {state}, so {_weights(cause)} stay as they are"
    out.add_event("made", cause.optimizer_made, "the optimizer is built here", blamed=not cause.scheduler)
    out.add_event("made", cause.scheduler, "this schedule sets its rate", blamed=True)
    out.add_event("updated", cause.at, "this update changes nothing", cause.step, blamed=not out.events)
    if not cause.scheduler:
        out.help.append("look at the `lr` that the optimizer is given, and at any line that sets it later.")
    elif not cause.was_positive and (loop := out.terms.loop_at(cause.at)) and (hints := hints_on("warm-up", loop)):
        out.help += hints
    elif cause.was_positive:
        out.help.append(
            "the schedule ends too early. If its length is in epochs, step it once per epoch, not after each batch."
        )
    else:
        out.help.append("a warm-up starts at 0: call the scheduler's `step()` after each update, and check its length.")


@describe.register
def _rounded_away(cause: RoundedAway, out: FindingBuilder) -> None:
    out.message = f"the updates of {_weights(cause)} are too small for {cause.dtype}, and vanish in rounding"
    out.add_event("made", cause.optimizer_made, f"the optimizer is given {cause.dtype} weights here", blamed=True)
    out.add_event("updated", cause.at, "this update is rounded away", cause.step, blamed=not out.events)
    out.help.append(_FULL_WIDTH)
    share = "all" if cause.stuck == 1 else f"at least {cause.stuck:.0%}"
    updates = counted(cause.updates, "update")
    out.notes.append(f"after {updates}, {share} of their elements with a gradient are unchanged.")


@describe.register
def _half_gradients(cause: HalfGradients, out: FindingBuilder) -> None:
    out.message = f"GradScaler can't unscale the gradients of {_weights(cause)}, which are float16"
    out.add_event("made", cause.optimizer_made, "the optimizer is given float16 weights here", blamed=True)
    out.add_event("failed", cause.at, "fails here", cause.step, blamed=not out.events)
    out.help.append(_FULL_WIDTH)
