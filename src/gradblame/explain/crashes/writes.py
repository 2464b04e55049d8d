"""The words for early-step and inplace-write."""

from __future__ import annotations

from gradblame.causes.crashes import CompiledWrite, Overwritten, RefusedWrite, StaleView
from gradblame.explain.builder import FindingBuilder, describe
from gradblame.report.remedies import Delay, listed

_NO_PASS_FAILED = "retain_graph=True has nothing to do with this: no backward pass has failed."
_SETTINGS = {"inplace": "`inplace=True`", "max_norm": "`max_norm`, which rescales its weight in place"}


@describe.register
def _overwritten(cause: Overwritten, out: FindingBuilder) -> None:
    out.add_event("saved", cause.saved.where, f"{cause.saver} saves it for backward here", cause.saved.step)
    (_early_step if cause.kind == "early-step" else _write)(cause, out)
    out.add_event("failed", cause.failed, "fails here", cause.step)
    if cause.is_inferred:
        out.notes.append(
            "the saved tensor could not be read; it was matched by the size and version in PyTorch's error."
        )


def _early_step(cause: Overwritten, out: FindingBuilder) -> None:
    subject = listed(cause.names[:1]) or f"a weight, {cause.description},"
    out.message = f"{subject} was updated between a forward pass and its backward pass"
    out.notes.append("retain_graph=True won't help: the graph is still there, but it needs the weights as they were.")
    if cause.write is not None:
        out.add_event("updated", cause.write, "updated here, too early", cause.written_in, blamed=True)
        out.add_library_event("updated", cause.write, "by this call")
        out.remedies.append(Delay(cause.write.spans, cause.failed.spans, out.called(cause.write, "the update")))
        if not out.terms.loop_at(cause.failed):
            out.help.append("or compute this loss after the update, from a new forward pass.")


def _write(cause: Overwritten, out: FindingBuilder) -> None:
    subject = listed(cause.names[:1]) or (f"the output of {cause.saver}" if cause.is_output else cause.description)
    out.message = f"{subject} was written in place after it had been saved for backward"
    out.name(*cause.names, *cause.layers)
    out.add_event("written", cause.write, "written over here", cause.written_in, blamed=True)
    out.add_library_event("written", cause.write, "by this line", cause.written_in)
    out.remedies += cause.remedies
    if cause.layers:
        have = "has" if len(cause.layers) == 1 else "have"
        out.notes.append(f"the write is a layer's: {listed(cause.layers)} {have} {_SETTINGS[cause.setting]}.")
    out.notes.append("retain_graph=True won't help: the graph is still there, but a value in it was written over.")


@describe.register
def _compiled(cause: CompiledWrite, out: FindingBuilder) -> None:
    subject = cause.description or "a tensor"
    out.message = f"inside a compiled call, {subject} is written in place after it has been saved for backward"
    out.add_event("failed", cause.failed, "the write is inside this call", cause.step, blamed=True)
    out.help.append("to find the line, run once with no `torch.compile` (set TORCHDYNAMO_DISABLE=1).")


@describe.register
def _refused(cause: RefusedWrite, out: FindingBuilder) -> None:
    out.name(*cause.names)
    if cause.target in ("leaf", "leaf view"):
        what = "a leaf" if cause.target == "leaf" else "a view of a leaf"
        also = f" (`{out.names[1]}`)" if len(out.names) > 1 else ""
        out.message = f"{out.subject} is {what} that requires grad{also}, and is written while autograd records"
    else:
        what = f"a view that `{cause.maker}` returned" if cause.maker else "a view made under no_grad"
        what = "an inference tensor" if cause.target == "inference" else what
        out.message = f"{out.subject} is {what}, which autograd can't let be written in place"
    if cause.maker == "BackwardHookFunction":
        out.notes.append("a module's full backward hook turns its inputs and outputs into such views.")
    out.remedies += cause.remedies
    out.notes.append(_NO_PASS_FAILED)
    out.add_event("failed", cause.failed, "PyTorch refuses this write", cause.step, blamed=True)
    out.add_library_event("written", cause.failed, "which is made here", cause.step)


@describe.register
def _stale_view(cause: StaleView, out: FindingBuilder) -> None:
    view, maker = f"`{cause.view}`" if cause.view else "a view", f"`{cause.maker}`" if cause.maker else "no_grad"
    out.message = f"the tensor behind {view} was written in place after {maker} made that view"
    out.add_event("written", cause.write.where, "written in place here", cause.write.step, blamed=True)
    out.add_event("updated", cause.update.where, "updated here", cause.update.step)
    out.add_event("failed", cause.failed, "the view is used here", cause.step, blamed=bool(cause.update.where))
    out.remedies += cause.remedies
    if cause.update.where:
        out.help.append(f"make {view} anew after each update, inside the loop or in `forward`.")
    out.notes.append(_NO_PASS_FAILED)
