"""DistributedDataParallel's own complaints about gradients."""

from __future__ import annotations

import gc

from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gradblame.compat.errors import reduced_parameters, twice_ready_index, unreduced_indices
from gradblame.diagnose.cut_gradient import likeliest, tell_cut
from gradblame.diagnose.lost_gradients import AccidentalCuts
from gradblame.diagnose.story import Scene, Story
from gradblame.record.journal import Pass
from gradblame.record.passes import LAST_PASS_KEY, Running
from gradblame.report.remedies import listed
from gradblame.source.sites import Trace


def _names(scene: Scene, story: Story, parameters: dict[str, Tensor]) -> list[str]:
    """As the user's variables reach them, or else as the wrapped module calls them."""
    reached = scene.holders(story).names_by_id({id(each) for each in parameters.values()})
    return [reached.get(id(each), name) for name, each in parameters.items()]


def _complaining_wrapper(scene: Scene) -> DistributedDataParallel | None:
    """The one whose forward raised. A framework may keep it where no variable of the user's leads."""
    owners = (frame.f_locals.get("self") for frame in scene.unwound or ())
    return next((each for each in owners if isinstance(each, DistributedDataParallel)), None)


def explain_unfinished_reduction(scene: Scene, cuts: AccidentalCuts, message: str, trace: Trace) -> Story:
    story = scene.story("cut-gradient")
    wrapper = _complaining_wrapper(scene)
    parameters = reduced_parameters(wrapper, unreduced_indices(message)) if wrapper is not None else {}
    idle, names = {id(each) for each in parameters.values()}, _names(scene, story, parameters)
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


def _twice_ready(running: Running, message: str) -> dict[str, Tensor]:
    """The error gives an index, but not whose: it is the wrapper that has a parameter of this pass there."""
    index = twice_ready_index(message)
    wrappers = [each for each in gc.get_objects() if issubclass(type(each), DistributedDataParallel)]
    found = [reduced_parameters(each, [index]) for each in wrappers if index is not None and "reducer" in vars(each)]
    fed = [each for each in found if any(id(parameter) in running.fed for parameter in each.values())]
    return fed[0] if len(fed) == 1 else {}


def _first_pass(scene: Scene, running: Running, twice: set[int]) -> Pass | None:
    """The pass that reached the parameter before the failing one did, if the record leaves no doubt."""
    second = running.record
    outer = second.parent or second
    nested = [each for each in scene.journal.passes if each.parent is outer and each.finished]
    marks = [node.metadata.get(LAST_PASS_KEY) for node, leaf in running.graph.leaves.items() if id(leaf) in twice]
    if marked := [each for each in nested if each in marks]:
        return marked[0]
    if unmarked := [each for each in nested if not each.marked]:
        return unmarked[0] if len({each.host for each in unmarked}) == 1 else None
    if second.parent is not None:
        # A pass leaves its marks only when it ends.
        return outer
    earlier = [each for each in scene.journal.passes if each.index < second.index and each.fills_grad]
    return earlier[-1] if earlier else None


def explain_ready_twice(scene: Scene, running: Running, message: str) -> Story:
    story, second = scene.story("stale-graph"), running.record
    twice = _twice_ready(running, message)
    story.name(*_names(scene, story, twice))
    first = _first_pass(scene, running, {id(each) for each in twice.values()})
    subject = story.subject if story.names else "a parameter"
    story.message = f"two backward passes reach {subject} after one forward, and DDP allows only one"
    culprit = first if first is not None and first.parent is not None and second.parent is None else second
    for each, label in ((first, "the first"), (second, "the second")):
        if each is not None and each.parent is not None:
            text = f"{label} pass is this call's own, nested in backward"
            story.tell("passed", each.host, text, story.step, blamed=each is culprit)
        elif each is not None:
            story.tell("passed", each.trace, f"{label} pass", story.step, blamed=each is culprit and first is not None)
    story.tell("failed", second.trace, "fails here", story.step)
    if culprit.parent is not None or first is None:
        story.help.append("pass `use_reentrant=False` to `checkpoint`, which then needs no pass of its own.")
    else:
        story.help.append("add the losses and call backward once.")
    story.notes.append("retain_graph=True won't help: the limit is DDP's, not autograd's.")
    scene.ask_for_focus(story)
    return story
