"""The words for unexplained."""

from dataclasses import dataclass

from gradblame.report.cause import Cause
from gradblame.source.sites import CallStack
from gradblame.wording.builder import FindingBuilder, describe


@dataclass(frozen=True)
class Unexplained(Cause):
    stack: CallStack
    # Only the first line of PyTorch's message: later ones may print a tensor's contents.
    headline: str
    # Another rank went away while the gradients were being averaged.
    lost_peer: bool = False


@describe.register
def _(cause: Unexplained, out: FindingBuilder) -> None:
    out.message = "autograd raised an error, and the record does not show its cause"
    if cause.lost_peer:
        out.message = "another rank ended during this backward pass, so look for the fault in that rank's report"
    out.add_event("failed", cause.stack, "fails here", cause.step)
    out.add_library_event("failed", cause.stack, "in this call", cause.step)
    out.notes.append(f"PyTorch says: {cause.headline}")
