"""Follows a value through the source: by assignments, out of functions by `return`, and into them by arguments."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise, takewhile

from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import (
    Function,
    SourceNode,
    assigned_to,
    callee_name,
    is_reference,
    last_name,
    source_at,
    targets_of,
    without_subscripts,
)

# `h` for a variable, `.h` for an attribute. Attributes match by name, whichever object has them.
Key = str

_COMPREHENSIONS = ("<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>")
STORING_METHODS = frozenset({"append", "appendleft", "extend", "insert", "add", "put", "push", "update", "setdefault"})
_PASSING_FUNCTIONS = frozenset(
    {"zip", "enumerate", "reversed", "sorted", "list", "tuple", "dict", "iter", "next", "sample", "choice", "pop"}
    | {"popleft", "get", "items", "values", "to", "cpu", "cuda"}
)
_METADATA = frozenset({"shape", "dtype", "device", "ndim"})


def user_calls(stack: CallStack | None) -> list[SourceNode]:
    """The expression that each of the user's functions on the stack was running, outermost first."""
    return _sources(stack.calls if stack else ())


def all_calls(stack: CallStack | None) -> list[SourceNode]:
    """As `user_calls`, but with the functions of libraries too."""
    return _sources(stack.frames if stack else ())


def _sources(calls: tuple[Site, ...]) -> list[SourceNode]:
    outer_parts = {index - 1 for index, site in enumerate(calls) if site.code.co_name in _COMPREHENSIONS}
    pieces = (source_at(site) for index, site in enumerate(calls) if index not in outer_parts)
    return [piece for piece in pieces if piece is not None]


def key_of(node: ast.AST) -> Key | None:
    is_attribute = isinstance(node, ast.expr) and isinstance(without_subscripts(node), ast.Attribute)
    return f".{last_name(node)}" if is_attribute else last_name(node)


def stored_keys(node: ast.AST) -> set[Key | None]:
    """What the node stores a value in: `.table` for `self.table[n] = x` and `self.register_buffer("table", x)`."""
    match node:
        case ast.Call(args=[ast.Constant(str(name)), _, *_]) if callee_name(node) == "register_buffer":
            return {f".{name}"}
    return {key_of(target) for target in targets_of(node)}


def nodes_in(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a function or module, without those of the functions inside it."""
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def parameters_of(scope: ast.AST) -> list[str]:
    if not isinstance(scope, Function):
        return []
    return [each.arg for each in (*scope.args.posonlyargs, *scope.args.args, *scope.args.kwonlyargs)]


def references_in(tree: ast.AST) -> set[str]:
    """The variables and attributes that are read."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute))
    return {ast.unparse(node) for node in names if isinstance(node.ctx, ast.Load)}


def is_read_after(piece: SourceNode | None, name: str | None) -> bool:
    """Whether a later statement of the piece's function uses the values of this tensor, and not only its size."""
    if piece is None or isinstance(piece.scope, ast.Module):
        return False
    end = piece.statement.span.end_line
    later = (node for node in nodes_in(piece.scope) if isinstance(node, ast.Name | ast.Attribute) and node.lineno > end)
    uses = (piece.file.parents[node] for node in later if isinstance(node.ctx, ast.Load) and ast.unparse(node) == name)
    return any(callee_name(use) != "len" and getattr(use, "attr", None) not in ("shape", "size") for use in uses)


def arguments_of(call: ast.AST, callee: ast.AST) -> dict[str, ast.expr]:
    """What a call passes for each parameter: `{"h": hidden}` for `step(hidden)` and `def step(self, h)`."""
    if not isinstance(call, ast.Call):
        return {}
    parameters = parameters_of(callee)
    positional = parameters[1:] if parameters[:1] in (["self"], ["cls"], ["ctx"]) else parameters
    plain = takewhile(lambda each: not isinstance(each, ast.Starred), call.args)
    keywords = {each.arg: each.value for each in call.keywords if each.arg and each.arg in parameters}
    return dict(zip(positional, plain, strict=False)) | keywords


def _is_parameter_at(name: str, place: SourceNode) -> bool:
    """Whether the name is a parameter of the place's function, and has not been assigned before the place."""
    earlier = (node for node in nodes_in(place.scope) if getattr(node, "lineno", 0) < place.statement.line)
    rebound = (target for node in earlier if not isinstance(node, ast.AugAssign) for target in targets_of(node))
    return name in parameters_of(place.scope) and name not in map(ast.unparse, rebound)


def always_follows(first: CallStack | None, second: CallStack | None) -> bool:
    """Whether the second call runs whenever the first does: no `if` or `continue` can skip it."""
    before, after = all_calls(first), all_calls(second)
    for one, other in zip(before, after, strict=False):
        jumps = (node for node in nodes_in(one.scope) if isinstance(node, ast.Continue))
        if one.scope is other.scope and any(one.line < jump.lineno < other.line for jump in jumps):
            return False
    conditions = {node for call in after for node in call.around() if isinstance(node, ast.If)}
    return conditions <= {node for call in before for node in call.around()}


def as_callers_pass(calls: list[SourceNode], name: str, known: Collection[str] = ()) -> SourceNode | None:
    """The callers' name for a parameter of the last call's function: `hidden` for `h`, after `step(hidden)`.

    `model(x)` may reach a `forward` through other layers, so there the argument counts only if it is a `known` name.
    """
    found = None
    for caller, callee in reversed(list(pairwise(calls))):
        argument = arguments_of(caller.node, callee.scope).get(name)
        if argument is None or not is_reference(argument) or not _is_parameter_at(name, callee):
            break
        name = caller.at(argument).text
        if callee_name(caller.node) != getattr(callee.scope, "name", "") and name not in known:
            break
        found = caller.at(argument)
    return found


class Flow:
    """The names that one value has in each function: `h` and `states`, after `h = cell(x); states.append(h)`.

    It ignores the order of the statements.
    """

    def __init__(self) -> None:
        # The keys under which dicts hold the value: "loss" for `outputs["loss"]`.
        self.entries: set[str] = set()
        self._seeds: set[ast.AST] = set()
        self._attributes: set[Key] = set()
        self._variables: dict[ast.AST, set[Key]] = {}

    def add(self, scope: ast.AST, key: Key | None) -> bool:
        keys = self._attributes if key and key.startswith(".") else self._variables.setdefault(scope, set())
        if key is None or key in keys or key in ("self", "_", ".data"):
            return False
        keys.add(key)
        return True

    def names(self, node: ast.AST, scope: ast.AST) -> bool:
        """Whether the node itself is a name for the value."""
        if isinstance(node, ast.Attribute):
            return f".{node.attr}" in self._attributes
        return isinstance(node, ast.Name) and node.id in self._variables.get(scope, ())

    def carries(self, node: ast.AST, scope: ast.AST) -> bool:
        """Whether the expression gives the value or a container of it, as `h`, `[h]` and `h.cpu()` do."""
        if node in self._seeds or self.names(node, scope):
            return True
        if isinstance(node, ast.Attribute) and node.attr in _METADATA:
            return False
        if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare):
            return False
        name = callee_name(node)
        if isinstance(node, ast.Call) and not (name in _PASSING_FUNCTIONS or (name or "")[:1].isupper()):
            return False
        return any(self.carries(child, scope) for child in ast.iter_child_nodes(node))

    def start(self, made: list[SourceNode]) -> None:
        """Start from the innermost of the calls that made the value, and follow it out through each `return`."""
        position = None
        for piece in reversed(made):
            scope, statement = piece.scope, piece.statement.node
            targets = assigned_to(piece)
            if position is not None and getattr(statement, "value", None) is piece.node:
                unpacked = statement.targets[0] if isinstance(statement, ast.Assign) else None
                if isinstance(unpacked, ast.Tuple) and position < len(unpacked.elts):
                    targets = [piece.at(each) for each in _leaves(unpacked.elts[position])]
            if len(targets) == len(targets_of(statement)):
                self._seeds.add(piece.node)
            is_whole_value = piece.node is statement or piece.node is getattr(statement, "value", None)
            is_stored = isinstance(getattr(piece.node, "ctx", None), ast.Store)
            if is_whole_value or len(targets) < len(targets_of(statement)) or is_stored:
                for target in targets:
                    self.add(scope, key_of(target.node))
            self._spread(scope)
            returned = [each for each in _returned(scope) if self.carries(each, scope)]
            if not returned:
                return
            parts = returned[0].elts if isinstance(returned[0], ast.Tuple) else []
            carrying = [index for index, part in enumerate(parts) if self.carries(part, scope)]
            position = carrying[0] if len(carrying) == 1 else None

    def enter(self, used: list[SourceNode]) -> None:
        """Follow the value in through the arguments of each call."""
        self._spread(used[0].scope)
        for caller, callee in pairwise(used):
            for parameter, argument in arguments_of(caller.node, callee.scope).items():
                if self.carries(argument, caller.scope):
                    self.add(callee.scope, parameter)
            self._spread(callee.scope)

    def _spread(self, scope: ast.AST) -> None:
        moves = _assignments(scope)
        has_grown = True
        while has_grown:
            # A list, since every name must be added before `any` returns.
            has_grown = any([self.add(scope, key) for key, value in moves if self.carries(value, scope)])

    def mentions(self, piece: SourceNode) -> list[SourceNode]:
        """Where the piece uses the value with its graph: `h` in `f(h)`, but not in `h.shape` or `h.detach()`."""
        found: list[SourceNode] = []
        scope, parents = piece.scope, piece.file.parents
        own = {*parameters_of(scope), *(key_of(target) for node in nodes_in(scope) for target in targets_of(node))}
        outer = [node for node in piece.around() if isinstance(node, Function | ast.Module)]
        for node in ast.walk(piece.node):
            # A name that the function does not bind is that of a function around it, or a global.
            scopes = [scope] if key_of(node) in own else outer
            if isinstance(node, ast.expr) and any(self.names(node, each) for each in scopes):
                parent = parents.get(node)
                if isinstance(parent, ast.Call) and parent.func is node:
                    continue
                if isinstance(parent, ast.Attribute) and parent.attr in _METADATA | {"detach", "data", "item", "size"}:
                    continue
                if isinstance(parent, ast.Attribute) and self.names(parent, scope):
                    continue
                key = getattr(parent.slice, "value", None) if isinstance(parent, ast.Subscript) else None
                if not (self.entries and isinstance(key, str)):
                    found.append(piece.at(node))
                elif key in self.entries and isinstance(parent, ast.expr):
                    found.append(piece.at(parent))
        return sorted(found, key=lambda each: (each.node.lineno, each.node.col_offset))


def uses_result_of(call: CallStack, later: CallStack) -> bool:
    """Whether a line of the later stack, or an `if` around it, reads a name that the call's result goes to."""
    flow = Flow()
    flow.start(all_calls(call))
    for piece in all_calls(later):
        tests = [node.test for node in piece.around() if isinstance(node, ast.If | ast.Assert)]
        read = (node for part in (piece.node, *tests) for node in ast.walk(part))
        if any(flow.carries(node, piece.scope) for node in read):
            return True
    return False


def _leaves(target: ast.expr) -> list[ast.expr]:
    return targets_of(ast.Assign(targets=[target], value=target))


def _returned(scope: ast.AST) -> list[ast.expr]:
    if isinstance(scope, ast.Lambda):
        return [scope.body]
    return [node.value for node in nodes_in(scope) if isinstance(node, ast.Return | ast.Yield) and node.value]


@lru_cache(maxsize=256)
def _assignments(scope: ast.AST) -> list[tuple[Key | None, ast.AST]]:
    """Each name in a function with each expression that goes into it, by `=`, by `for` or by `.append(...)`."""
    moves: list[tuple[Key | None, ast.AST]] = []
    for node in nodes_in(scope):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in STORING_METHODS:
            moves += [(key_of(node.func.value), argument) for argument in node.args]
        value = node.iter if isinstance(node, ast.For | ast.comprehension) else getattr(node, "value", None)
        if value is not None and targets_of(node):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target  # type: ignore[attr-defined]
            moves += _paired(target, value)
    return moves


def _paired(target: ast.expr, value: ast.expr) -> Iterable[tuple[Key | None, ast.AST]]:
    parts = value.elts if isinstance(value, ast.Tuple) else []
    if isinstance(value, ast.Call) and callee_name(value) == "zip":
        parts = value.args
    if isinstance(target, ast.Tuple) and len(target.elts) == len(parts):
        return [move for each, part in zip(target.elts, parts, strict=True) for move in _paired(each, part)]
    return [(key_of(each), value) for each in _leaves(target)]


def assigned_names(stack: CallStack | None, in_library: bool = False) -> list[str]:
    """The first names that the value gets as it is returned from the calls that made it: `h`, for `h = cell(x)`."""
    for piece in reversed(all_calls(stack) if in_library else user_calls(stack)):
        targets = [each.at(without_subscripts(each.node)) for each in assigned_to(piece)]  # type: ignore[arg-type]
        if targets:
            return [each.text for each in targets if is_reference(each.node) and each.text != "_"]
        if not isinstance(piece.statement.node, ast.Return):
            break
    return []
