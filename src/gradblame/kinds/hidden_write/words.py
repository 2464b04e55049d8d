"""The words for hidden-write."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from gradblame.report.cause import Cause
from gradblame.report.model import Role
from gradblame.report.remedies import Delay, OutOfPlace, Rewrite
from gradblame.source.flow import Key, assigned_names
from gradblame.source.repairs import clone_where_saved
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, callee_of, operands_of, source_at, targets_of, written_by, written_name
from gradblame.wording.builder import FindingBuilder, describe

How = Literal["data", "numpy", "optimizer"]
_WAYS: dict[How, str] = {
    "data": "through `.data`",
    "numpy": "through NumPy",
    "optimizer": "by an optimizer that PyTorch does not check",
}


@dataclass(frozen=True, kw_only=True)
class HiddenWrite(Cause):
    how: How
    # None if NumPy made it, and its line was not found.
    write: CallStack | None
    written_in: int | None
    shared_at: CallStack | None
    saved_by: str
    saved_at: CallStack | None
    saved_in: int | None
    backward: CallStack
    # A hook or a Function's backward made the write.
    in_pass: bool
    is_leaf: bool
    is_attribute: bool
    holder_keys: Collection[Key]


@dataclass(frozen=True)
class WriteInCheckpoint(Cause):
    write: CallStack
    backward: CallStack


@describe.register
def _(cause: HiddenWrite, out: FindingBuilder) -> None:
    write, shared_at, is_update = cause.write, cause.shared_at, cause.how == "optimizer"
    sharing = source_at(shared_at and shared_at.origin)
    writing = _writing(write) if write and not is_update else None
    if write and write.inner:
        # The user's names come first, since a library's own variables mean nothing in the user's code.
        out.name(*cause.names)
    out.name(written_name(writing), *cause.names)
    out.name(*(each.text for each in operands_of(sharing)), *assigned_names(shared_at))
    out.message = f"{out.subject} was changed {_WAYS[cause.how]} after it had been saved for backward"
    out.add_event("made", shared_at, "its memory is shared with NumPy from here", blamed=write is None)
    out.add_event("saved", cause.saved_at, f"{cause.saved_by} saves it for backward here", cause.saved_in)
    role: Role = "updated" if is_update else "written"
    out.add_event(role, writing or write, "changed here, with no error", cause.written_in, blamed=True, via=write)
    out.add_event("passed", cause.backward, "this pass computes gradients from the changed values", cause.step)
    if write is not None and write.inner and not is_update:
        out.help.append(
            "the library makes this write during backward: train without the hook or the option that does it."
            if cause.in_pass
            else "if the tensor is yours, hand this call a `.clone()` of it, or make the call after the backward pass."
        )
        out.blame_library(write, "write to a copy, or only after the backward pass that needs the saved values.")
        return
    function = callee_of(sharing)
    if function and not function.file.in_library and function.text in ("torch.from_numpy", "torch.as_tensor"):
        out.remedies.append(Rewrite(function.span, function.text, "torch.tensor", "it copies the array"))
    if is_update:
        out.notes.append("fused optimizers, and those that write to `.data`, bypass the check that would raise here.")
    elif shared_at or cause.is_attribute:
        out.remedies += clone_where_saved(cause.saved_at, cause.holder_keys, out.names)
    if write is None:
        out.help.append("give PyTorch a copy of the array, or write to it only after backward.")
        out.notes.append(
            "the line of the NumPy write was not found. That takes one more step, "
            "with no debugger or coverage tool attached."
        )
    elif cause.in_pass:
        out.help.append(
            "compute with a changed copy (`torch.func.functional_call` does that for a module), "
            "or make this write only after the pass that needs the saved values."
        )
    elif is_update or cause.is_leaf:
        what = f"the write (line {writing.line})" if shared_at and writing else out.called(write, "the write")
        out.remedies.append(Delay(write.spans, cause.backward.spans, what))
    else:
        # An array has no `clone`.
        names = cause.names if shared_at else out.names
        how = "`x = x * y` for `x *= y`, or a `.copy()` of the array" if shared_at else "`x = x * y` for `x.data *= y`"
        words = f"compute a new value in place of the write on {out.terms.lines(write.spans[-1:])}: {how}."
        out.offer(OutOfPlace(write.spans, names[0] if names else "the tensor"), words)
        out.remedies.insert(0, out.remedies.pop())


@describe.register
def _(cause: WriteInCheckpoint, out: FindingBuilder) -> None:
    out.name(written_name(source_at(cause.write.origin)))
    out.message = f"{out.subject} is written in place inside a checkpoint, after it was saved for backward"
    out.add_event("written", cause.write, "changed here, with no error", cause.step, blamed=True)
    out.add_event("passed", cause.backward, "this pass goes on with the changed values", cause.step)
    name = out.names[0] if out.names else "the tensor"
    if cause.write.inner:
        out.help.append("run this call outside the checkpoint, or hand it a `.clone()` of the tensor.")
        out.blame_library(cause.write, OutOfPlace(cause.write.all_spans, name))
    else:
        out.remedies.append(OutOfPlace(cause.write.spans, name))
    out.notes.append("`use_reentrant=False` switches off PyTorch's check, which would otherwise raise.")


def _writing(write: CallStack) -> SourceNode | None:
    """The write on that line: `a[0]` in `a[0] = 1`. For a write by NumPy, the stack gives only the line."""
    piece = source_at(write.origin)
    if piece is None or written_by(piece) is not None:
        return piece
    statement = piece.statement
    parts = (statement.node, *targets_of(statement.node), getattr(statement.node, "value", None))
    return next((each for each in map(statement.at, filter(None, parts)) if written_by(each)), None)
