"""Correct models pass, however awkward; what can't be decided doesn't; and nothing is left changed."""

import copy
import itertools
import os
import random
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradblame

MEMCNN = Path(__file__).parents[2] / ".envs" / "memcnn-1.5.2"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Around(nn.Module):
    """Two layers, and a function of the model and its input."""

    def __init__(self, function):
        super().__init__()
        self.one, self.two, self.function = nn.Linear(4, 4), nn.Linear(4, 4), function

    def forward(self, x):
        return self.function(self, x)


def assert_passes(model, *args, **options):
    result = gradblame.check_gradients(model, args, **options)
    assert result.ok and not result.findings, result
    return result


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad.float() * ctx.saved_tensors[0].float()


square = Square.apply


class RoundedSine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        import numpy

        ctx.save_for_backward(x)
        return torch.from_numpy(numpy.sin(x.detach().numpy().astype("float32")))

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].cos()


@dataclass(slots=True)
class Output:
    values: torch.Tensor
    labels: torch.Tensor


OUTSIDE = torch.linspace(0, 1, 16).view(4, 4)


def forces(net, x):
    x = x.requires_grad_()
    return torch.autograd.grad(net.two(net.one(x).tanh()).sum(), x, create_graph=True)[0]


def filled_buffer(net, x):
    buffer = torch.zeros(2, *x.shape, dtype=torch.float32)
    buffer[0], buffer[1] = net.one(x), net.two(x)
    return buffer


SOUND = {
    "shifted softmax": lambda n, x: (lambda h: (h - h.max().detach()).softmax(1))(n.one(x)),
    "casts down": lambda n, x: n.two(n.one(x).half().float()).softmax(1, dtype=torch.float32).bfloat16(),
    "float32 global": lambda n, x: n.one(x) @ OUTSIDE,
    "float32 buffer": filled_buffer,
    "right backward": lambda n, x: n.two(Square.apply(n.one(x))),
    "float32 kernel": lambda n, x: n.two(RoundedSine.apply(n.one(x))),
    "reentrant checkpoint": lambda n, x: checkpoint(lambda h: F.dropout(n.two(h)), n.one(x), use_reentrant=True),
    "checkpoint": lambda n, x: checkpoint(lambda h: F.dropout(n.two(h)), n.one(x), use_reentrant=False),
    "nested output": lambda n, x: {"a": [Output(n.one(x), x.argmax(1))], "b": (None, "text", n.two(x))},
    "distribution": lambda n, x: torch.distributions.Normal(n.one(x), n.two(x).exp()),
    "masked output": lambda n, x: (n.one(x).masked_fill(x > 0, -torch.inf), n.two(x).masked_fill(x > 0, -1e30)),
    "python noise": lambda n, x: n.one(x) * random.random() + torch.randn_like(x) * n.two(x),
    "routing": lambda n, x: n.two(x).gather(1, n.one(x).topk(2).indices),
    "on a kink": lambda n, x: n.two((n.one(x) - n.one(x)[:1]).abs()),
    "complex": lambda n, x: torch.fft.rfft(n.one(x).float()),
    "derivative inside": forces,
    "vmap": lambda n, x: torch.vmap(n.one)(x),
    "passthrough": lambda n, x: 1e3 * x + 1e-3 * n.one(x),
}


@pytest.mark.parametrize("name", SOUND)
def test_an_awkward_but_correct_model_passes(name):
    assert_passes(Around(SOUND[name]), torch.randn(6, 4))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_dropout_batch_norm_and_relu_in_any_precision(dtype):
    layers = [nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout(), nn.MaxPool2d(2)]
    assert_passes(nn.Sequential(*layers, nn.Conv2d(8, 2, 1)).to(dtype), torch.randn(4, 2, 10, 10, dtype=dtype))


@pytest.mark.parametrize("options", [{}, {"padding_idx": 0}, {"sparse": True}, {"max_norm": 1.0}])
def test_integer_inputs_and_tied_weights(options):
    model = nn.Sequential(nn.Embedding(7, 4, **options), nn.Tanh(), nn.Linear(4, 7))
    if not options.keys() & {"sparse", "max_norm"}:
        model[2].weight = model[0].weight
    assert_passes(model, torch.tensor([[0, 1, 2, 2], [3, 0, 0, 6]]))


@pytest.mark.parametrize(
    "wrap", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm, nn.utils.parametrizations.weight_norm]
)
def test_reparametrized_weights(wrap):
    assert_passes(nn.Sequential(wrap(nn.Linear(4, 5)), nn.Tanh()), torch.randn(3, 4))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_model_passes():
    model = torch.jit._script.script(nn.Sequential(nn.Linear(4, 4), nn.Tanh()))
    assert "no gradient" not in str(assert_passes(model, torch.randn(3, 4)))


@torch.library.custom_op("gradblame_tests::single_sine", mutates_args=())
def single_sine(x: torch.Tensor) -> torch.Tensor:
    if x.dtype != torch.float32:
        raise RuntimeError("single_sine is not implemented for 'Double'")
    return x.sin()


single_sine.register_autograd(
    lambda ctx, grad: grad * ctx.saved_tensors[0].cos(),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def test_an_operation_without_a_float64_kernel():
    assert_passes(Around(lambda n, x: n.two(single_sine(n.one(x).float()))), torch.randn(3, 4))


def test_weights_that_all_sit_on_kinks():
    model = nn.Sequential(nn.Linear(4, 16, bias=False), nn.ReLU())
    nn.init.ones_(model[0].weight)
    assert_passes(model, torch.tensor([[1.0, -1.0, 2.0, -2.0]]))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.norm = nn.LSTM(4, 4), nn.BatchNorm1d(4)
        self.state, self.calls, self.seen = None, 0, []
        self.norm.register_forward_hook(lambda module, inputs, output: self.seen.append(output))

    def forward(self, x):
        self.calls += 1
        out, self.state = self.cell(x, self.state)
        return F.dropout(self.norm(out)) * self.calls + self.seen[-1]


def test_a_stateful_model_passes_and_nothing_is_left_changed():
    numpy = pytest.importorskip("numpy")
    model, x = Stateful(), torch.randn(5, 4, requires_grad=True)
    critic = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1))
    outside = [torch.ones(4, requires_grad=True)]
    model(x).sum().backward()

    def loss(out):
        noise = numpy.random.rand() + random.random()
        return critic(out * outside[0]).square().mean() * noise + model.cell.weight_ih_l0.square().sum()

    def everything():
        tensors = [*model.state_dict().values(), *critic.state_dict().values(), *model.state, x, torch.get_rng_state()]
        grads = [each.grad for each in (*model.parameters(), *critic.parameters(), x, *outside)]
        values = [each if each is None else (each.dtype, each.tolist()) for each in tensors + grads]
        return values, model.calls, len(model.seen), random.getstate(), numpy.random.get_state()[1:3].__repr__()

    before = everything()
    result = assert_passes(model, x, loss=loss)
    assert everything() == before
    assert torch.get_default_dtype() == torch.float32
    assert "args[0]" in str(result)


def test_a_search_leaves_pytorch_as_it_was():
    def patchable():
        owners = nn.Parameter, type(torch.autograd.Variable), *torch.autograd.Function.__mro__
        return [dict(vars(owner)) for owner in owners], dict(nn.modules.module._global_forward_pre_hooks), square

    model = Around(lambda n, x: n.two(square(n.one(x)).detach()))
    copy.deepcopy(model)
    before = patchable()
    assert not gradblame.check_gradients(model, torch.randn(3, 4)).ok
    assert patchable() == before


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_does_not_matter(mode):
    model = Around(lambda n, x: n.two(n.one(x)))
    with mode():
        result = assert_passes(model, torch.randn(3, 4))
    assert "no gradient" not in str(result)


def test_keyword_arguments_and_a_float32_target():
    model, target = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.randn(2, 5, 8)
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    assert_passes(model, torch.randn(2, 5, 8), kwargs={"src_mask": mask}, loss=lambda out: F.mse_loss(out, target))


def test_the_table_tells_frozen_from_unused():
    model = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), Around(lambda n, x: n.one(x)))
    assert str(assert_passes(model, torch.randn(3, 4))).splitlines() == [
        "ok: autograd agrees with finite differences in all 2 modules",
        "  module       values  result",
        "  model.0          20  frozen",
        "  model.1.one      20  agrees",
        "  model.1.two      20  no gradient, and no effect on the loss",
    ]


def undecided_models():
    counter = itertools.count(1)
    yield Around(lambda n, x: n.one(x) * next(counter)), "another loss each time"
    yield Around(lambda n, x: (n.one(x) - 100).sqrt()), "NaN"
    yield Around(lambda n, x: (n.one(x) * 1e15).sin()), "jumps, kinks or noise"
    chaotic = nn.RNN(4, 64)
    nn.init.normal_(chaotic.weight_hh_l0, std=0.5, generator=torch.Generator().manual_seed(0))
    yield Around(lambda n, x: chaotic(n.one(x).repeat(70, 1) / 10)[1]), "jumps, kinks or noise"
    held = ModuleType("held")
    escaping = Around(lambda n, x: held.layer(x))
    held.layer = escaping.one
    yield escaping, "can't be copied"


@pytest.mark.parametrize(("model", "reason"), list(undecided_models()))
def test_what_cannot_be_decided_is_not_ok_and_blames_nothing(model, reason):
    result = gradblame.check_gradients(model, torch.randn(3, 4))
    assert (result.ok, result.findings) == (False, []), result
    assert "UNDECIDED" in str(result) and reason in str(result)
    assert model.one.weight.grad is None


def test_buffers_are_put_back_where_the_copy_calls_the_original():
    held = ModuleType("held")
    model = Around(lambda n, x: held.norm(n.one(x)))
    model.norm = held.norm = nn.BatchNorm1d(4)
    assert not gradblame.check_gradients(model, torch.randn(3, 4)).ok
    assert model.norm.num_batches_tracked == 0


def test_a_huge_constant_in_the_loss_passes_no_cut():
    model = Around(lambda n, x: n.two(n.one(x)) + n.one(x).detach())
    assert not gradblame.check_gradients(model, torch.randn(3, 4), loss=lambda out: out.sum() + 1e14).ok


def test_wrong_calls_are_explained():
    model, x = nn.Linear(4, 2), torch.randn(3, 4)
    locked = copy.deepcopy(model)
    locked.lock = threading.Lock()
    for error, text, call in [
        (TypeError, "must be a torch.nn.Module", (x, x)),
        (TypeError, "several inputs as one tuple", (model, x, x)),
        (TypeError, "loss must be a function", (model, x, None, x.sum())),
        (ValueError, "one element", (model, x, None, lambda out: out)),
        (ValueError, "nothing to check", (nn.ReLU(), x)),
        (ValueError, "no floating-point tensor", (Around(lambda n, x: n.one(x).argmax()), x)),
        (ValueError, "run the model once", (nn.LazyLinear(2), x)),
        (TypeError, "deepcopy failed", (locked, x)),
        (RuntimeError, "forward pass of the float64 copy", (model, x.t())),
    ]:
        with pytest.raises(error, match=text):
            gradblame.check_gradients(*call)
    assert torch.get_default_dtype() == torch.float32


def test_a_small_gpt2_passes():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=32, vocab_size=50, n_positions=16)
    tokens = torch.randint(0, 50, (2, 12))
    assert_passes(transformers.GPT2LMHeadModel(config), tokens, kwargs={"labels": tokens})


REVERSIBLE = """
import memcnn, torch, gradblame
from torch import nn

def branch():
    return nn.Sequential(nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2), nn.PReLU(2))

class Encoder(nn.Module):
    def __init__(self, keep_input):
        super().__init__()
        self.shrink, self.act = nn.Conv2d(1, 4, 2), nn.PReLU(4)
        self.block = memcnn.InvertibleModuleWrapper(memcnn.AdditiveCoupling(branch(), branch()), keep_input=keep_input)

    def forward(self, x):
        coarse = self.shrink(x)
        return self.act(self.block(coarse.clone()) + coarse)

assert memcnn.__version__ == "1.5.2"
for keep_input in (True, False):
    result = gradblame.check_gradients(Encoder(keep_input), torch.rand(2, 1, 5, 5))
    assert result.ok and not result.findings and "no gradient" not in str(result), result
"""


@pytest.mark.skipif(not MEMCNN.is_dir(), reason="memcnn 1.5.2 is not in .envs")
def test_memcnns_reversible_block_passes():
    # In a process of its own, as other tests import another release.
    environment = {**os.environ, "PYTHONPATH": str(MEMCNN)}
    done = subprocess.run([sys.executable, "-c", REVERSIBLE], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
