"""Where carried state is stored, and the code that resets it."""

from __future__ import annotations

import ast
from collections import deque
from operator import attrgetter
from types import FunctionType

from torch import nn

from gradblame.kinds.crashes.rules.reuse import Reuse
from gradblame.names.holders import Holder
from gradblame.report.remedies import ResetState, State
from gradblame.source.flow import nodes_in, references_in
from gradblame.source.libraries import library_in
from gradblame.source.syntax import SourceNode, callee_name, paired_values, targets_of

_MOST_STATES = 200
_BLANKS = frozenset(form.format(fill) for fill in ("zeros", "ones", "full") for form in ("{}", "{}_like", "new_{}"))


def states_of(holders: list[Holder]) -> list[State]:
    return list(dict.fromkeys(_state(each, each.expression) for each in holders[:_MOST_STATES] if each.expression))


def _state(holder: Holder, expression: str) -> State:
    scope, modules, attribute = holder.variable.scope, holder.modules, holder.attribute
    container = holder.parent
    if container and not issubclass(type(container.thing), tuple | list | dict | deque):
        container = None
    return State(
        expression,
        scope.span if scope else None,
        type(container.thing).__name__ if container else None,
        container.expression if container else None,
        modules[0].expression if modules else None,
        type(modules[-1].thing).__name__ if modules else None,
        attribute.step[1] if modules and attribute else None,
    )


def reset_of(
    reuse: Reuse, held: list[Holder], names: list[str], store: Holder | None = None, inside: bool = False
) -> ResetState:
    """The remedy, with its code if the program or a library shows one. With `inside`, it is a patch to a library."""
    code, needs_import, every, scope = "", "", list[str](), None
    if owner := next((each for each in held if each.modules and each.modules[0].expression), None):
        code, needs_import, every = _module_reset(owner)
    if not code and (owner := store):
        code = f"{owner.expression}.clear()" if owner.expression else ""
    if code and owner and owner.variable.scope:
        scope = owner.variable.scope.span
    elif reuse.use is not None:
        starts = (_first_assignment(name, names, reuse.use.piece) for name in names)
        code = code or "\n".join(dict.fromkeys(filter(None, starts)))
        scope = reuse.use.piece.span if code else None
    spans = attrgetter("all_spans" if inside else "spans")
    update = spans(reuse.update.stack) if reuse.update and reuse.updates_each_time else []
    names = [store.name] if store else names
    return ResetState(states_of(held), names, spans(reuse.earlier.stack), update, code, scope, needs_import, every)


def _module_reset(holder: Holder) -> tuple[str, str, list[str]]:
    model = holder.modules[0].expression or ""
    for cls in type(holder.modules[-1].thing).__mro__:
        if (library := library_in(cls.__module__)) and library.reset:
            return library.reset[0].format(model), library.reset[1], []
    for link in holder.modules:
        kind = type(link.thing)
        members = (each for cls in kind.__mro__ if cls not in nn.Module.__mro__ for each in vars(cls).items())
        if method := next((name for name, member in members if _resets(member, holder, link)), None):
            if link is holder.modules[0]:
                return f"{model}.{method}()", "", []
            loop = "for module in {}.modules():\n    if isinstance(module, {}):\n        module.{}()"
            every = [model, kind.__name__, method]
            return loop.format(*every), "", every
    return "", "", []


def _resets(method: object, state: Holder, module: Holder) -> bool:
    """Whether it is like `def reset(self): self.v = 0`, or calls a submodule's method of the same name."""
    if type(method) is not FunctionType or method.__code__.co_argcount - len(method.__defaults__ or ()) != 1:
        return False
    code = method.__code__
    below = [link.step[1] for link in state.chain[len(module.chain) :]]
    if module is not state.modules[-1]:
        below.append(code.co_name)
    touches = any(name in code.co_names for name in below)
    return touches and code.co_name.startswith(("reset", "clear")) and "parameters" not in code.co_name


def may_be_overwritten_input(name: str, use: SourceNode) -> bool:
    """Whether `x = f(x)` is all that varies in its loop, and `x` began as data and not as a blank state."""
    statement = use.statement.node
    if not (isinstance(statement, ast.Assign) and use.loops and list(map(ast.unparse, statement.targets)) == [name]):
        return False
    stored = (node for node in ast.walk(use.loops[-1]) if isinstance(getattr(node, "ctx", None), ast.Store))
    varying = set(map(ast.unparse, stored)) - {name}
    first = _first_assignment(name, [name], use)
    if first is None or not varying.isdisjoint(references_in(statement.value)):
        return False
    is_random = any((callee_name(node) or "").startswith("rand") for node in ast.walk(statement.value))
    return not is_random and _BLANKS.isdisjoint(callee_name(node) for node in ast.walk(ast.parse(first)))


def _first_assignment(name: str, state: list[str], use: SourceNode) -> str | None:
    """The last statement before the use, in its function, that gives the name a value not made from itself."""
    found = (
        node
        for node in nodes_in(use.scope)
        if isinstance(node, ast.Assign)
        and node.lineno < use.statement.line
        and name in map(ast.unparse, targets_of(node))
        and name not in references_in(node.value)
    )
    last = max(found, key=lambda node: node.lineno, default=None)
    if last is None:
        return None
    # What else the statement assigns must be left alone.
    if parts := {ast.unparse(target): ast.unparse(value) for target, value in paired_values(last).items()}:
        return f"{name} = {parts[name]}" if name in parts else None
    return ast.unparse(last) if set(map(ast.unparse, targets_of(last))) <= set(state) else None


def detach_of(names: list[str], use: SourceNode) -> SourceNode | None:
    """The user's own attempt to detach the state: in the function that uses it, or in a helper that gets it."""
    helpers = {node.name: node for node in use.file.parents if isinstance(node, ast.FunctionDef)}
    for call in sorted((n for n in nodes_in(use.scope) if isinstance(n, ast.Call)), key=lambda node: node.lineno):
        if call is use.node or references_in(call).isdisjoint(names):
            continue
        helper = helpers.get(call.func.id) if isinstance(call.func, ast.Name) else None
        statement = use.at(call).statement.node
        # A detached copy under another name, as for a log, is not an attempt to detach the state.
        if not (isinstance(statement, ast.Expr) or set(names) & set(map(ast.unparse, targets_of(statement)))):
            continue
        if helper or isinstance(statement, ast.Assign) or use.file.parents[call] is statement:
            for node in ast.walk(helper or call):
                if isinstance(node, ast.Call) and callee_name(node) == "detach":
                    return use.at(node).statement
    return None
