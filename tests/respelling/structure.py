"""The same statements in other loops and functions."""

from __future__ import annotations

import ast

from respelling.module import FUNCTIONS, Module, bound, code, expression, has, in_scope

_LEAVES_THE_BODY = (ast.Break, ast.Continue, ast.Return, ast.Yield, ast.YieldFrom)


def _as_function(name: str, body: list[ast.stmt], parameters: str = "") -> list[ast.stmt]:
    """A function whose variables stay those of the module."""
    declared = f"global {', '.join(sorted(bound(*body)))}" if bound(*body) else "pass"
    return code(f"def {name}({parameters}):\n {declared}\n BODY", BODY=body)


def _movable(node: ast.stmt) -> bool:
    return not any(isinstance(inner, ast.AnnAssign | ast.Global) for inner in in_scope(node))


def loop_body_in_a_function(module: Module) -> None:
    outer = [node for node in module.tree.body if isinstance(node, ast.For)]

    def change(node):
        if node in outer and _movable(node) and not has(node, *_LEAVES_THE_BODY):
            name = module.fresh()
            function, node.body = _as_function(name, node.body), code(f"{name}()")
            return [*function, node]

    module.replace_statements(change)


def loop_in_a_function(module: Module) -> None:
    """Or in a generator, which is resumed for each step."""
    outer = [node for node in module.tree.body if isinstance(node, ast.For | ast.While)]

    def change(node):
        if node in outer and _movable(node):
            name, is_generator = module.fresh(), module.random.random() < 0.5
            node.body += code("yield") * is_generator
            return [*_as_function(name, [node]), *code(f"list({name}())" if is_generator else f"{name}()")]

    module.replace_statements(change)


def loops_respelt(module: Module) -> None:
    """`for` becomes `while` over an iterator, or counts its items. A list comprehension becomes `list(...)`."""

    def change(node):
        if isinstance(node, ast.For) and not node.orelse and module.often():
            items, item = module.fresh(), module.fresh()
            forms = [
                f"for {item}, TARGET in enumerate(ITEMS):\n BODY",
                f"{items} = iter(ITEMS)\nwhile ({item} := next({items}, ...)) is not ...:\n TARGET = {item}\n BODY",
            ]
            return code(module.random.choice(forms), TARGET=node.target, ITEMS=node.iter, BODY=node.body)

    def change_expression(node):
        if isinstance(node, ast.ListComp):
            return expression("list(ITEMS)", ITEMS=ast.GeneratorExp(node.elt, node.generators))

    module.replace_statements(change)
    module.replace_expressions(change_expression)


def functions_decorated(module: Module) -> None:
    name = module.fresh()
    for function in module.all(*FUNCTIONS):
        if not function.name.startswith("__") and module.often():
            function.decorator_list.append(expression(name))
    module.prepend(
        f"import functools\ndef {name}(function):\n @functools.wraps(function)\n def wrapper(*args, **kwargs):\n"
        "  return function(*args, **kwargs)\n return wrapper"
    )


def everything_in_main(module: Module) -> None:
    """The module's variables become locals, and are gone before the watch ends."""
    body = module.tree.body
    if has(module.tree, ast.Global) or "final" not in ast.unparse(module.tree) or not all(map(_movable, body)):
        return
    name, imports = module.fresh("main"), [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    rest = [node for node in body if node not in imports]
    body[:] = imports + code(f"def {name}():\n BODY\nif __name__ == '__main__':\n {name}()", BODY=rest)


REWRITES = [loop_body_in_a_function, loop_in_a_function, loops_respelt, functions_decorated, everything_in_main]
