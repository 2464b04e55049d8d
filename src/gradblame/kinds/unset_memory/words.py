"""The words for unset-memory."""

from dataclasses import dataclass

from gradblame.report.cause import Cause
from gradblame.report.remedies import listed
from gradblame.source.flow import assigned_names
from gradblame.source.repairs import initialisers
from gradblame.source.sites import CallStack
from gradblame.source.syntax import callee_of, source_at
from gradblame.trackers.origins.tags import Allocation
from gradblame.wording.builder import FindingBuilder, describe
from gradblame.wording.fate import Fate, add_fate


@dataclass(frozen=True)
class UnsetRead(Cause):
    allocation: Allocation
    made_in: int | None
    at: CallStack | None
    # If the garbage was non-finite.
    fate: Fate | None = None
    # How the user's code can reach the tensors that this call into a library left unset, this one first.
    outside_names: tuple[str, ...] = ()


@describe.register
def _(cause: UnsetRead, out: FindingBuilder) -> None:
    made = cause.allocation
    piece = source_at(made.stack.origin)
    call = callee.text if (callee := callee_of(piece)) else made.operation
    out.name(*cause.outside_names, *assigned_names(made.stack, in_library=True))
    amount = "all of it is written" if made.partly_written else "anything is written to it"
    out.message = f"{out.subject} is read before {amount}: `{call}` gives uninitialised memory"
    out.add_event("made", made.stack, "allocated here, with whatever was in memory", cause.made_in, blamed=True)
    out.add_event("used", made.first_read, "read here", cause.step)
    add_fate(out, cause.fate or "loss", cause.at, "the garbage, non-finite this time," if cause.fate else "it")
    cure = "use `torch.zeros` or `torch.randn`, or fill it first, as `nn.init` does."
    if made.stack.inner:
        if cause.outside_names:
            out.help.append(
                "set the values yourself before training: load them from a checkpoint, or call `nn.init.normal_` or "
                f"`nn.init.zeros_` on {listed(cause.outside_names, most=6)}."
            )
        out.blame_library(made.stack, next(iter(initialisers(piece)), cure))
    elif remedies := initialisers(piece):
        out.remedies += remedies
    else:
        out.help.append(cure)
    out.notes.append("the garbage is often finite, so this may seem to work and differ from run to run.")
