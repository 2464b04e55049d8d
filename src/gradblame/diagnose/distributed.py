"""DistributedDataParallel's own complaints about gradients."""

from __future__ import annotations

import gc

from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gradblame.compat.errors import reduced_parameters, twice_ready_index
from gradblame.diagnose.story import FindingBuilder, Scene
from gradblame.record.journal import Pass
from gradblame.record.passes import LAST_PASS_KEY, ActivePass


def _names(scene: Scene, builder: FindingBuilder, parameters: dict[str, Tensor]) -> list[str]:
    """As the user's variables reach them, or else as the wrapped module calls them."""
    reached = scene.holders(builder).names_by_id({id(each) for each in parameters.values()})
    return [reached.get(id(each), name) for name, each in parameters.items()]


def _complaining_wrapper(scene: Scene) -> DistributedDataParallel | None:
    """The one whose forward raised. A framework may keep it where no variable of the user's leads."""
    owners = (frame.f_locals.get("self") for frame in scene.unwound or ())
    return next((each for each in owners if isinstance(each, DistributedDataParallel)), None)


def _twice_ready(active: ActivePass, message: str) -> dict[str, Tensor]:
    """The error gives an index, but not whose: it is the wrapper that has a parameter of this pass there."""
    index = twice_ready_index(message)
    wrappers = [each for each in gc.get_objects() if issubclass(type(each), DistributedDataParallel)]
    found = [reduced_parameters(each, [index]) for each in wrappers if index is not None and "reducer" in vars(each)]
    fed = [each for each in found if any(id(parameter) in active.fed for parameter in each.values())]
    return fed[0] if len(fed) == 1 else {}


def _first_pass(scene: Scene, active: ActivePass, twice: set[int]) -> Pass | None:
    """The pass that reached the parameter before the failing one did, if the record leaves no doubt."""
    second = active.record
    outer = second.parent or second
    nested = [each for each in scene.journal.passes if each.parent is outer and each.finished]
    marks = [node.metadata.get(LAST_PASS_KEY) for node, leaf in active.graph.leaves.items() if id(leaf) in twice]
    if marked := [each for each in nested if each in marks]:
        return marked[0]
    if unmarked := [each for each in nested if not each.marked]:
        return unmarked[0] if len({each.host for each in unmarked}) == 1 else None
    if second.parent is not None:
        # A pass leaves its marks only when it ends.
        return outer
    earlier = [each for each in scene.journal.passes if each.index < second.index and each.fills_grad]
    return earlier[-1] if earlier else None


def explain_ready_twice(scene: Scene, active: ActivePass, message: str) -> FindingBuilder:
    builder, second = scene.builder("stale-graph"), active.record
    twice = _twice_ready(active, message)
    builder.name(*_names(scene, builder, twice))
    first = _first_pass(scene, active, {id(each) for each in twice.values()})
    subject = builder.subject if builder.names else "a parameter"
    builder.message = f"two backward passes reach {subject} after one forward, and DDP allows only one"
    culprit = first if first is not None and first.parent is not None and second.parent is None else second
    for each, label in ((first, "the first"), (second, "the second")):
        if each is not None and each.parent is not None:
            text = f"{label} pass is this call's own, nested in backward"
            builder.add_event("passed", each.host, text, builder.step, blamed=each is culprit)
        elif each is not None:
            builder.add_event(
                "passed", each.stack, f"{label} pass", builder.step, blamed=each is culprit and first is not None
            )
    builder.add_event("failed", second.stack, "fails here", builder.step)
    if culprit.parent is not None or first is None:
        builder.help.append("pass `use_reentrant=False` to `checkpoint`, which then needs no pass of its own.")
    else:
        builder.help.append("add the losses and call backward once.")
    builder.notes.append("retain_graph=True won't help: the limit is DDP's, not autograd's.")
    scene.ask_for_focus(builder)
    return builder
