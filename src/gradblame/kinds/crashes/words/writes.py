"""The words for early-step and inplace-write."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from gradblame.kinds.crashes.words import causes
from gradblame.kinds.crashes.words.causes import Overwritten, Writer, WritingLayer
from gradblame.report.remedies import Delay, OutOfPlace, Remedy, Rewrite, listed
from gradblame.source.flow import all_calls, always_follows
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, callee_of, source_at, targets_of
from gradblame.wording.advice import advice
from gradblame.wording.builder import FindingBuilder, describe

_NO_PASS_FAILED = "retain_graph=True has nothing to do with this: no backward pass has failed."
_LONGEST_CODE = 70


@describe.register
def _overwritten(cause: Overwritten, out: FindingBuilder) -> None:
    out.name(*cause.names)
    (_early_step if cause.kind == "early-step" else _write)(cause, out)
    out.add_event("failed", cause.failed, "fails here", cause.step)
    if cause.is_inferred:
        out.notes.append("the saved tensor could not be read, so it was matched by its size and version in the error.")


def _add_saved(cause: Overwritten, out: FindingBuilder) -> None:
    out.add_event("saved", cause.saved.where, f"{cause.saver} saves it for backward here", cause.saved.step)


def _early_step(cause: Overwritten, out: FindingBuilder) -> None:
    subject = listed(cause.names[:1]) or f"a weight, {cause.description},"
    out.message = f"{subject} was updated between a forward pass and its backward pass"
    out.notes.append("retain_graph=True won't help: the graph is still there, but it needs the weights as they were.")
    _add_saved(cause, out)
    update, failed = cause.writer.stack, cause.failed
    if update is None:
        return
    out.add_event("updated", update, "updated here, too early", cause.written_in, blamed=True)
    inside = bool(update.inner) and update.site is failed.site
    what = out.called(update, "the update", inside)
    spans = (update.all_spans, failed.all_spans) if inside else (update.spans, failed.spans)
    delay, again = Delay(*spans, what), "compute this loss after the update, from a new forward pass."
    first, second = (update.origin, failed.origin) if inside else (update.site, failed.site)
    moving = advice(delay, out.terms)
    if first and second and first.code is second.code and first.line >= second.line and not out.terms.loop_at(failed):
        # These lines run more than once, so moving one below the other would change nothing.
        line = out.terms.lines(delay.backward[-1:])
        moving = [f"hold {what} back until {line} has run for every loss that was computed from the old weights."]
        callers = next(((a, b) for a, b in zip(*spans, strict=False) if a != b), None)
        if callers and callers[0] != spans[0][-1]:
            early, late = (out.terms.lines([each]) for each in callers)
            out.notes.insert(0, f"the call on {early} updates the weights before the one on {late} has run backward.")
    if inside:
        out.blame_library(update, moving[0])
    elif out.terms.loop_at(failed):
        out.offer(delay, *moving)
    elif cause.is_same_loss:
        out.offer(
            delay, "this loss has had its backward pass. After the update, compute it again and assign the result."
        )
    elif failed.library is None and not always_follows(update, failed):
        out.offer(delay, again, f"or {moving[0]} It must still run when that pass is skipped.")
    else:
        out.offer(delay, *moving, f"or {again}")


def _write(cause: Overwritten, out: FindingBuilder) -> None:
    unnamed = f"the output of {cause.saver}" if cause.is_output else _input_of(cause.writer.layer)
    subject = listed(cause.names[:1]) or unnamed or cause.description
    out.message = f"{subject} was written in place after it had been saved for backward"
    writer, saved = cause.writer, cause.saved.where
    is_layers = _add_built(writer.layer, out)
    _add_saved(cause, out)
    out.add_event("written", writer.stack, "written over here", cause.written_in, blamed=not is_layers)
    _advise(writer, cause.remedies, out)
    if writer.stack and writer.stack.inner and not (is_layers or writer.handed_over) and isinstance(saved, CallStack):
        if saved.site is not writer.stack.site and cause.is_output and saved.site is not None:
            where = out.terms.lines(saved.spans[-1:])
            out.help.append(f"from outside, hand the library a `.clone()` of the result of {where}.")
        elif saved.site is not writer.stack.site:
            out.remedies.append(Delay(writer.stack.spans, cause.failed.spans, out.called(writer.stack, "that call")))
        elif cause.is_output and (layer := callee_of(source_at(saved.origin))) and layer.text.startswith("self."):
            out.help.append(f"from outside, if you supply `{layer.text}`, have it return a `.clone()` of its result.")
    out.notes.append("retain_graph=True won't help: the graph is still there, but a value in it was written over.")


def _input_of(layer: WritingLayer | None) -> str:
    return f"the input of `{layer.name}`" if layer and layer.name and layer.setting == "inplace" else ""


def _add_built(layer: WritingLayer | None, out: FindingBuilder) -> bool:
    """Whether the blame has gone to where the layer was built."""
    if layer is None:
        return False
    out.name(layer.name)
    which = f"`{layer.name}`" if layer.name else f"a `{layer.kind}`"
    if layer.setting == "max_norm":
        out.notes.append(f"the write is a layer's: {which} has `max_norm`, which rescales its weight in place.")
        return False
    out.add_event("made", layer.built, f"{which} is built to work in place", blamed=True)
    if layer.built is None:
        out.notes.append(f"the write is a layer's: {which} has `inplace=True`.")
    return layer.built is not None


def _advise(writer: Writer, remedies: Sequence[Remedy], out: FindingBuilder, words: str = "") -> None:
    """`words` replace the usual advice of an `OutOfPlace`."""
    stack, layer = writer.stack, writer.layer
    if stack is None:
        return
    if layer is not None and layer.setting == "inplace":
        _advise_layer(layer, stack, remedies, out)
        return
    worded = [(each, _own_words(each, writer, stack, out, words)) for each in remedies]
    if stack.inner:
        name, line = writer.handed_over, out.terms.lines(stack.spans[-1:]) if stack.spans else ""
        if name and writer.hits_weight:
            out.help.append(
                f"from outside, if {line} should change `{name}`, run it under `torch.no_grad()`; "
                f"if not, pass `{name}.clone()`."
            )
        elif name:
            out.help.append(
                f"from outside, put `{name} = {name}.clone()` before {line}: the library then writes to the copy."
            )
        out.blame_library(stack, *(text or remedy for remedy, text in worded))
        return
    for remedy, text in worded:
        out.offer(remedy, text)


def _own_words(remedy: Remedy, writer: Writer, stack: CallStack, out: FindingBuilder, words: str) -> str:
    if isinstance(remedy, OutOfPlace):
        return words or _out_of_place(writer, stack, out)
    if isinstance(remedy, Delay) and writer.hits_weight and not out.terms.loop:
        # Directly after backward, the old weights' gradient would be applied to the new ones.
        return "make the write before the forward pass, or after the update that follows the backward pass."
    return ""


def _advise_layer(layer: WritingLayer, write: CallStack, remedies: Sequence[Remedy], out: FindingBuilder) -> None:
    built = layer.built
    call = source_at(built.origin) if isinstance(built, CallStack) else built
    if call is None or call.file.in_library:
        words = "set `inplace = False`"
        if layer.expression:
            words = f"set `{layer.expression}.inplace = False`, or the same"
        out.help.append(f"once the model is built, {words} in every layer that has it.")
        out.blame_library(call, "build that layer with `inplace=False`.")
        return
    words = f"build that `{layer.kind}` with `inplace=False`, on {out.terms.lines([call.span])}."
    line = source_at(write.origin)
    if line is not None and isinstance(line.file.parents.get(line.node), ast.Expr):
        out.help.append(f"{words} Then assign what it returns, which {out.terms.lines([line.span])} now drops.")
    elif (value := call.keyword("inplace")) is not None and value.text == "True":
        out.offer(Rewrite(value.span, "True", "False", "the layer then returns a new tensor"), words)
    else:
        rewrites = (each for each in remedies if isinstance(each, OutOfPlace))
        out.offer(next(rewrites, OutOfPlace(write.spans, "x")), words)


def _out_of_place(writer: Writer, stack: CallStack, out: FindingBuilder) -> str:
    """The new tensor goes to the same name, so that the write keeps its effect."""
    line, name, where = source_at(stack.origin), writer.name, out.terms.lines(stack.all_spans[-1:])
    if line is not None and any(ast.unparse(target) == name for loop in line.loops for target in targets_of(loop)):
        return (
            f"make the write on {where} out of place: gather new tensors, and put them together or back after the "
            f"loop. A write to a copy of `{name}` would be lost."
        )
    if whole := _sliced_by_caller(stack, writer.shared_with):
        first = next((whole.at(loop) for loop in whole.loops[-1:] if isinstance(loop, ast.stmt)), whole)
        is_per_round = any(whole.text in map(ast.unparse, targets_of(node)) for node in ast.walk(first.node))
        before = out.terms.lines([(whole if is_per_round else first).span])
        return (
            f"put `{whole.text} = {whole.text}.clone()` before {before}. A write to a copy of `{name}` would be lost."
        )
    if writer.is_parameter:
        how = f"leave `{name}` as it is, and compute the new values into a variable of their own"
    elif line is not None and (code := _as_assignment(line)):
        how = f"`{code}`"
    elif line is not None and any(getattr(node, "arg", "") == "inplace" for node in ast.walk(line.node)):
        how = "take out `inplace=True`, and use the result"
    elif name is not None:
        how = f"put `{name} = {name}.clone()` before it"
    else:
        how = "compute a new tensor, and use that from there on"
    other = f"The caller's `{name}`" if writer.shared_with == name else f"`{writer.shared_with}`"
    also = f" {other} then no longer changes: if it must, give it the new values too." if writer.shared_with else ""
    return f"make the write on {where} out of place: {how}.{also}"


def _sliced_by_caller(write: CallStack, passed: str | None) -> SourceNode | None:
    """`scores` in `mask_(scores[:, n:])`, a call that is made only for its write to the `passed` slice."""
    calls = (call for call in all_calls(write)[:-1] if isinstance(call.file.parents.get(call.node), ast.Expr))
    for call in calls:
        for part in ast.walk(call.node):
            if isinstance(part, ast.Subscript) and isinstance(part.value, ast.Name) and call.at(part).text == passed:
                return call.at(part.value)
    return None


def _as_assignment(line: SourceNode) -> str | None:
    node = line.node
    if not isinstance(node, ast.AugAssign) or not isinstance(node.target, ast.Name | ast.Attribute):
        return None
    code = f"{ast.unparse(node.target)} = {ast.unparse(ast.BinOp(node.target, node.op, node.value))}"
    return code if len(code) <= _LONGEST_CODE else None


@describe.register
def _compiled(cause: causes.CompiledWrite, out: FindingBuilder) -> None:
    subject = cause.description or "a tensor"
    out.message = f"inside a compiled call, {subject} is written in place after it has been saved for backward"
    out.add_event("failed", cause.failed, "the write is inside this call", cause.step, blamed=True)
    out.help.append("to find the line, run once with no `torch.compile` (set TORCHDYNAMO_DISABLE=1).")


@describe.register
def _refused(cause: causes.RefusedWrite, out: FindingBuilder) -> None:
    out.name(*cause.names)
    words, writer = "", cause.writer
    subject = listed(out.names[:1]) or _input_of(writer.layer) or "a tensor"
    if cause.target in ("leaf", "leaf view"):
        what = "a leaf" if cause.target == "leaf" else "a view of a leaf"
        also = f" (`{cause.base}`)" if cause.base and cause.base not in out.names[:1] else ""
        out.message = f"{subject} is {what} that requires grad{also}, and is written while autograd records"
        if cause.is_scratch and not cause.failed.inner:
            name = cause.base or writer.name
            out.help.append(f"or, if `{name}` is only there to be filled, make it without `requires_grad`.")
    else:
        what = f"a view that `{cause.maker}` returned" if cause.maker else "a view made under no_grad"
        what = "an inference tensor" if cause.target == "inference" else what
        out.message = f"{subject} is {what}, which autograd does not allow to be written in place"
    if cause.maker == "Unbind":
        whole = f"`{cause.base}`" if cause.base else "the whole tensor"
        words = (
            f"compute {whole} out of place, as with `torch.where`, or `torch.stack` new rows. A write to a copy of "
            f"`{writer.name or 'the row'}` would be lost."
        )
    if cause.maker == "BackwardHookFunction":
        out.notes.append("a module's full backward hook turns its inputs and outputs into such views.")
    is_layers = _add_built(writer.layer, out)
    out.add_event("failed", cause.failed, "PyTorch refuses this write", cause.step, blamed=not is_layers)
    out.add_library_event("written", cause.failed, "which is made here", cause.step)
    _advise(writer, cause.remedies, out, words)
    out.notes.append(_NO_PASS_FAILED)


@describe.register
def _stale_view(cause: causes.StaleView, out: FindingBuilder) -> None:
    view, maker = f"`{cause.view}`" if cause.view else "a view", f"`{cause.maker}`" if cause.maker else "no_grad"
    out.message = f"the tensor behind {view} was written in place after {maker} made that view"
    out.add_event("written", cause.writer.stack, "written in place here", cause.written_in, blamed=True)
    out.add_event("updated", cause.update.where, "updated here", cause.update.step)
    out.add_event("failed", cause.failed, "the view is used here", cause.step, blamed=bool(cause.update.where))
    _advise(cause.writer, cause.remedies, out)
    if cause.writer.stack is None:
        again = f"make {view} again after each update or other write, inside the loop or in `forward`."
        out.advise(cause.failed if cause.failed.inner else None, again)
    out.notes.append(_NO_PASS_FAILED)
