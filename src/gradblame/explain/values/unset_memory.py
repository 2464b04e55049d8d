"""The words for unset-memory."""

from gradblame.causes.values import UnsetRead
from gradblame.explain.builder import FindingBuilder, describe
from gradblame.explain.values.non_finite import add_fate
from gradblame.source.flow import assigned_names
from gradblame.source.repairs import initialisers
from gradblame.source.syntax import callee_of, source_at


@describe.register
def _(cause: UnsetRead, out: FindingBuilder) -> None:
    made = cause.allocation
    piece = source_at(made.stack.site)
    call = callee.text if (callee := callee_of(piece)) else made.operation
    out.name(*assigned_names(made.stack))
    amount = "all of it is written" if made.partly_written else "anything is written to it"
    out.message = f"{out.subject} is read before {amount}: `{call}` gives uninitialised memory"
    out.add_event("made", made.stack, "allocated here, with whatever was in memory", cause.made_in, blamed=True)
    out.add_event("used", made.first_read, "read here", cause.step)
    add_fate(out, cause.fate or "loss", cause.at, "the garbage, non-finite this time," if cause.fate else "it")
    out.remedies += initialisers(piece)
    if not out.remedies:
        out.help.append("use `torch.zeros` or `torch.randn`, or fill it first, as `nn.init` does.")
    out.notes.append("the garbage is often finite, so this may seem to work and differ from run to run.")
