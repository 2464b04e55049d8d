"""DistributedDataParallel's own complaints about gradients."""

from __future__ import annotations

from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gradblame.compat.errors import reduced_parameters, twice_ready_index, unreduced_indices
from gradblame.diagnose.cut_gradient import likeliest, tell_cut
from gradblame.diagnose.lost_gradients import AccidentalCuts
from gradblame.diagnose.story import Scene, Story
from gradblame.graph.holders import Holders
from gradblame.record.journal import Pass
from gradblame.record.passes import LAST_PASS_KEY, Running
from gradblame.report.remedies import listed
from gradblame.source.sites import Trace


def _parameters_at(holders: Holders, indices: list[int]) -> list[Tensor]:
    """Nothing where there are several wrappers, as the error does not say whose indices they are."""
    wrappers = {
        id(each): each
        for model in holders.models.values()
        for each in model.modules()
        if isinstance(each, DistributedDataParallel)
    }
    if len(wrappers) != 1:
        return []
    parameters = reduced_parameters(*wrappers.values())
    return [parameters[index] for index in indices if index < len(parameters)]


def explain_unfinished_reduction(scene: Scene, cuts: AccidentalCuts, message: str, trace: Trace) -> Story:
    story = scene.story("cut-gradient")
    holders = scene.holders(story)
    idle = {id(each) for each in _parameters_at(holders, unreduced_indices(message))}
    names = list(holders.names_by_id(idle).values())
    weights = listed(names) or "some parameters"
    last = scene.journal.passes[-1] if scene.journal.passes else None
    step = scene.journal.step_at(last.tick) if last else None
    site = likeliest(cuts.in_losses, idle)
    if site is not None and not site.leaves.isdisjoint(idle):
        story.message = (
            f"{weights} got no gradient, because {tell_cut(scene, story, site, step)} cuts the path to the loss"
        )
        story.notes.append("`find_unused_parameters=True` would stop the error, and leave them untrained.")
    else:
        story.kind = "unexplained"
        story.message = (
            f"{weights} got no gradient in the last pass, and DDP is still waiting for them; no cut was seen"
        )
        story.help.append(
            "use them in the loss, freeze them before wrapping the model, or pass `find_unused_parameters=True`."
        )
        scene.ask_for_focus(story)
    story.names[:0] = names
    story.tell("passed", last.trace if last else None, "this pass gives them no gradient", step)
    story.tell("failed", trace, "DDP notices at the next forward", story.step)
    return story


def explain_ready_twice(scene: Scene, running: Running, message: str) -> Story:
    story = scene.story("stale-graph")
    holders, index, second = scene.holders(story), twice_ready_index(message), running.record
    twice = {id(each) for each in _parameters_at(holders, [] if index is None else [index])}
    story.name(*holders.names_by_id(twice).values())
    nodes = [node for node, leaf in running.graph.leaves.items() if id(leaf) in twice]
    first: Pass | None = nodes[0].metadata.get(LAST_PASS_KEY) if nodes else None
    if first is None or first.tick != second.tick:
        # An outer pass leaves its marks only when it ends.
        others = [each for each in scene.journal.passes if each is not second and each.tick == second.tick]
        first = (
            second.parent
            if second.parent is not None and second.parent.finished is False and scene.recorder.close
            else others[-1]
            if others
            else None
        )
    story.message = f"two backward passes reach {story.subject if story.names else 'one parameter'} between DDP's forwards; it allows one"
    for each, label in ((first, "the first"), (second, "the second")):
        if each is not None:
            where = each.host if each.parent is not None and each.host is not None else each.trace
            text = f"{label} pass is nested in backward, for this call" if where is each.host else f"{label} pass"
            story.tell("passed", where, text, story.step, blamed=each is second)
    story.tell("failed", second.trace, "fails here", story.step)
    if second.parent is not None or (first is not None and first.parent is not None):
        story.help.append("pass `use_reentrant=False` to `checkpoint`, which then needs no pass of its own.")
    else:
        story.help.append("add the losses and call backward once.")
    story.notes.append("retain_graph=True won't help: the limit is DDP's, not autograd's.")
    return story
