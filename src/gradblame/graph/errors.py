"""The outputs and the targets of a loss that is written by hand, such as `(model(x) - y).square().mean()`.

The graph saves only their difference. The outputs come from the model's last layer, and the targets from those two.
"""

from __future__ import annotations

from torch import Tensor

from gradblame.compat.nodes import Node, leaf_of, readable_saved, saved_setting
from gradblame.compat.operations import Ops, canonical
from gradblame.compat.tensors import is_readable
from gradblame.graph.walk import inputs_of

_KEEP_ORDER = Ops("view unsafe_view reshape_alias squeeze unsqueeze")
_SAVE_RESULT = Ops("sigmoid tanh relu")
# Above this many multiplications, the last layer is not worth computing again.
_MOST_WORK = 1 << 28


def outputs_and_targets(node: Node) -> tuple[str, dict[str, Tensor]] | None:
    """The name of the built-in loss that it equals, and what that would have saved."""
    name = canonical(node.name())
    is_square = node.name() == "PowBackward0" and saved_setting(node, "exponent") == 2
    if not (is_square or name == "abs"):
        return None
    difference, errors = node.next_functions[0][0], dict(readable_saved(node)).get("self")
    if errors is None or difference.name() != "SubBackward0" or len(inputs_of(difference)) != 1:
        return None
    outputs = _result_of(inputs_of(difference)[0])
    if outputs is None or (outputs.numel(), outputs.dtype) != (errors.numel(), errors.dtype):
        return None
    outputs = outputs.reshape(errors.shape)
    targets = outputs + errors if difference.next_functions[0][0] is None else outputs - errors
    return "MseLoss" if is_square else "L1Loss", {"self": outputs, "target": targets}


def _result_of(node: Node) -> Tensor | None:
    while node.name() in _KEEP_ORDER:
        node = node.next_functions[0][0]
    saved = dict(readable_saved(node))
    if node.name() in _SAVE_RESULT:
        return saved.get("result")
    if node.name() != "AddmmBackward0" or "mat1" not in saved:
        return None
    bias_node, _, transposed = (child for child, _ in node.next_functions)
    if bias_node is None or transposed is None or transposed.name() != "TBackward0":
        return None
    bias, weight, inputs = leaf_of(bias_node), leaf_of(transposed.next_functions[0][0]), saved["mat1"]
    if bias is None or weight is None or not (is_readable(bias) and is_readable(weight)):
        return None
    return bias.addmm(inputs, weight.T) if len(inputs) * weight.numel() <= _MOST_WORK else None
