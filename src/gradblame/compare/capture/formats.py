"""Which number formats a step computes in. This goes by dtypes and PyTorch's settings, never by the values."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from gradblame.compat.imports import AfterImport
from gradblame.compat.operations import PRODUCTS, Ops
from gradblame.compat.patches import Patches
from gradblame.graph.walk import Graph

# PyTorch has a setting for each of these kinds, which lets it multiply float32 numbers with fewer bits.
_KINDS = {
    "conv": Ops("convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"),
    "rnn": Ops("lstm gru rnn_tanh rnn_relu cudnn_rnn mkldnn_rnn_layer"),
    "matmul": Ops(
        "baddbmm addbmm tensordot bilinear lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell native_multi_head_attention "
        "multi_head_attention_forward transformer_encoder_layer_fwd",
        PRODUCTS,
    ),
}
_backends: Any = torch.backends
# From torch 2.9. Once a program has used these settings, reading the older ones raises.
_HAS_SETTINGS_BY_KIND = hasattr(_backends, "fp32_precision")


def format_name(dtype: torch.dtype) -> str:
    return str(dtype.to_real() if dtype.is_complex else dtype).removeprefix("torch.")


def format_of(operation: str, dtype: torch.dtype, device: torch.device) -> str:
    """What an operation with such a result computes in, as PyTorch is set now."""
    name = format_name(dtype)
    kind = next((kind for kind, operations in _KINDS.items() if operation in operations), None)
    if name != "float32" or kind is None:
        return name
    if device.type == "cuda":
        return "tensorfloat32" if _allows_tf32(kind) and _has_tf32(device) else name
    return _format_on_cpu(kind) if device.type == "cpu" else name


def _allows_tf32(kind: str) -> bool:
    """By default cuDNN's convolutions and recurrent layers may use it, and products of matrices may not."""
    uses_cudnn = kind != "matmul" and _backends.cudnn.enabled
    if _HAS_SETTINGS_BY_KIND:
        return bool((getattr(_backends.cudnn, kind) if uses_cudnn else _backends.cuda.matmul).fp32_precision == "tf32")
    return bool((_backends.cudnn if uses_cudnn else _backends.cuda.matmul).allow_tf32)


def _has_tf32(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device)[0] >= 8 and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


def _format_on_cpu(kind: str) -> str:
    """Many programs call `set_float32_matmul_precision("medium")`, which does nothing on a CPU without AMX."""
    if _HAS_SETTINGS_BY_KIND:
        setting = getattr(_backends.mkldnn, kind).fp32_precision
    else:
        setting = "bf16" if kind == "matmul" and torch.get_float32_matmul_precision() == "medium" else "ieee"
    if setting == "bf16" and torch.cpu._is_amx_tile_supported():
        return "bfloat16"
    return "tensorfloat32" if setting == "tf32" and torch.cpu._is_amx_fp16_supported() else "float32"


def formats_in_graph(graph: Graph) -> set[str]:
    """The formats other than float32 in a pass. Its graph also shows work that was not traced, as in another thread."""
    nodes: list[Any] = graph.nodes
    results = {(node.name(), each.dtype) for node in nodes for each in node._input_metadata}
    devices = {leaf.device for leaf in graph.leaves.values()}
    # A node gives float32 for a result that has no gradient, even in a float64 model.
    return {format_of(name, dtype, device) for name, dtype in results for device in devices} - {"float32"}


def watch_compiled_formats(
    patches: Patches, note: Callable[[Iterable[str]], None], guarded: Callable[..., object]
) -> None:
    """Tell `note` the formats inside each graph that `torch.compile` makes for training."""

    def read(module: torch.fx.GraphModule) -> None:
        graphs = [each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule)]
        calls = [node for graph in graphs for node in graph.nodes if node.op.startswith("call")]
        results = [(getattr(node.target, "__name__", node.target), node.meta.get("example_value")) for node in calls]
        tensors = [(name, each) for name, result in results for each in tree_leaves(result) if isinstance(each, Tensor)]
        if any(each.requires_grad for _, each in tensors):
            note(format_of(name, each.dtype, each.device) for name, each in tensors)

    def attach(module: ModuleType) -> None:
        original = module.OutputGraph.call_user_compiler

        def call_user_compiler(self: object, gm: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
            guarded(read, gm)
            return original(self, gm, *args, **kwargs)

        patches.set(module.OutputGraph, "call_user_compiler", call_user_compiler)

    patches.on_undo(AfterImport("torch._dynamo.output_graph", lambda module: guarded(attach, module)).cancel)


class SentFormats:
    """For `watch_replication`: DDP's compression hooks send the gradients in 16 bits, and then cast them back."""

    def __init__(self, note: Callable[[Iterable[str]], None]) -> None:
        self._note = note

    def exchanging(self, operation: str, group: Any, tensors: object) -> None:
        # A single number is a loss or a metric.
        if operation == "all_reduce":
            self._note(format_name(each.dtype) for each in tree_leaves(tensors) if each.numel() > 1)

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        pass

    wrapping = forward_starting = no_sync_called = reducer_armed = _ignore
