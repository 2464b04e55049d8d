"""Each planted fault is blamed on the line marked `# blame`."""

import inspect
import math
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from casebook import case_named
from torch import nn
from torch.autograd import Variable
from torch.utils.checkpoint import checkpoint

import gradblame


class Net(nn.Module):
    """`middle` gets the network and its hidden values."""

    def __init__(self, middle):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.side, self.last = nn.Linear(4, 6), nn.Linear(6, 6), nn.Linear(6, 2)
        self.middle = middle

    def forward(self, x):
        return self.last(self.middle(self, torch.tanh(self.first(x))))


def check(middle):
    net = Net(middle)
    return gradblame.check_gradients(net, (torch.randn(5, 4),))


def marked_lines(*things):
    found = set()
    for thing in things:
        lines, start = inspect.getsourcelines(thing)
        found |= {start + offset for offset, line in enumerate(lines) if line.rstrip().endswith("# blame")}
    return found


def blamed(result, severity="error"):
    return {finding.blame and finding.blame.line for finding in result.findings if finding.severity == severity}


def detached_skip(net, h):
    return net.side(h) + h.detach()  # blame


def detached_altogether(net, h):
    return net.side(h.detach())  # blame


def detached_in_place(net, h):
    other = h * 2
    other.detach_()  # blame
    return net.side(h) + other


def detached_then_written(net, h):
    other = (h * 2).detach()  # blame
    other += 1
    return net.side(h) * other


def data(net, h):
    return net.side(h) * h.data  # blame


def item(net, h):
    scale = h.norm().item()  # blame
    return net.side(h) / scale


def through_math(net, h):
    return net.side(h) * math.exp(h.mean())  # blame


def through_numpy(net, h):
    array = h.detach().numpy()  # blame
    return net.side(h) + torch.from_numpy(array**2).float()


def through_float32(net, h):
    array = h.detach().numpy().astype("float32")  # blame
    return net.side(h) + torch.tensor(array, dtype=h.dtype)


def through_list(net, h):
    rows = h.tolist()  # blame
    return net.side(h) + torch.tensor(rows)


def gathered_in_a_tensor(net, h):
    means = torch.tensor([column.mean() for column in h.t()], requires_grad=True)  # blame
    return net.side(h) + means


def legacy_constructor(net, h):
    means = torch.FloatTensor([column.mean() for column in h.t()])  # blame
    return net.side(h) + means


def wrapped_as_parameter(net, h):
    return net.side(h) + nn.Parameter(h)  # blame


def wrapped_as_variable(net, h):
    return net.side(h) + Variable(h, requires_grad=True)  # blame


def no_grad_block(net, h):
    with torch.no_grad():  # blame
        gate = net.side(h)
        gate = net.side(gate).sigmoid()
    return h * gate


def no_grad_decorator(net, h):
    @torch.no_grad()  # blame
    def predict(values):
        return net.side(values)

    return h + predict(h)


def written_unseen(net, h):
    h = net.side(h)
    h.data.mul_(3)  # blame
    return h


def written_under_no_grad(net, h):
    h = net.side(h)
    with torch.no_grad():
        h /= 3  # blame
    return h


def derivative_without_graph(net, h):
    (force,) = torch.autograd.grad(net.side(h).sin().sum(), h, retain_graph=True)  # blame
    return h + force


def inside_a_checkpoint(net, h):
    def block(values):
        return net.side(values) + values.detach()  # blame

    return checkpoint(block, h, use_reentrant=True)


def checkpoint_of_plain_input(net, h):
    return h + checkpoint(net.side, torch.ones(5, 6), use_reentrant=True)  # blame


def among_harmless_cuts(net, h):
    net.logged = h.mean().item()
    peak = h.max().detach()
    total = (h - peak).exp().sum().log() + peak
    other = (h - h.max().detach()).exp().sum().log() + h.max().detach()
    return net.side(h) * total * other + h.detach()  # blame


def two_cuts(net, h):
    one = h.detach()  # blame
    other = net.side(h).data  # blame
    return h + one * other


def slight_cut(net, h):
    return net.side(h) + 0.01 * h.detach()  # blame


def sampled(net, h):
    return torch.distributions.Normal(net.side(h), 1.0).sample() + h  # blame


def behind_a_surrogate(net, h):
    spikes = Spike.apply(h)
    return net.side(spikes) + spikes.detach()  # blame


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).float()

    @staticmethod
    def backward(ctx, grad):
        return grad / (1 + ctx.saved_tensors[0].abs()) ** 2


CUTS = [
    *(detached_skip, detached_altogether, detached_in_place, detached_then_written, data, item, through_math),
    *(through_numpy, through_float32, through_list, gathered_in_a_tensor, legacy_constructor, wrapped_as_parameter),
    *(wrapped_as_variable, no_grad_block, no_grad_decorator, written_unseen, written_under_no_grad),
    *(derivative_without_graph, inside_a_checkpoint, checkpoint_of_plain_input, among_harmless_cuts, two_cuts),
    *(slight_cut, sampled, behind_a_surrogate),
]


@pytest.mark.parametrize("middle", CUTS)
def test_a_cut_is_blamed_on_its_line(middle):
    result = check(middle)
    assert not result.ok
    assert blamed(result) == marked_lines(middle), result
    assert {finding.kind for finding in result.findings if finding.severity == "error"} == {"cut-gradient"}


def test_a_layer_that_starts_at_zero_hides_no_cut():
    net = Net(detached_altogether)
    nn.init.zeros_(net.last.weight)
    assert blamed(gradblame.check_gradients(net, torch.randn(5, 4))) == marked_lines(detached_altogether)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return grad * 2 * ctx.saved_tensors[0] ** 2  # blame


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, factor, x):
        ctx.factor = factor
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        scaled = grad / ctx.factor  # blame
        return None, scaled


class RoundedSine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        import numpy

        ctx.save_for_backward(x)
        return torch.from_numpy(numpy.sin(x.detach().numpy().astype("float32")))

    @staticmethod
    def backward(ctx, grad):
        return -grad * ctx.saved_tensors[0].cos()  # blame


def noisy_hook(grad):
    return grad.abs()  # blame


def hooked(net, h):
    h.register_hook(noisy_hook)
    return h


cube = Cube.apply


@pytest.mark.parametrize(
    ("middle", "culprit"),
    [
        (lambda net, h: cube(net.side(Cube.apply(h))), Cube),
        (lambda net, h: Scale.apply(3.0, h), Scale),
        (lambda net, h: RoundedSine.apply(h), RoundedSine),
        (lambda net, h: Cube.apply(Spike.apply(h) + 1), Cube),
        (hooked, noisy_hook),
    ],
)
def test_a_wrong_backward_is_blamed_on_its_formula(middle, culprit):
    result = check(middle)
    (finding,) = (each for each in result.findings if each.severity == "error")
    assert not result.ok
    assert (finding.kind, {finding.blame.line}) == ("wrong-backward", marked_lines(culprit))


def test_a_function_is_found_under_an_alias_that_a_module_holds():
    net = Net(lambda net, h: net.activation(h))
    net.activation = Cube.apply
    assert blamed(gradblame.check_gradients(net, torch.randn(5, 4))) == marked_lines(Cube)


def test_a_difference_that_no_line_accounts_for_blames_none():
    def middle(net, h):
        out = net.side(h) * h.detach().sign()
        out.grad_fn.register_prehook(lambda grads: (grads[0] * 2,))
        return out

    result = check(middle)
    assert not result.ok
    assert [(each.kind, each.blame) for each in result.findings] == [("unexplained", None)]
    assert "DIFFERS: line unknown" in str(result)


def straight_through(net, h):
    return h + (h.round() - h).detach()  # blame


def straight_through_in_steps(net, h):
    hard = F.one_hot(h.argmax(1), 6)
    difference = (hard - h).detach()  # blame
    return difference + h


def codebook(net, h):
    return net.side.weight[:5].detach() - h.detach() + h  # blame


def quantized_in_place(net, h):
    h = h * 4
    h.data = h.data.round()  # blame
    return h


def gumbel(net, h):
    return F.gumbel_softmax(h, hard=True)  # blame


def fake_quantized(net, h):
    return torch.fake_quantize_per_tensor_affine(h, 0.1, 0, -128, 127)  # blame


def reversed_by_hook(net, h):
    h.register_hook(lambda grad: -0.5 * grad)  # blame
    return h


@pytest.mark.parametrize(
    "middle",
    [
        straight_through,
        straight_through_in_steps,
        codebook,
        quantized_in_place,
        gumbel,
        fake_quantized,
        reversed_by_hook,
    ],
)
def test_a_gradient_made_up_on_purpose_is_only_a_note(middle):
    result = check(middle)
    assert result.ok, result
    assert blamed(result, "note") == marked_lines(middle), result


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad


@pytest.mark.parametrize("function", [Spike, Reversal])
def test_a_surrogate_function_is_only_a_note(function):
    result = check(lambda net, h: function.apply(net.side(function.apply(h))))
    assert result.ok
    assert [(each.severity, each.names) for each in result.findings] == [("note", [function.__name__])]
    assert "apart from what is intended" in str(result)


def test_a_comment_silences_one_cut_and_no_other():
    def silenced(net, h):
        return net.side(h) + h.detach()  # gradblame: ignore[cut-gradient]

    def one_more(net, h):
        return silenced(net, h) * h.data  # blame

    def other_kind(net, h):
        return net.side(h) + h.detach()  # gradblame: ignore[graph-leak]

    result = check(silenced)
    assert (result.ok, result.findings) == (True, [])
    assert blamed(check(one_more)) == marked_lines(one_more)
    assert not check(other_kind).ok


def test_a_cut_in_a_library_is_blamed_on_the_line_that_calls_it(tmp_path):
    library = tmp_path / "site-packages" / "layers.py"
    library.parent.mkdir()
    library.write_text("def skip(layer, x):\n    return layer(x) + x.detach()\n")
    skip = runpy.run_path(str(library))["skip"]

    def middle(net, h):
        return skip(net.side, h)  # blame

    result = check(middle)
    assert blamed(result) == marked_lines(middle)
    assert [event.line for event in result.findings[0].events if event.in_library] == [2]


def test_the_detached_skip_fails_at_its_line_and_the_fixed_model_passes(tmp_path):
    folder = case_named("detached-skip").write(tmp_path)
    scan = torch.rand(2, 2, 8, 8, 8)
    net = runpy.run_path(str(folder / "broken.py"))["net"]
    result = gradblame.check_gradients(net, (scan,))
    (finding,) = result.findings
    assert not result
    assert (Path(finding.blame.file).name, finding.blame.line, finding.names) == (
        "broken.py",
        38,
        ["shortcut", "coarse"],
    )
    rows = [line.split() for line in str(result).splitlines() if line.startswith("  net.")]
    assert [row[0] for row in rows if "DIFFERS:" in row] == ["net.shrink"]
    assert "broken.py:38" in str(result)

    net = runpy.run_path(str(folder / "fixed.py"))["net"]
    assert gradblame.check_gradients(net, (scan,)).ok


class Stack(nn.Module):
    """Residual blocks with kinks, dropout and BatchNorm; the skip around block `cut` is detached."""

    def __init__(self, width, cut):
        super().__init__()
        self.enter, self.cut = nn.Linear(5, width), cut
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2)) for _ in range(2)
        )

    def forward(self, x):
        x = self.enter(x)
        for number, block in enumerate(self.blocks):
            x = block(x) + (x.detach() if number == self.cut else x)  # blame
        return F.max_pool1d(x, 2)


def test_a_hundred_seeds_give_no_false_failure_and_miss_no_cut():
    for seed in range(100):
        torch.manual_seed(seed)
        x = torch.randn(4 + seed % 13, 5)
        sound = gradblame.check_gradients(Stack(4 + seed % 29, None), x)
        assert sound.ok and not sound.findings, seed
        cut = gradblame.check_gradients(Stack(4 + seed % 29, seed % 2), x)
        assert not cut.ok and blamed(cut) == marked_lines(Stack), seed
