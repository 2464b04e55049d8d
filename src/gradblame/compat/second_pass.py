"""An extra backward pass through a part of a live graph, which leaves the graph and every `.grad` as they were."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from gradblame.compat.nodes import Node, custom_function, has_saved_hooks


def is_safe_to_repeat(node: Node) -> bool:
    """False if its backward runs other code, such as a custom Function or a checkpoint. Hooks on it don't show here."""
    return custom_function(node) is None and "::" not in node.name() and not has_saved_hooks(node)


def gradient_at(node: Node, output: Tensor, weights: Tensor) -> Tensor | None:
    """The gradient of `(output * weights).sum()` at the node's first result. None if PyTorch can't compute it."""
    try:
        # Under autocast, backward could leave a cast with no graph in the cache, for the next forward pass to use.
        with torch._C._DisableAutocast():
            return torch.autograd.grad(output, [GradientEdge(node, 0)], weights, retain_graph=True)[0]
    except RuntimeError:
        return None
