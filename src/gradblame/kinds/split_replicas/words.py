"""The words for split-replicas. It uses saved lines, since the ranks are compared only after they have ended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import cast

from gradblame.report.cause import Cause
from gradblame.report.model import Event, Role
from gradblame.report.replicas import SavedLine
from gradblame.wording.builder import FindingBuilder, describe


class Drift(Enum):
    """Why the weights differ. A value has the end of the message, the blamed line's role and label, and the advice."""

    # For weights that DistributedDataParallel should average.
    BYPASSED = (
        "the forward pass bypasses DistributedDataParallel",
        "used",
        "uses the weights without calling the wrapper, so no averaging follows",
        "call {wrapper} itself, and not its `.module` or the model that it wraps. If you need a method other than "
        "`forward`, have `forward` call it.",
    )
    NO_SYNC = (
        "the last backward pass before the update is not synchronised",
        "cut",
        "no averaging follows this",
        "run the last forward and backward pass before each update with synchronisation on, outside `no_sync()`. It "
        "averages all that the earlier ones have added up.",
    )
    REWORKED_GRADIENTS = (
        "the ranks update from different gradients, though DistributedDataParallel ran",
        "written",
        "the gradients differ after this",
        "whatever follows the averaging must be the same on every rank: no scale or noise of a rank's own, no second "
        "backward pass from one forward pass, and no update that only some ranks skip.",
    )
    # For weights that it does not know about.
    ADDED_LATE = (
        "DistributedDataParallel averages only what was trainable when it wrapped the model",
        "made",
        "the wrapper does not know about {them}",
        "add or unfreeze {them} before the model is wrapped, or wrap the model again afterwards.",
    )
    OUTSIDE = (
        "no DistributedDataParallel holds {them}",
        "made",
        "outside the wrapper",
        "make {them} part of the model before it is wrapped, or wrap {them} too and call that wrapper.",
    )
    NEVER_AVERAGED = (
        "nothing averages the gradients",
        "passed",
        "each rank keeps its own gradients",
        "if the ranks are to train one model, wrap it in DistributedDataParallel and call the wrapper.",
    )
    # For an average that is written by hand.
    LEFT_OUT = (
        "the average of the gradients leaves {them} out",
        "used",
        "averages other gradients, but not these",
        "average the gradient of every parameter that the optimizer holds.",
    )
    AVERAGED_COPY = (
        "the average never reaches `.grad`",
        "used",
        "this {operation} works on a copy",
        "copy the result back into each `.grad` before the update, or call `all_reduce` on `.grad` itself.",
    )
    AVERAGED_LATE = (
        "the ranks' exchange does not come between backward and the update",
        "used",
        "this {operation} comes too late for the update, and leaves the weights as they are",
        "average the gradients after the last backward pass and before every update. To average weights instead, "
        "write the result back into them.",
    )
    AVERAGE_FAILED = (
        "the gradients still differ after the {operation}",
        "used",
        "does not leave every rank with the same gradients",
        "use `all_reduce`, which gives the result to every rank; wait for it if it is asynchronous; and divide by the "
        "same number on every rank.",
    )
    STARTED_APART = (
        "the gradients are averaged, but the starting values were never shared",
        "made",
        "starts with other values on each rank",
        "broadcast the weights from rank 0 before the training, or use one seed while the model is made.",
    )
    # For any weights.
    REWRITTEN = (
        "a write outside the optimizer is not the same on every rank",
        "written",
        "gives each rank other values",
        "load or initialise the weights before the model is wrapped; make a later write the same on every rank, or "
        "broadcast them after it.",
    )
    UPDATED_APART = (
        "equal gradients give different updates",
        "updated",
        "moves the weights differently on each rank",
        "give every rank the same learning rate and optimizer state: step the scheduler on all ranks, and from the "
        "same metrics.",
    )


@dataclass(frozen=True, kw_only=True)
class SplitReplicas(Cause):
    drift: Drift
    weights: Sequence[str]
    # How many there are, named or not.
    count: int
    # The ranks that were seen to differ. With only one rank's record, that rank: the drift is then inferred.
    ranks: Sequence[int]
    # The last steps at which they were seen equal, and seen at all.
    equal_at: int | None
    last_step: int
    blamed: SavedLine | None
    wrapper: str | None = None
    wrapped: SavedLine | None = None
    forward: SavedLine | None = None
    update: SavedLine | None = None
    # The collective, as torch.distributed names it.
    operation: str = ""
    # They differed from the start, or have an optimizer of their own, as a head for each rank would.
    may_be_own: bool = False


@describe.register
def _(cause: SplitReplicas, out: FindingBuilder) -> None:
    is_one, is_measured = cause.count == 1, len(cause.ranks) > 1
    terms = {
        "them": "it" if is_one else "them",
        "wrapper": f"`{cause.wrapper}`" if cause.wrapper else "the wrapper",
        "operation": f"`{cause.operation}`",
    }
    why, role, text, advice = cause.drift.value
    subject = _subject(cause)
    if is_measured:
        out.message = f"{subject} {'differs' if is_one else 'differ'} between the ranks: {why.format(**terms)}"
    else:
        out.message = f"{subject} {'is' if is_one else 'are'} updated from one rank's gradients: {why.format(**terms)}"

    shown: set[SavedLine] = set()

    def add(role: Role, line: SavedLine | None, text: str, step: int | None = None) -> None:
        if line is not None and line not in shown:
            shown.add(line)
            place = line.code, line.column, line.end_column
            out.events.append(Event(role, line.file, line.line, step, text, *place, blamed=line == cause.blamed))

    is_setup = role == "made"
    if cause.wrapped != cause.blamed:
        add("made", cause.wrapped, "wrapped here" if cause.drift is not Drift.OUTSIDE else "only this is wrapped")
    if cause.drift is Drift.AVERAGED_LATE:
        add("updated", cause.update, "each rank updates from its own gradients", cause.step)
    add(cast(Role, role), cause.blamed, text.format(**terms), None if is_setup else cause.step)
    if cause.drift is Drift.NO_SYNC:
        add("used", cause.forward, "the last forward pass before the update", cause.step)
    if cause.drift not in (Drift.STARTED_APART, Drift.REWRITTEN) and not cause.may_be_own:
        add("updated", cause.update, "the ranks differ from here on" if is_measured else "updated here", cause.step)

    out.help.append(advice.format(**terms))
    if cause.blamed is None and cause.step and cause.step > 1:
        out.rerun = ["--focus", str(cause.step)]
    out.notes.append(
        _history(cause)
        if is_measured
        else "only this rank's record was read. `gradblame report` on all the ranks' files compares their weights."
    )
    if cause.may_be_own or cause.drift in (Drift.OUTSIDE, Drift.LEFT_OUT):
        out.notes.append(
            "if each rank is intended to have its own, put `# gradblame: ignore[split-replicas]` on the blamed line."
        )


def _subject(cause: SplitReplicas) -> str:
    if not cause.weights:
        return "a weight" if cause.count == 1 else f"{cause.count} weights"
    first, others = f"`{cause.weights[0]}`", cause.count - 1
    if others == 1 and len(cause.weights) == 2:
        return f"{first} and `{cause.weights[1]}`"
    return f"{first} and {others} other weight{'s' if others > 1 else ''}" if others else first


def _history(cause: SplitReplicas) -> str:
    if cause.equal_at is None:
        since = "differed from the start"
    elif (cause.step or 0) - cause.equal_at > 1:
        since = f"were equal at step {cause.equal_at}, differed by step {cause.step}"
    else:
        since = f"first differed at step {cause.step}"
    return f"the ranks' checksums {since}, and still differed at step {cause.last_step}."
