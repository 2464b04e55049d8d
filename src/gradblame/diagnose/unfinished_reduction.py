"""DistributedDataParallel's own complaints about gradients."""

from __future__ import annotations

from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gradblame.compat.errors import reduced_parameters, unreduced_indices
from gradblame.diagnose.cut_gradient import likeliest, tell_cut
from gradblame.diagnose.lost_gradients import AccidentalCuts
from gradblame.diagnose.story import FindingBuilder, Scene
from gradblame.report.remedies import listed
from gradblame.source.sites import CallStack


def _names(scene: Scene, builder: FindingBuilder, parameters: dict[str, Tensor]) -> list[str]:
    """As the user's variables reach them, or else as the wrapped module calls them."""
    reached = scene.holders(builder).names_by_id({id(each) for each in parameters.values()})
    return [reached.get(id(each), name) for name, each in parameters.items()]


def _complaining_wrapper(scene: Scene) -> DistributedDataParallel | None:
    """The one whose forward raised. A framework may keep it where no variable of the user's leads."""
    owners = (frame.f_locals.get("self") for frame in scene.unwound or ())
    return next((each for each in owners if isinstance(each, DistributedDataParallel)), None)


def explain_unfinished_reduction(scene: Scene, cuts: AccidentalCuts, message: str, stack: CallStack) -> FindingBuilder:
    builder = scene.builder("cut-gradient")
    wrapper = _complaining_wrapper(scene)
    parameters = reduced_parameters(wrapper, unreduced_indices(message)) if wrapper is not None else {}
    idle, names = {id(each) for each in parameters.values()}, _names(scene, builder, parameters)
    weights = listed(names) or "some parameters"
    last = scene.journal.passes[-1] if scene.journal.passes else None
    step = scene.journal.step_at(last.update_count) if last else None
    site = likeliest(cuts.in_losses, idle)
    if site is not None and not site.leaves.isdisjoint(idle):
        builder.message = (
            f"{weights} got no gradient, because {tell_cut(scene, builder, site, step)} cuts the path to the loss"
        )
        builder.notes.append("`find_unused_parameters=True` would stop the error, and leave them untrained.")
    else:
        builder.kind = "unexplained"
        builder.message = (
            f"{weights} got no gradient in the last pass, and DDP is still waiting for them; no cut was seen"
        )
        builder.help.append(
            "use them in the loss, freeze them before wrapping the model, or pass `find_unused_parameters=True`."
        )
        scene.ask_for_focus(builder)
    builder.names[:0] = names
    builder.add_event("passed", last.stack if last else None, "this pass gives them no gradient", step)
    builder.add_event("failed", stack, "DDP notices at the next forward", builder.step)
    return builder
