"""The words for blow-up."""

from __future__ import annotations

from gradblame.kinds.blow_up.words.causes import BlowUp, FirstPassOverflows
from gradblame.kinds.blow_up.words.triggers import blame_trigger, number
from gradblame.wording.builder import FindingBuilder, describe


@describe.register
def _blow_up(cause: BlowUp, out: FindingBuilder) -> None:
    last: int | None
    (peak, peak_step), (now, last) = cause.peak, cause.now
    reason = f": {blame_trigger(out, cause.trigger, cause.step)}" if cause.trigger else ""
    if cause.before is None:
        out.message = f"the loss is far too large from the start{reason}"
        course = f"the loss is as high as {number(peak)}, and is still {number(now)}"
    else:
        course = f"the loss goes from {number(cause.before)} to {number(peak)} at step {peak_step:,}"
        if cause.outcome == "non-finite":
            out.message = f"the loss grows from step {cause.step:,} until it overflows{reason}"
            # The event's step would be read as that of the Inf or NaN, which may be the next.
            course, last = f"{course}, and then to Inf or NaN", None
        else:
            out.message = f"the loss blows up at step {cause.step:,} and doesn't recover{reason}"
            course += f", and is still {number(now)}" if last > peak_step else ""
    out.add_event("passed", cause.backward, course, last)
    if cause.best is not None:
        out.notes.append(f"a constant prediction would have a loss of {number(cause.best)}.")
    if cause.names:
        out.notes.append(f"the numbers first leave their range in `{cause.names[0]}`.")
    if cause.trigger is None:
        out.help.append("look at this step's batch, and at the size of the updates just before it.")


@describe.register
def _first_pass(cause: FirstPassOverflows, out: FindingBuilder) -> None:
    out.message = f"the first forward pass overflows: {blame_trigger(out, cause.trigger, cause.step)}"
    out.add_event("passed", cause.backward, "the loss is Inf or NaN", cause.step)
    if cause.names:
        out.notes.append(f"the numbers first leave their range in `{cause.names[0]}`.")
    out.notes.append("no update has run yet, so a lower learning rate won't help.")
