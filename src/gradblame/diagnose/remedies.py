"""From what the run showed to the typed remedies."""

from __future__ import annotations

import ast
import textwrap
from collections import deque
from dataclasses import replace
from difflib import SequenceMatcher

from torch import nn

from gradblame.names.holders import Holder
from gradblame.record.journal import Pass, Update
from gradblame.report.remedies import Calls, DropRetain, ResetState, SetArgument, State, UseName
from gradblame.source import repairs
from gradblame.source.flow import nodes_in
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, targets_of

_SIMILAR_ENOUGH = 0.75
_RESET_METHODS = ("reset", "reset_state", "reset_states", "reset_hidden", "reset_mem", "clear_state", "clear_cache")
# For a package: how it resets a whole network, and the import for that.
_LIBRARY_RESETS = {
    "spikingjelly": ("functional.reset_net({})", "from spikingjelly.activation_based import functional"),
    "snntorch": ("utils.reset({})", "from snntorch import utils"),
}
WITHOUT_MEMCNN_PASS = SetArgument(
    "InvertibleModuleWrapper", "disable", "True", "the gradients are exact, but the activations are kept in memory"
)


def spans(stack: CallStack | None) -> Calls:
    return stack.spans if stack else []


def state_of(holder: Holder) -> State | None:
    expression = holder.expression
    if expression is None:
        return None
    parent, scope = holder.parent, holder.variable.scope
    in_container = parent is not None and issubclass(type(parent.thing), tuple | list | dict | deque)
    modules, attribute = holder.modules, holder.attribute
    return State(
        expression,
        scope.span if scope else None,
        type(parent.thing).__name__ if parent and in_container else None,
        parent.expression if parent and in_container else None,
        modules[0].expression if modules else None,
        type(modules[-1].thing).__name__ if modules else None,
        attribute.step[1] if modules and attribute else None,
    )


def states_of(holders: list[Holder]) -> list[State]:
    return list(dict.fromkeys(state for holder in holders[:200] if (state := state_of(holder)) is not None))


def reset_of(
    held: list[Holder], names: list[str], use: SourceNode | None, earlier: Pass, update: Update | None
) -> ResetState:
    """With the code that resets the state, where the program or its library shows how."""
    code, needs_import, scope = "", "", None
    in_module = next((holder for holder in held if holder.modules and holder.modules[0].expression), None)
    in_list = next(
        (h for h in held if h.parent and type(h.parent.thing) in (list, deque) and h.parent.expression), None
    )
    if in_module is not None:
        code, needs_import = _module_reset(in_module)
        scope = in_module.variable.scope
    if not code and in_list is not None and in_list.parent is not None:
        code, scope = f"{in_list.parent.expression}.clear()", in_list.variable.scope
    if not code and use is not None:
        starts = [start for name in names if (start := first_assignment(name, use)) is not None]
        code, scope = "\n".join(dict.fromkeys(ast.unparse(start.node) for start in starts)), None
    where = scope.span if scope else use.span if use and code else None
    updated = spans(update.stack if update else None)
    return ResetState(states_of(held), names, spans(earlier.stack), updated, code, where, needs_import)


def emptying(reset: ResetState, store: Holder) -> ResetState:
    """For tensors inside the records of a list, where only the list can be reset."""
    if reset.code or store.expression is None:
        return reset
    scope = store.variable.scope
    return replace(reset, names=[store.name], code=f"{store.expression}.clear()", scope=scope.span if scope else None)


def _module_reset(holder: Holder) -> tuple[str, str]:
    model, owner = holder.modules[0], holder.modules[-1]
    classes = type(owner.thing).__mro__
    for package, (call, needs_import) in _LIBRARY_RESETS.items():
        if any(cls.__module__.startswith(package) for cls in classes):
            return call.format(model.expression), needs_import
    for link in holder.modules:
        own = [cls for cls in type(link.thing).__mro__ if cls not in nn.Module.__mro__]
        method = next(
            (name for name in _RESET_METHODS if any(_takes_nothing(vars(cls).get(name)) for cls in own)), None
        )
        if method and link is model:
            return f"{model.expression}.{method}()", ""
        if method:
            loop = f"""\
                for module in {model.expression}.modules():
                    if isinstance(module, {type(link.thing).__name__}):
                        module.{method}()"""
            return textwrap.dedent(loop), ""
    return "", ""


def _takes_nothing(method: object) -> bool:
    code = getattr(method, "__code__", None)
    return code is not None and code.co_argcount - len(getattr(method, "__defaults__", None) or ()) == 1


def first_assignment(name: str, use: SourceNode) -> SourceNode | None:
    """The last statement before the use, in its function, that gives the name a value not made from itself."""
    found = [
        use.at(node)
        for node in nodes_in(use.scope)
        if isinstance(node, ast.Assign)
        and node.lineno < use.statement.line
        and any(ast.unparse(target) == name for target in targets_of(node))
        and all(
            ast.unparse(each) != name for each in ast.walk(node.value) if isinstance(each, ast.Name | ast.Attribute)
        )
    ]
    return max(found, key=lambda piece: piece.line, default=None)


def misspelling(used: SourceNode, made: SourceNode | None) -> UseName | None:
    """An assignment shortly before the use, to a name that is nearly the used one and is never read."""
    if not isinstance(used.node, ast.Name | ast.Attribute):
        return None
    meant = ast.unparse(used.node)
    everywhere = used.file.tree if isinstance(used.node, ast.Attribute) else used.scope
    read = {
        ast.unparse(node)
        for node in ast.walk(everywhere or used.scope)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
    }
    after = made.line if made is not None and made.scope is used.scope and made.line < used.line else 0
    candidates = [
        (SequenceMatcher(None, wrote.removeprefix("self."), meant.removeprefix("self.")).ratio(), target.lineno, target)
        for node in nodes_in(used.scope)
        if isinstance(node, ast.Assign) and after < node.lineno < used.line
        for target in targets_of(node)
        if type(target) is type(used.node) and (wrote := ast.unparse(target)) not in read and not wrote.startswith("_")
    ]
    likeness, _, target = max(candidates, key=lambda each: each[:2], default=(0.0, 0, used.node))
    return UseName(used.at(target).span, ast.unparse(target), meant) if likeness >= _SIMILAR_ENOUGH else None


def needless_retains(*passes: Pass) -> DropRetain | None:
    return repairs.needless_retains(*(each.stack for each in passes if each.keeps_graph))


reconnections, initialisers = repairs.reconnections, repairs.initialisers
