"""Other names for the same things."""

from __future__ import annotations

import ast
import builtins
import collections
from functools import cache

import numpy
import torch

from respelling.module import FUNCTIONS, SCOPES, Module, bound, expression, in_scope, words


def _own_variables(module: Module) -> list[str]:
    """Variables, parameters, functions and classes that nothing refers to in another way than by their bare name."""
    parameters = {node.arg for node in module.all(ast.arg)}
    own = parameters | {node.id for node in module.all(ast.Name) if isinstance(node.ctx, ast.Store)}
    own |= {node.name for node in module.all(*FUNCTIONS, ast.ClassDef)}
    fixed = bound(*module.all(ast.alias, ast.ExceptHandler)) | set(dir(builtins))
    fixed |= module.exported & (parameters | bound(*module.tree.body))
    fixed |= parameters & {node.arg for node in module.all(ast.keyword)}
    fixed |= parameters & {node.value for node in module.all(ast.Constant)}
    fixed |= {name for node in module.all(ast.ClassDef) for name in bound(*node.body)}
    return sorted(name for name in own - fixed if not name.startswith("__"))


def _rename(module: Module, new: dict[str, str]) -> None:
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [new.get(name, name) for name in node.names]
        for types, field in ((ast.Name, "id"), (ast.arg, "arg"), ((*FUNCTIONS, ast.ClassDef), "name")):
            if isinstance(node, types):
                setattr(node, field, new.get(getattr(node, field), getattr(node, field)))


def misleading_names(module: Module) -> None:
    _rename(module, {name: module.fresh() for name in _own_variables(module)})


def similar_names(module: Module) -> None:
    """Each name is one keystroke from several others."""
    stem = module.random.choice(["hidden", "v", "loss_"])
    _rename(module, {name: module.fresh(stem) for name in _own_variables(module)})


def swapped_names(module: Module) -> None:
    own = _own_variables(module)
    _rename(module, dict(zip(own, module.random.sample(own, len(own)), strict=True)))


@cache
def _attributes_of_libraries() -> set[str]:
    layer = torch.nn.MultiheadAttention(2, 1)
    owners = [
        torch,
        torch.Tensor,
        torch.nn,
        torch.nn.functional,
        torch.nn.init,
        torch.autograd,
        torch.autograd.Function,
    ]
    owners += [layer, torch.nn.Conv1d(1, 1, 1), torch.nn.BatchNorm1d(1), torch.optim.SGD(layer.parameters(), 0.1)]
    owners += [torch.distributions.Normal(0, 1), torch.distributions.Categorical, torch.amp.GradScaler]
    owners += [torch.nn.TransformerEncoderLayer(2, 1, 2), numpy, numpy.ndarray, dict, str, set, collections.deque]
    return {name for owner in owners for name in dir(owner)} | {"layers", "dataset", "right_inverse", "get_lr"}


def misleading_attributes(module: Module) -> None:
    """Of the program's own classes. A name that occurs in a string may be a key of a state_dict, and stays."""
    own = {node.attr for node in module.all(ast.Attribute) if isinstance(node.ctx, ast.Store)}
    own &= {node.attr for node in module.all(ast.Attribute) if getattr(node.value, "id", None) == "self"}
    fixed = module.exported | _attributes_of_libraries() | {node.arg for node in module.all(ast.keyword)}
    fixed |= {name for node in module.all(ast.ClassDef) for name in bound(*node.body)}
    strings = " ".join(node.value for node in module.all(ast.Constant) if isinstance(node.value, str))
    new = {}
    for name in sorted(name for name in own - fixed if name not in strings and not name.startswith("_")):
        while (candidate := module.fresh()) in fixed:
            pass
        new[name] = candidate
    for node in module.all(ast.Attribute):
        node.attr = new.get(node.attr, node.attr)


def variables_in_a_holder(module: Module) -> None:
    """`loss` becomes `state.loss` or `state["loss"]`."""
    outer = {id(node) for node in in_scope(*module.tree.body)}
    stored = [node for node in module.all(ast.Name) if not isinstance(node.ctx, ast.Load)]
    fixed = {node.id for node in stored if id(node) not in outer} | {node.arg for node in module.all(ast.arg)}
    fixed |= {node.target.id for node in module.all(ast.NamedExpr)} | bound(*module.all(*SCOPES))
    fixed |= {word for node in module.all(ast.JoinedStr, ast.AnnAssign) for word in words(node)}
    moved = {node.id for node in stored} & set(_own_variables(module)) - fixed
    holder, is_dict = module.fresh(), module.random.random() < 0.5

    def change(node):
        if isinstance(node, ast.Name) and node.id in moved:
            held = expression(f"{holder}[{node.id!r}]" if is_dict else f"{holder}.{node.id}")
            held.ctx = node.ctx
            return held

    module.replace_expressions(change)
    module.prepend(f"{holder} = {{}}" if is_dict else f"{holder} = __import__('types').SimpleNamespace()")


def _dotted_names(module: Module) -> dict[str, str]:
    """What each name that is imported from torch or math stands for."""
    found = {}
    for node in module.all(ast.Import, ast.ImportFrom):
        for alias in node.names:
            if isinstance(node, ast.ImportFrom):
                found[alias.asname or alias.name] = f"{node.module}.{alias.name}"
            else:
                root = alias.name.partition(".")[0]
                found[alias.asname or root] = alias.name if alias.asname else root
    rebound = {node.arg for node in module.all(ast.arg)}
    rebound |= {node.id for node in module.all(ast.Name) if isinstance(node.ctx, ast.Store)}
    return {
        name: path for name, path in found.items() if path.split(".")[0] in ("torch", "math") and name not in rebound
    }


def qualified_imports(module: Module) -> None:
    """`F.relu` becomes `torch2.nn.functional.relu`."""
    paths = _dotted_names(module)

    def change(node):
        if isinstance(node, ast.Name) and node.id in paths:
            root, dot, rest = paths[node.id].partition(".")
            return expression(module.imported(root) + dot + rest)

    module.replace_expressions(change)


def direct_imports(module: Module) -> None:
    """`F.relu(x)` becomes `relu2(x)` or `scaler(x)`, after `from torch.nn.functional import relu as ...`."""
    paths, local = _dotted_names(module), {}
    packages = """math torch torch.nn torch.nn.functional torch.nn.init torch.nn.utils torch.optim torch.autograd
        torch.distributions torch.amp torch.optim.lr_scheduler""".split()

    def change(node):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            root, dot, rest = ast.unparse(node.func.value).partition(".")
            package, name = paths.get(root, "?") + dot + rest, node.func.attr
            if package in packages:
                if (package, name) not in local:
                    local[package, name] = module.fresh(module.random.choice([name, None]))
                    module.prepend(f"from {package} import {name} as {local[package, name]}")
                node.func = expression(local[package, name])

    module.replace_expressions(change)


REWRITES = [
    direct_imports,
    qualified_imports,
    misleading_attributes,
    variables_in_a_holder,
    misleading_names,
    similar_names,
    swapped_names,
]
