"""Seeing the gradients that a node returns, also where a post-hook would break the program.

From torch 2.16 a custom backward may add into the engine's buffers, through `ctx.input_grad_buffers`. That raises on
a node that has, or has ever had, a post-hook.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch.autograd.function import FunctionCtx

from gradblame.compat.nodes import Node, custom_function
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import HAS_GRAD_BUFFERS
from gradblame.compat.wrapping import Args, wrap

Gradients = tuple[Tensor | None, ...]


def may_add_into_buffers(node: Node) -> bool:
    return HAS_GRAD_BUFFERS and custom_function(node) is not None


def after_node(node: Node, hook: Callable[[Gradients, Gradients], None]) -> Callable[[], object]:
    """As `node.register_hook`, for one pass and a hook that only looks. Returns the function that removes it."""
    if not may_add_into_buffers(node):
        return node.register_hook(hook).remove  # type: ignore[no-any-return]
    is_boxed = getattr(custom_function(node), "boxed_grads_call", False)
    patches, given = Patches(), list[Gradients]()

    def before(args: Args) -> None:
        patches.undo()
        # A copy, since a boxed backward empties its list.
        given.append(tuple(args[0]) if is_boxed else args)

    # The engine looks this method up on the node itself.
    name = "apply_boxed" if is_boxed else "apply"
    wrap(patches, node, name, before=before, after=lambda _, result: hook(_by_edge(node, result), given.pop()))
    return patches.undo


def _by_edge(node: Node, result: Any) -> Gradients:
    """A backward returns a value for each argument, but only the tensors among those have an edge."""
    values = zip(result if issubclass(type(result), tuple) else (result,), node.needs_input_grad, strict=False)
    needed = (value if issubclass(type(value), Tensor) else None for value, is_needed in values if is_needed)
    return tuple(None if child is None else next(needed, None) for child, _ in node.next_functions)


@contextmanager
def no_grad_buffers() -> Iterator[None]:
    """Every backward is told that there is no buffer yet, so that it returns its gradients and may have post-hooks."""
    with Patches() as patches:
        if HAS_GRAD_BUFFERS:
            patches.set(FunctionCtx, "input_grad_buffers", property(lambda ctx: (None,) * len(ctx.needs_input_grad)))
        yield
