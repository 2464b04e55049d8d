"""Unusual but correct programs must run exactly as they do unwatched, and earn no error or warning."""

import copy
import io
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from recorder.rig import assert_unchanged, at_each_level, each_of, train
from torch import nn
from torch.autograd import Variable, forward_ad
from torch.jit._script import script  # torch 2.16 has no public name for these two
from torch.jit._trace import trace
from torch.utils import swap_tensors


def fit(model, batch, steps=3, kind=torch.optim.SGD):
    optimizer = kind(model.parameters(), lr=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).abs().mean().backward()
        optimizer.step()
    return list(model.parameters())


def sparse_gradients():
    return [
        fit(nn.Embedding(6, 3, sparse=True), torch.tensor([1, 4]), kind=kind)
        for kind in (torch.optim.SGD, torch.optim.SparseAdam)
    ]


def sparse_parameters():
    results = []
    for layout in (torch.sparse_coo, torch.sparse_csr):
        weight = nn.Parameter(torch.eye(3).to_sparse(layout=layout))
        for _ in range(2):
            weight.grad = None
            torch.sparse.mm(weight, torch.randn(3, 2)).square().sum().backward()
        results += [weight.grad.to_dense(), weight.detach().clone().mul_(2).to_dense(), weight.data.to_dense()]
    return [*results, torch.empty(2, 2, layout=torch.sparse_coo).to_dense()]


def meta_tensors():
    with torch.device("meta"):
        model = nn.Linear(3, 3)
        shapes = [each.shape for each in fit(model, torch.empty(2, 3))]
    model.to_empty(device="cpu").reset_parameters()
    return shapes, fit(model, torch.randn(2, 3))


def complex_tensors():
    batch = torch.empty(2, 3, dtype=torch.cfloat)
    batch.real[:] = 1
    batch.imag.normal_()
    half = torch.empty(2, dtype=torch.complex32).copy_(batch[0, :2])
    return fit(nn.Linear(3, 3, dtype=torch.cfloat), batch.conj(), kind=torch.optim.Adam), half.to(torch.cfloat)


def nested_tensors():
    results = []
    for layout in (torch.strided, torch.jagged):
        layer = nn.Linear(3, 3)
        rows = torch.nested.nested_tensor([torch.randn(2, 3), torch.randn(4, 3)], layout=layout, requires_grad=True)
        for _ in range(2):
            layer.zero_grad()
            rows.grad = None
            sum(each.sum() for each in layer(rows).relu().unbind()).backward()
        results += [layer.weight.grad, rows.detach().clone().mul_(2).unbind()]
    return results


def quantized_tensors():
    weight = torch.randn(4, requires_grad=True)
    coded = torch.quantize_per_tensor(weight.detach(), 0.1, 0, torch.qint8)
    other = torch.empty_like(coded).copy_(coded).relu_()
    (weight * other.dequantize()).sum().backward()
    return weight.grad, coded.int_repr()


def mkldnn_tensors():
    weight = torch.randn(2, 2, requires_grad=True)
    weight.to_mkldnn().relu().to_dense().sum().backward()
    return weight.grad, weight.detach().to_mkldnn().mul_(2).to_dense()


def rare_dtypes():
    results = []
    for dtype in (torch.float8_e4m3fn, torch.uint16, torch.uint64, torch.bool, torch.bfloat16):
        buffer = torch.empty(2, 3, dtype=dtype)
        buffer[0] = torch.ones(3).to(dtype)
        buffer[1].copy_(buffer[0])
        buffer.data.copy_(buffer.clone())
        buffer.data = buffer.clone()
        results.append(buffer.float() * torch.ones(3, requires_grad=True))
        results[-1].sum().backward()
    packed = torch.empty(4, dtype=torch.bits8)
    packed.view(torch.uint8).zero_()
    return results


def named_tensors():
    if not hasattr(torch.Tensor, "refine_names"):
        pytest.skip("this release has no named tensors")
    buffer = torch.empty(2, 3, names=("row", "column"))
    buffer[0] = 1
    buffer.data.fill_(2)
    weight = torch.randn(2, 3, requires_grad=True)
    (weight * buffer).sum().backward()
    return weight.grad


def inference_tensors():
    model = nn.Linear(3, 3)
    with torch.inference_mode():
        cache = torch.empty(2, 3)
        cache[0] = model(torch.randn(3))
        cache.data[1:].add_(0).zero_()
        part = model.weight[0] * 2
        array = cache.numpy()
    return fit(model, cache.clone() + part[:1]), array.tolist()


def dual_tensors():
    model = nn.Linear(3, 3)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.randn(3), torch.ones(3))
        buffer = torch.empty(2, 3)
        buffer[:] = model(dual).sin()
        tangent = forward_ad.unpack_dual(buffer).tangent
    tangent.sum().backward()
    return tangent, model.weight.grad


def batched_gradients():
    point = torch.randn(3, requires_grad=True)
    return torch.autograd.functional.jacobian(lambda x: x.exp().cumsum(0), point, vectorize=True)


class Logged(torch.Tensor):
    calls = []

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        cls.calls.append(getattr(getattr(func, "__self__", func), "__name__", None))
        return super().__torch_function__(func, types, args, kwargs)


def a_subclass_that_logs_its_calls():
    Logged.calls.clear()
    model = nn.Linear(3, 3)
    model.bias = nn.Parameter(torch.zeros(3).as_subclass(Logged))
    weights = fit(model, torch.randn(2, 3).as_subclass(Logged))
    return list(Logged.calls), weights


class Tagged:
    def __init__(self, *args):
        self.tag = len(args)


class TaggedParameter(nn.Parameter, Tagged):
    pass


def a_subclass_with_a_later_base():
    return TaggedParameter(torch.ones(2), False).tag


def an_emptied_storage():
    """As FSDP shards a parameter between its uses."""
    model = nn.Linear(256, 256)
    values, storage = model.weight.detach().clone(), model.weight.untyped_storage()
    for size in (0, 4):
        model.zero_grad()
        loss = model(torch.randn(2, 256, requires_grad=True)).sum()
        storage.resize_(size)
        model.weight.data = model.weight.data
        model.weight.detach(), model.weight.to("cpu"), model.weight.contiguous()
        storage.resize_(values.nbytes)
        model.weight.data.copy_(values)
        loss.backward()
        storage.resize_(size)
        torch.ones(1, requires_grad=True).sum().backward()
        storage.resize_(values.nbytes)
        model.weight.data.copy_(values)
    return model.weight.grad


def resized_and_empty_tensors():
    grown, out = torch.empty(2), torch.empty(0)
    grown.resize_(4, 3).normal_()
    torch.mul(grown, 2, out=out)
    shrunk = torch.empty(8)
    shrunk.resize_(2).zero_()
    return fit(nn.Linear(3, 1), torch.cat([out, torch.empty(0, 3)])), torch.empty(()).fill_(1) + shrunk


def copied_and_saved_models():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.TransformerEncoderLayer(3, 1, 4))
    fit(model, torch.randn(4, 3))
    file = io.BytesIO()
    torch.save(model, file)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    copies.append(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    assert b"gradblame" not in file.getvalue()
    return [fit(each, torch.randn(4, 3)) for each in copies]


def swapped_tensors():
    weight = torch.randn(3, requires_grad=True)
    first, second = weight.detach() * 2, weight.detach() * 3
    swap_tensors(first, second)
    model = nn.Linear(3, 3)
    fit(model, first)
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        model.double().load_state_dict(nn.Linear(3, 3).state_dict())
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    return first, fit(model, second.double())


def the_transformer_fast_path():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder, batch = nn.TransformerEncoder(layer, 2), torch.randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    fit(encoder, batch, steps=1)
    encoder.eval(), layer.eval()
    with torch.no_grad():
        return encoder(batch, src_key_padding_mask=padding), layer(batch), layer.self_attn(batch, batch, batch)


def the_fast_path_of_a_forward_called_directly():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder, batch = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    layer.eval()
    with torch.no_grad():
        attended = layer.self_attn.forward(batch, batch, batch)
        return encoder.forward(batch, src_key_padding_mask=padding), layer.forward(batch), attended


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        gate = torch.empty_like(x).fill_(0.5)
        return F.relu(self.layer(x)) * gate + x.detach()


def scripted():
    attention = script(nn.MultiheadAttention(4, 1))
    batch = torch.randn(2, 4)
    return fit(script(Gated()), batch, steps=4), attention(batch, batch, batch)[0]


def traced():
    model = trace(Gated(), torch.randn(2, 4))
    return [node.kind() for node in model.inlined_graph.nodes()], fit(model, torch.randn(2, 4))


def symbolically_traced():
    model = torch.fx.symbolic_trace(nn.Sequential(Gated(), nn.TransformerEncoderLayer(4, 1, 4)))
    return model.code, fit(model, torch.randn(2, 4))


def legacy_constructors():
    everything = {}
    exec("from torch import *", everything)
    made = torch.FloatTensor([1, 2]), torch.Tensor(2, 2).zero_(), torch.LongTensor(np.arange(2))
    kind = torch.DoubleTensor
    return (
        made,
        [isinstance(made[0], each) for each in (torch.FloatTensor, torch.LongTensor, Variable)],
        [made[0].type(torch.DoubleTensor), made[0].type(kind), kind([1]), made[0].new(2).zero_()],
        [everything["FloatTensor"], everything["from_numpy"], pickle.loads(pickle.dumps(torch.from_numpy))],
        ["FloatTensor" in dir(torch), hasattr(torch, "NoSuchTensor"), torch.FloatTensor.dtype],
        [Variable(made[0], requires_grad=True), nn.Parameter(data=made[0]), nn.Parameter(), torch.Tensor()],
    )


class Operand:
    def __radd__(self, other):
        return "added"

    def __rpow__(self, other):
        return "raised"

    def __rfloordiv__(self, other):
        return "divided"


def operators_that_defer():
    x = torch.ones(2)
    return x + Operand(), x ** Operand(), x // Operand(), x == "text", np.ones(2) * x.numpy() @ np.ones(2), 1 in x


def warnings_from_python_and_native_code():
    x = torch.ones(2, 1, requires_grad=True)
    F.mse_loss(x, torch.ones(2)), nn.MSELoss()(x, torch.ones(2)), F.softmax(x)
    (x * 2).grad, torch.tensor(x), torch.ones(1).std(), torch.range(0, 1)
    torch.add(x.detach(), 1, out=torch.ones(7))
    torch.Tensor.T.__get__(torch.ones(1, 1, 1))


def a_warning_aimed_at_a_distant_caller():
    return nn.Softmax()(torch.ones(2, 2))


def a_deprecated_attribute():
    return torch.has_mkldnn


def a_warning_while_filling_unset_memory():
    buffer = torch.empty(2, 2)
    buffer[torch.tensor([1, 0], dtype=torch.uint8)] = torch.ones(2)


def profiled():
    with torch.profiler.profile() as profile:
        train(2)
    return [event.name for event in profile.events() if event.name.startswith("aten::")]


def under_autocast():
    model, batch = nn.Linear(3, 3), torch.randn(2, 3)
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        return fit(model, batch)


def an_optimizer_inside_backward():
    model = nn.Linear(3, 3)
    optimizers = {each: torch.optim.SGD([each], lr=0.1) for each in model.parameters()}

    def update(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    handles = [each.register_post_accumulate_grad_hook(update) for each in model.parameters()]
    for _ in range(3):
        model(torch.randn(2, 3)).square().sum().backward()
    for handle in handles:
        handle.remove()
    return list(model.parameters())


@pytest.mark.parametrize("level", ["normal", "deep"])
@each_of(
    sparse_gradients,
    sparse_parameters,
    meta_tensors,
    complex_tensors,
    nested_tensors,
    quantized_tensors,
    mkldnn_tensors,
    rare_dtypes,
    named_tensors,
    inference_tensors,
    dual_tensors,
    batched_gradients,
    a_subclass_that_logs_its_calls,
    a_subclass_with_a_later_base,
    an_emptied_storage,
    resized_and_empty_tensors,
    copied_and_saved_models,
    swapped_tensors,
    the_transformer_fast_path,
    the_fast_path_of_a_forward_called_directly,
    scripted,
    traced,
    symbolically_traced,
    legacy_constructors,
    operators_that_defer,
    warnings_from_python_and_native_code,
    a_warning_aimed_at_a_distant_caller,
    a_deprecated_attribute,
    a_warning_while_filling_unset_memory,
    profiled,
    under_autocast,
    an_optimizer_inside_backward,
)
def test_a_correct_program_is_unchanged(program, level):
    assert [each.message for each in assert_unchanged(program, level) if each.severity != "note"] == []


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


def refuse(*_):
    raise Frozen(3)


def in_a_native_call():
    torch.ones(2) @ torch.ones(3)


def in_a_python_function():
    F.cross_entropy(torch.ones(2, 3), torch.ones(5, dtype=torch.long))


def in_a_question_about_shape():
    torch.ones(2).size(4)


def in_an_operator():
    torch.ones(2) ** "text"


def in_a_legacy_constructor():
    torch.FloatTensor("text")


def in_a_missing_attribute():
    return torch.no_such_thing


def in_a_fast_path():
    nn.MultiheadAttention(4, 1).eval()(torch.ones(2, 3), torch.ones(2, 3), torch.ones(2, 3))


def in_a_gradient_hook():
    x = torch.ones(1, requires_grad=True)
    x.register_hook(lambda gradient: 1 / 0)
    x.exp().backward()


def in_a_custom_function():
    class Broken(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x[5])

    Broken.apply(torch.ones(1, requires_grad=True))


def in_an_optimizer_closure():
    torch.optim.LBFGS([torch.ones(1, requires_grad=True)]).step(lambda: torch.ones(1).backward())


def with_a_cause():
    try:
        in_a_python_function()
    except ValueError as error:
        raise KeyError("batch") from error


@at_each_level
@each_of(
    in_a_native_call,
    in_a_python_function,
    in_a_question_about_shape,
    in_an_operator,
    in_a_legacy_constructor,
    in_a_missing_attribute,
    in_a_fast_path,
    in_a_gradient_hook,
    in_a_custom_function,
    in_an_optimizer_closure,
    with_a_cause,
)
def test_an_error_keeps_its_text_and_its_traceback(program, level):
    assert_unchanged(program, level, raises=True)


def test_an_exception_that_refuses_assignment_passes_through_outside_traced_steps():
    """Under any function mode, PyTorch's own dispatch assigns to it."""

    def program():
        x = torch.ones(1, requires_grad=True)
        x.register_hook(refuse)
        try:
            x.exp().backward()
        except Frozen as error:
            return error.code

    assert_unchanged(program, "light")
    assert_unchanged(program, "light", focus=100)


def nan_in_backward():
    torch.zeros(1, requires_grad=True).sqrt().mul(0).backward()


def written_after_saving():
    result = torch.ones(1, requires_grad=True).exp()
    result.add_(1)
    result.backward()


def anomaly_mode_on(fail):
    with torch.autograd.set_detect_anomaly(True):
        fail()


def anomaly_mode_off_again(fail):
    with torch.autograd.set_detect_anomaly(True):
        train(1)
    with torch.autograd.set_detect_anomaly(False):
        fail()


def anomaly_mode_for_the_pass_only(fail):
    loss = torch.zeros(1, requires_grad=True).sqrt().mul(0)
    with torch.autograd.set_detect_anomaly(True):
        loss.backward()


def anomaly_mode_for_the_forward_only(fail):
    with torch.autograd.set_detect_anomaly(True):
        loss = torch.ones(1, requires_grad=True).exp()
    loss.add_(1).backward()


@at_each_level
@each_of(nan_in_backward, written_after_saving, name="fail")
@each_of(anomaly_mode_on, anomaly_mode_off_again, anomaly_mode_for_the_pass_only, anomaly_mode_for_the_forward_only)
def test_the_users_anomaly_mode_gives_the_same_errors_and_warnings(program, fail, level):
    def run():
        states = [torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()]
        try:
            program(fail)
        except RuntimeError as error:
            states.append(str(error))
        return [*states, torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()]

    assert_unchanged(run, level)
