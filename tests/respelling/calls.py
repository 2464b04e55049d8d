"""Other ways to make the same call or operation."""

from __future__ import annotations

import ast

from respelling.module import FUNCTIONS, Module, bound, code, expression, has, method_of, words

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.Mod: "mod",
}
_ALSO_METHODS = set("tanh sigmoid relu exp log sqrt abs sin cos clamp softmax sum mean matmul sign round".split())
_TRAINING_CALLS = {"backward", "step", "zero_grad", "detach", "item", "append"}


def functions_for_methods(module: Module) -> None:
    """`loss.backward()` becomes `torch.autograd.backward(loss)`, and `torch.exp(x)` becomes `x.exp()`."""
    own = {node.name for node in module.all(*FUNCTIONS)} | module.exported - {"backward", "detach"}

    def change(node):
        method = method_of(node)
        if method in own or not module.often():
            return None
        if method == "backward" and not node.args and "gradient" not in words(node):
            name = module.random.choice(["autograd.backward", "Tensor.backward"])
            return ast.Call(expression(f"{module.imported('torch')}.{name}"), [node.func.value], node.keywords)
        if method in ("detach", "clone") and not node.keywords and ast.unparse(node.func.value) != "torch":
            return expression(f"{module.imported('torch')}.{method}(X)", X=node.func.value)
        if method in _ALSO_METHODS and ast.unparse(node.func.value) == "torch" and "out" not in words(node):
            return ast.Call(expression(f"X.{method}", X=node.args[0]), node.args[1:], node.keywords)

    module.replace_expressions(change)


def defaults_spelt_out(module: Module) -> None:
    """Also `torch.no_grad()` as `torch.set_grad_enabled(False)`, and the last item by the length."""
    own = {node.name for node in module.all(*FUNCTIONS)}
    defaults = {"zero_grad": "set_to_none=True", "backward": "retain_graph=False", "requires_grad_": "True"}

    def change(node):
        method = method_of(node)
        if method in defaults.keys() - own and not node.args and not node.keywords:
            return expression(f"CALLEE({defaults[method]})", CALLEE=node.func)
        if isinstance(node, ast.Subscript) and ast.unparse(node.slice) == "-1" and not has(node.value, ast.Call):
            node.slice = expression(f"len({ast.unparse(node.value)}) - 1")

    module.replace_expressions(change)
    for item in module.all(ast.withitem):
        if ast.unparse(item.context_expr) == "torch.no_grad()":
            item.context_expr = expression("torch.set_grad_enabled(False)")


def shared_helpers(module: Module) -> None:
    """Every `x.backward()` goes through one function, and so do `step`, `zero_grad` and the like."""
    helpers = {}

    def change(node):
        if (method := method_of(node)) in _TRAINING_CALLS and not node.args and not node.keywords:
            if method not in helpers:
                helpers[method] = module.fresh()
                module.prepend(f"def {helpers[method]}(thing):\n    return thing.{method}()")
            return expression(f"{helpers[method]}(X)", X=node.func.value)

    module.replace_expressions(change)


def indirect_calls(module: Module) -> None:
    """`x.step()` becomes `getattr(x, "step")()` or `partial(x.step)()`."""

    def change(node):
        if (method := method_of(node)) and module.often():
            template = module.random.choice([f"getattr(X, {method!r})", f"{module.imported('functools')}.partial(F)"])
            node.func = expression(template, X=node.func.value, F=node.func)

    module.replace_expressions(change)


def unpacked_arguments(module: Module) -> None:
    """`f(x, inplace=True)` becomes `f(*[x], **{"inplace": True})`."""

    def change(node):
        if isinstance(node, ast.Call) and module.often():
            if node.args:
                node.args = [ast.Starred(ast.List(node.args, ast.Load()), ast.Load())]
            if node.keywords:
                keys = [keyword.arg and ast.Constant(keyword.arg) for keyword in node.keywords]
                node.keywords = [ast.keyword(None, ast.Dict(keys, [keyword.value for keyword in node.keywords]))]

    module.replace_expressions(change)


def named_constants(module: Module) -> None:
    constants = {}

    def change(node):
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float) and module.often():
            if (text := repr(node.value)) not in constants:
                constants[text] = module.fresh("SETTING")
                module.prepend(f"{constants[text]} = {ast.unparse(node)}")
            return expression(constants[text])

    module.replace_expressions(change)


def counters_reassigned(module: Module) -> None:
    """`n += 1` becomes `n = n + 1`, for a name that only ever holds a literal number and its increments."""
    literal = [node for node in module.all(ast.Assign, ast.AugAssign) if isinstance(node.value, ast.Constant)]
    stores = {id(name) for node in literal for name in ast.walk(node)}
    others = {node.id for node in module.all(ast.Name) if isinstance(node.ctx, ast.Store) and id(node) not in stores}
    counters = bound(*literal) - others - {node.arg for node in module.all(ast.arg)}

    def change(node):
        if isinstance(node, ast.AugAssign) and getattr(node.target, "id", None) in counters:
            return [ast.Assign([node.target], ast.BinOp(expression(node.target.id), node.op, node.value))]

    module.replace_statements(change)


def operator_functions(module: Module) -> None:
    """`a + b` becomes `operator.add(a, b)`, and `a += b` becomes `a = operator.iadd(a, b)`."""
    operator = module.imported("operator")

    def change(node):
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS and module.often():
            return expression(f"{operator}.{_OPERATORS[type(node.op)]}(A, B)", A=node.left, B=node.right)

    def change_statement(node):
        if isinstance(node, ast.AugAssign) and type(node.op) in _OPERATORS and not has(node.target, ast.Call):
            call = f"{operator}.i{_OPERATORS[type(node.op)]}({ast.unparse(node.target)}, B)"
            return code(f"TARGET = {call}", TARGET=node.target, B=node.value)

    module.replace_expressions(change)
    module.replace_statements(change_statement)


def stores_as_calls(module: Module) -> None:
    """`a.b = c` becomes `setattr(a, "b", c)`, and `a[i] = c` becomes `a.__setitem__(i, c)`."""

    def change(node):
        if isinstance(node, ast.Assign) and len(node.targets) == 1 and not has(node.targets[0], ast.Call, ast.Slice):
            (target,) = node.targets
            if isinstance(target, ast.Attribute):
                return code(f"setattr(A, {target.attr!r}, C)", A=target.value, C=node.value)
            if isinstance(target, ast.Subscript):
                return code("A.__setitem__(I, C)", A=target.value, I=target.slice, C=node.value)

    module.replace_statements(change)


REWRITES = [
    defaults_spelt_out,
    functions_for_methods,
    shared_helpers,
    indirect_calls,
    unpacked_arguments,
    counters_reassigned,
    named_constants,
    operator_functions,
    stores_as_calls,
]
