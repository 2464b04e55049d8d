"""More statements, or fewer, for the same work."""

from __future__ import annotations

import ast
from collections import Counter

from respelling.module import SCOPES, Module, blocks, code, expression, has, in_scope, method_of, words

_SIMPLE = (ast.Assign, ast.AugAssign, ast.Expr, ast.Return)
_COMPUTED = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript)
_CONDITIONAL = (ast.BoolOp, ast.IfExp, ast.JoinedStr, *SCOPES)


def _variable(node: ast.stmt) -> str | None:
    """`x`, for `x = ...`."""
    return getattr(node.targets[0], "id", None) if isinstance(node, ast.Assign) and len(node.targets) == 1 else None


def temporaries_inlined(module: Module) -> None:
    """A variable that is read once, by the next statement and before that computes anything else."""
    uses = Counter(node.id for node in module.all(ast.Name))

    def first_to_run(node):
        for child in ast.iter_child_nodes(node) if not isinstance(node, _CONDITIONAL) else ():
            yield from first_to_run(child)
        yield node

    for owner, block in list(blocks(module.tree)):
        for first, second in zip(list(block), block[1:], strict=False):
            name = _variable(first)
            if uses[name] != 2 or name in module.exported or isinstance(owner, ast.ClassDef):
                continue
            for node in first_to_run(second.value) if isinstance(second, _SIMPLE) and second.value else ():
                if isinstance(node, ast.Name) and node.id == name:
                    node.__class__, node.__dict__ = type(first.value), vars(first.value)
                    second.origins = getattr(second, "origins", set()) | getattr(first, "origins", set())
                    block.remove(first)
                if isinstance(node, (*_COMPUTED, *_CONDITIONAL)) or first not in block:
                    break


def results_kept(module: Module) -> None:
    def change(node):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and module.often():
            return code(f"{module.fresh(module.random.choice(['_', None]))} = CALL", CALL=node.value)

    module.replace_statements(change)


def methods_named(module: Module) -> None:
    """`opt.step()` becomes `f = opt.step` and `f()`."""

    def change(node):
        if isinstance(node, _SIMPLE) and method_of(node.value) and module.often():
            name, method = module.fresh(), node.value.func
            node.value.func = expression(name)
            return [*code(f"{name} = METHOD", METHOD=method), node]

    module.replace_statements(change)


def temporaries_named(module: Module) -> None:
    """Each intermediate value of a statement gets a variable, in the order in which Python computes them."""

    def name_parts(parent, made):
        def named(node):
            if not isinstance(node, _CONDITIONAL):
                name_parts(node, made)
            if (
                not isinstance(node, (*_COMPUTED, *_CONDITIONAL))
                or getattr(node, "func", None)
                and "super" in words(node)
            ):
                return node
            made.extend(code(f"{(name := module.fresh())} = VALUE", VALUE=node))
            return expression(name)

        for field, value in ast.iter_fields(parent):
            if isinstance(value, list):
                value[:] = [named(item) if isinstance(item, ast.AST) else item for item in value]
            elif isinstance(value, ast.AST):
                setattr(parent, field, named(value))

    def change(node):
        if isinstance(node, _SIMPLE) and node.value and not isinstance(node.value, _CONDITIONAL) and module.often():
            name_parts(node.value, made := [])
            return [*made, node]

    module.replace_statements(change)


def assignments_respelt(module: Module) -> None:
    """Through a second name, a tuple, a walrus or an annotation."""
    shared = {name for node in module.all(ast.Global, ast.Nonlocal) for name in node.names}

    def change(node):
        if (name := _variable(node)) and module.often():
            other = module.fresh()
            forms = [f"{other} = V\n{name} = {other}", f"{other} = {name} = V", f"{name}, {other} = V, None"]
            forms += [f"({name} := V)", f"[{name}] = [V]"] + [f"{name}: object = V"] * (name not in shared)
            return code(module.random.choice(forms), V=node.value)

    module.replace_statements(change)


def conditions_named(module: Module) -> None:
    def change(node):
        if isinstance(node, ast.If) and not has(node.test, ast.NamedExpr):
            name, test = module.fresh(), node.test
            form, use = module.random.choice(
                [
                    (f"{name} = TEST", name),
                    (f"{name} = bool(TEST)", name),
                    (f"def {name}():\n return TEST", f"{name}()"),
                ]
            )
            node.test = expression(use)
            return [*code(form, TEST=test), node]

    module.replace_statements(change)


def conditions_padded(module: Module) -> None:
    """Guards that always hold, and that look as if they depended on the data."""
    math = module.imported("math")

    def change(node):
        guard = expression(module.random.choice([f"{math}.isfinite(1.0)", f"not {math}.isnan(0.0)", "0.05 > 0.0"]))
        if isinstance(node, ast.If):
            node.test = expression("TEST and GUARD", TEST=node.test, GUARD=guard)
        elif isinstance(node, ast.Expr) and method_of(node.value) and module.often():
            return code("if GUARD:\n BODY", GUARD=guard, BODY=[node])

    module.replace_statements(change)


def conditions_inverted(module: Module) -> None:
    """The branches change places, and an `if` that ends a loop becomes `if not ...: continue`."""
    for loop in module.all(ast.For, ast.While):
        if isinstance(last := loop.body[-1], ast.If) and not last.orelse:
            loop.body += last.body
            last.test, last.body = expression("not TEST", TEST=last.test), code("continue")
    for node in module.all(ast.If):
        if not isinstance(node.body[0], ast.Continue):
            node.test = expression("not TEST", TEST=node.test)
            node.body, node.orelse = node.orelse or code("pass"), node.body


def decoys(module: Module) -> None:
    """Code that never runs and would fix or cause a fault, and unread names one keystroke from real ones."""
    switch = module.fresh("DEBUG")

    def change(node):
        if (name := _variable(node)) and module.random.random() < 0.5:
            dead = [f"{name} = {name}.detach()", f"{name}.zero_grad()", f"{name}.backward(retain_graph=True)"]
            dead += [f"{name}.clear()", f"{name}.step()", f"{name}.normal_()", f"{name}.requires_grad_(False)"]
            forms = [f"if {switch}:\n {module.random.choice(dead)}", f"{module.fresh(name)} = 0"]
            return [node, *code(module.random.choice(forms))]

    module.replace_statements(change)
    module.prepend(f"{switch} = False")


def blocks_wrapped(module: Module) -> None:
    """In `try` or in an idle `with`. A real `with` goes through an ExitStack."""
    contextlib = module.imported("contextlib")

    def change(node):
        if isinstance(node, ast.With) and len(node.items) == 1 and not node.items[0].optional_vars:
            stack = module.fresh()
            form = f"with {contextlib}.ExitStack() as {stack}:\n {stack}.enter_context(CONTEXT)\n BODY"
            return code(form, CONTEXT=node.items[0].context_expr, BODY=node.body)
        if isinstance(node, ast.For) or any(method_of(inner) == "backward" for inner in in_scope(node)):
            forms = ["try:\n BODY\nfinally:\n pass", "try:\n BODY\nexcept RuntimeError:\n raise"]
            return code(module.random.choice([*forms, f"with {contextlib}.nullcontext():\n BODY"]), BODY=[node])

    module.replace_statements(change)


REWRITES = [
    temporaries_inlined,
    conditions_padded,
    decoys,
    blocks_wrapped,
    results_kept,
    methods_named,
    temporaries_named,
    assignments_respelt,
    conditions_named,
    conditions_inverted,
]
