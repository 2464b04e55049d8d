"""Repairs for a value that `__init__` computes from weights: compute it at each use, and register the weight."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from copy import deepcopy
from textwrap import indent

from gradblame.compat.operations import CONVERSIONS, RESHAPES, Ops
from gradblame.repair.edits import Edit, Insert, Remove, Replace
from gradblame.repair.recipes import code
from gradblame.source.flow import parameters_of
from gradblame.source.syntax import SourceNode, callee_name, targets_of

# Applied to a new Parameter, they only shape its first value.
_SHAPINGS = Ops("reshape repeat contiguous", CONVERSIONS, RESHAPES)


def at_each_use(statement: SourceNode) -> Iterator[tuple[str, list[Edit]]]:
    """For `self.table = f(self.weight)`, also where a loop or several statements build it up."""
    home, constructor = code.class_of(statement), statement.scope
    targets = [each for each in targets_of(statement.node) if ast.unparse(each).startswith("self.")]
    if not (home and isinstance(constructor, ast.FunctionDef) and constructor.name == "__init__" and len(targets) == 1):
        return
    if not (isinstance(target := targets[0], ast.Attribute) and isinstance(target.value, ast.Name)):
        return
    name, attribute = ast.unparse(target), target.attr
    steps = [statement.at(each) for each in constructor.body if name in code.assigns(each)]
    inside = {node for each in steps for node in ast.walk(each.node)}
    others = [each for each in statement.file.parents if getattr(each, "attr", 0) == attribute and each not in inside]
    if not all(isinstance(getattr(each, "ctx", None), ast.Load) for each in others):
        return
    if any(code.assigns(each.node) - {name} - code.bound_in(constructor) for each in steps):
        return
    made = [statement.at(node) for node in inside if isinstance(node, ast.Call) and _makes_weight(node)]
    made = [each for each in made if not any(other != each and code.contains(other.node, each) for other in made)]
    if len(made) > 1 or (made and steps != [statement]):
        return
    if made and (edits := _inside_parameter(statement, made[0])):
        yield "once, as the Parameter's first value", edits
        return
    body, kept = _as_method(steps, constructor, name, made[0] if made else None)
    if any(map(code.draws, body)):
        return
    moved: list[Edit] = [Insert(steps[-1], "\n".join(kept))] if kept else []
    moved += [*map(Remove, steps), *code.importing_for(statement, "".join(kept))]
    if not kept and len(steps) == len(constructor.body):
        moved.append(Insert(steps[0], "pass"))
    registered = ", from a Parameter that is registered" if made else ""
    lines = "\n".join(map(ast.unparse, body))
    readers = code.mentions(statement.at(home), name)
    readers = [each for each in readers if each.node not in inside]
    local = {attribute, *code.bound_in(ast.Module(body, []))}
    if readers and len(readers) == len(others) and all(each.scope is readers[0].scope for each in readers):
        anchor, scope = code.enclosing(readers[0])[-1], readers[0].scope
        if scope is not constructor and not local & (code.reads(scope) | code.bound_in(scope)):
            renames = [Replace(each.span, attribute) for each in readers]
            yield f"before {code.line_of(anchor)}{registered}", [*moved, Insert(anchor, lines, after=False), *renames]
    is_one = len(body) == 1 and isinstance(body[0], ast.Assign)
    lines = f"return {lines.partition(' = ')[2]}" if is_one else f"{lines}\nreturn {attribute}"
    method = Insert(statement.at(constructor), f"\n@property\ndef {attribute}(self):\n{indent(lines, '    ')}")
    yield f"at each use, as a property{registered}", [*moved, method]


def _makes_weight(call: ast.Call) -> bool:
    flag = code.keyword_of(call, "requires_grad")
    has_flag = flag is not None and ast.unparse(flag.value) == "True"
    return has_flag or callee_name(call) in ("Parameter", "requires_grad_")


def _as_parameter(weight: SourceNode, value: str | None = None) -> str:
    assert isinstance(weight.node, ast.Call)
    if callee_name(weight.node) != "Parameter":
        return f"torch.nn.Parameter({value or weight.text})"
    return f"{weight.at(weight.node.func).text}({value})" if value else weight.text


def _inside_parameter(statement: SourceNode, weight: SourceNode) -> list[Edit]:
    """`Parameter(x * 0.1)` for `Parameter(x) * 0.1`, and the same for a move or a change of shape."""
    assert isinstance(weight.node, ast.Call)
    whole = getattr(statement.node, "value", None)
    outer = [node for node in weight.around() if isinstance(node, ast.expr) and node is not weight.node]
    for node in outer:
        is_scaling = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div)
        if not (is_scaling or (callee_name(node) or getattr(node, "attr", "")) in _SHAPINGS):
            return []
    if not whole or not outer or "self" in code.reads(whole) and any(isinstance(each, ast.BinOp) for each in outer):
        return []
    value = statement.at(whole)
    first = weight.at(weight.node.args[0]) if callee_name(weight.node) == "Parameter" and weight.node.args else weight
    start = first.text if isinstance(first.node, ast.Call | ast.Name) else f"({first.text})"
    edit = Replace(value.span, _as_parameter(weight, value.text.replace(weight.text, start)))
    return [edit, *code.importing(statement)] if first is weight else [edit]


def _as_method(
    steps: list[SourceNode], constructor: ast.FunctionDef, name: str, weight: SourceNode | None
) -> tuple[list[ast.stmt], list[str]]:
    """The statements rewritten for a method, and the `self.x = x` lines that keep the local variables they need."""
    home = ast.Module([each.node for each in steps], [])  # type: ignore[misc]
    taken = {getattr(node, "attr", None) or getattr(node, "name", None) for node in steps[0].file.parents}
    attribute = name.partition(".")[2]
    kept: dict[str, None] = {}

    def keep(wish: str, value: str) -> str:
        own = next(each for each in (wish, f"_{wish}", f"{wish}_value") if each not in taken or each == f"{wish}_value")
        kept[f"self.{own} = {value}"] = None
        return f"self.{own}"

    def in_method(variable: str) -> str:
        for node in constructor.body:
            stores = isinstance(node, ast.Assign) and ast.unparse(node.value) == variable
            if stores and (target := ast.unparse(targets_of(node)[0])).startswith("self.") and target != name:
                return target
        values = [
            node.value for node in constructor.body if isinstance(node, ast.Assign) and code.assigns(node) == {variable}
        ]
        sources = [each for each in values if any(part.startswith("self.") for part in code.reads(each))]
        if len(values) == 1 == len(sources) and variable not in code.reads(values[0]) and not code.draws(values[0]):
            return ast.unparse(Rename().visit(deepcopy(values[0])))
        return keep(variable, variable)

    local = (code.bound_in(constructor) - code.bound_in(home)) - {*parameters_of(constructor)[:1]}

    class Rename(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            text = ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute | ast.Call) else ""
            if weight and text == ast.unparse(weight.node):
                text = keep(f"raw_{attribute}", _as_parameter(weight))
            elif text == name or text in local:
                text = attribute if text == name else in_method(text)
            else:
                return self.generic_visit(node)
            return code.parsed(text) or node

    body = ast.parse(ast.unparse(Rename().visit(deepcopy(home)))).body
    return body, list(kept)
