"""Where carried state lives, how the program would reset it, and whether a typo kept it."""

from __future__ import annotations

import ast
from collections import deque
from difflib import SequenceMatcher

from torch import nn

from gradblame.compat.nodes import made_at, node_of, output_shape, sequence
from gradblame.names.holders import Holder
from gradblame.report.remedies import ResetState, State, UseName
from gradblame.rules.crashes.reuse import Reuse
from gradblame.source.flow import key_of, nodes_in, user_calls
from gradblame.source.syntax import SourceNode, assigned_to, targets_of

_SIMILAR_ENOUGH = 0.75
_MOST_STATES = 200
# For a package: how it resets a whole network, and the import for that.
_LIBRARY_RESETS = {
    "spikingjelly": ("functional.reset_net({})", "from spikingjelly.activation_based import functional"),
    "snntorch": ("utils.reset({})", "from snntorch import utils"),
}


def states_of(holders: list[Holder]) -> list[State]:
    return list(dict.fromkeys(_state(each, each.expression) for each in holders[:_MOST_STATES] if each.expression))


def _state(holder: Holder, expression: str) -> State:
    scope, modules, attribute = holder.variable.scope, holder.modules, holder.attribute
    container = (
        holder.parent if holder.parent and issubclass(type(holder.parent.thing), tuple | list | dict | deque) else None
    )
    return State(
        expression,
        scope.span if scope else None,
        type(container.thing).__name__ if container else None,
        container.expression if container else None,
        modules[0].expression if modules else None,
        type(modules[-1].thing).__name__ if modules else None,
        attribute.step[1] if modules and attribute else None,
    )


def reset_of(reuse: Reuse, held: list[Holder], names: list[str], store: Holder | None = None) -> ResetState:
    """With the code that resets the state, where the program or its library shows how."""
    code, needs_import, every, scope = "", "", list[str](), None
    if owner := next((each for each in held if each.modules and each.modules[0].expression), None):
        code, needs_import, every = _module_reset(owner)
    if not code and (owner := store):
        code = f"{owner.expression}.clear()" if owner.expression else ""
    if code and owner and owner.variable.scope:
        scope = owner.variable.scope.span
    elif reuse.use is not None:
        starts = (_first_assignment(name, reuse.use.piece) for name in names)
        code = code or "\n".join(dict.fromkeys(ast.unparse(start) for start in starts if start))
        scope = reuse.use.piece.span if code else None
    update = reuse.update.stack.spans if reuse.update else []
    names = [store.name] if store else names
    return ResetState(states_of(held), names, reuse.earlier.stack.spans, update, code, scope, needs_import, every)


def _module_reset(holder: Holder) -> tuple[str, str, list[str]]:
    model = holder.modules[0].expression or ""
    for cls in type(holder.modules[-1].thing).__mro__:
        if known := _LIBRARY_RESETS.get(cls.__module__.partition(".")[0]):
            return known[0].format(model), known[1], []
    for link in holder.modules:
        kind = type(link.thing)
        members = (each for cls in kind.__mro__ if cls not in nn.Module.__mro__ for each in vars(cls).items())
        if method := next((name for name, member in members if _resets(member, holder)), None):
            if link is holder.modules[0]:
                return f"{model}.{method}()", "", []
            loop = "for module in {}.modules():\n    if isinstance(module, {}):\n        module.{}()"
            every = [model, kind.__name__, method]
            return loop.format(*every), "", every
    return "", "", []


def _resets(method: object, state: Holder) -> bool:
    """Whether a method needs no argument, says that it resets, and touches the state or hands the job on."""
    code = getattr(method, "__code__", None)
    if code is None or code.co_argcount - len(getattr(method, "__defaults__", None) or ()) != 1:
        return False
    touches = not {code.co_name, *(link.step[1] for link in state.chain)}.isdisjoint(code.co_names)
    return touches and code.co_name.startswith(("reset", "clear")) and "parameters" not in code.co_name


def _first_assignment(name: str, use: SourceNode) -> ast.Assign | None:
    """The last statement before the use, in its function, that gives the name a value not made from itself."""
    found = (
        node
        for node in nodes_in(use.scope)
        if isinstance(node, ast.Assign)
        and node.lineno < use.statement.line
        and name in map(ast.unparse, targets_of(node))
        and name not in _read_in(node.value)
    )
    return max(found, key=lambda node: node.lineno, default=None)


def _read_in(tree: ast.AST) -> set[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute))
    return {ast.unparse(node) for node in names if isinstance(node.ctx, ast.Load)}


def misspelling(reuse: Reuse) -> UseName | None:
    """A new tensor that could take the old one's place and goes unused, under nearly the old one's name."""
    used, seam = reuse.use.target if reuse.use and reuse.use.sightings else None, reuse.seam
    if used is None or not isinstance(used.node, ast.Name | ast.Attribute):
        return None
    meant, shape = ast.unparse(used.node), output_shape(seam.source, seam.output)
    read = _read_in((used.file.tree if isinstance(used.node, ast.Attribute) else None) or used.scope)
    for holder in reuse.culprit.holders.where(lambda tensor: tensor.requires_grad):
        node = node_of(holder.thing)
        if node is None or node in reuse.graph or sequence(node) < reuse.earlier.sequence:
            continue
        its_shape = output_shape(node, holder.thing.output_nr)
        # Batches may differ in size.
        if shape is None or its_shape is None or its_shape[1:] != shape[1:]:
            continue
        for target in (each for call in user_calls(made_at(node)) for each in assigned_to(call)):
            if key_of(target.node) == holder.key and target.text not in read and type(target.node) is type(used.node):
                likeness = SequenceMatcher(None, holder.key, key_of(used.node) or "").ratio()
                if likeness >= _SIMILAR_ENOUGH and not holder.key.startswith("_"):
                    return UseName(target.span, target.text, meant)
    return None
