"""Describes an in-place write: the layer that makes it, and the program's names for its target."""

from __future__ import annotations

import ast

from torch import nn

from gradblame.compat.objects import is_a
from gradblame.kinds.crashes.evidence import SETTINGS, Layers, setting_of
from gradblame.kinds.crashes.words.causes import WritingLayer
from gradblame.names.holders import Holder, Holders
from gradblame.recorder.watch import Watch
from gradblame.source.flow import all_calls, as_callers_pass, references_in
from gradblame.source.sites import CallStack
from gradblame.source.syntax import (
    SourceNode,
    callee_name,
    operands_of,
    source_at,
    source_nodes,
    written_by,
    written_name,
)


def describe_layer(watch: Watch, holders: Holders, layer: nn.Module | None, write: CallStack) -> WritingLayer | None:
    if layer is None or not _follows_setting(source_at(write.origin)):
        return None
    setting, holder = setting_of(layer) or "", holders.of(layer)
    built: CallStack | SourceNode | None = watch.get(Layers).built_at(layer)
    if built is None:
        # It is a copy, or is older than the watch, or its class is not PyTorch's.
        nodes = (node for file in watch.locator.user_files() for node in source_nodes(file))
        calls = [node for node in nodes if callee_name(node.node) == type(layer).__name__ and _sets(node, setting)]
        built = calls[0] if len(calls) == 1 else None
    reachable = holder is not None and not holder.in_library
    return WritingLayer(
        type(layer).__name__,
        setting,
        holder.name if holder else None,
        holder.expression if holder and reachable else None,
        built,
    )


def is_inner_layer(holders: Holders, layer: nn.Module | None) -> bool:
    """Whether the layer gets another layer's result, and not what the program passes to their `Sequential`."""
    holder = None if layer is None else holders.of(layer)
    parent = holder.parent if holder else None
    return parent is not None and is_a(parent.thing, nn.Sequential) and holder is not None and holder.step[1] != "0"


def _follows_setting(line: SourceNode | None) -> bool:
    """Whether the write depends on the layer's setting. A plain `x += y` in its `forward` does not."""
    if line is None or written_by(line) is None:
        return True
    tests = [node.test for node in line.around() if isinstance(node, ast.If | ast.IfExp)]
    return any(name.rpartition(".")[2] in SETTINGS for part in (line.node, *tests) for name in references_in(part))


def _sets(call: SourceNode, setting: str) -> bool:
    value = call.keyword(setting)
    return value is not None and not (isinstance(value.node, ast.Constant) and not value.node.value)


def local_name(stack: CallStack | None) -> str | None:
    """What the writing line calls its target."""
    return written_name(source_at(stack.origin)) if stack else None


def callers_name(stack: CallStack | None, held: list[Holder]) -> str | None:
    """The caller's name for the target, if the writing function got it as an argument."""
    name = local_name(stack)
    passed = as_callers_pass(all_calls(stack), name, {holder.name for holder in held}) if name else None
    return passed.text if passed else None


def handed_over(stack: CallStack, held: list[Holder]) -> str | None:
    """The argument of the user's call that is the written tensor."""
    call, names = source_at(stack.site), {each.expression for each in held if not each.in_library}
    return next((each.text for each in operands_of(call) if each.text in names), None)
