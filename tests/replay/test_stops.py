"""Which stop-gradients get a row, and with what share."""

import pytest
import scripts
import torch
from checking import check_script, check_source
from small_loop import checked, loop, marked

# Each stop beside the same lines without it.
MATTER = {
    "detach": ("h = h.detach() + body(h)  # <-", "h = h + body(h)"),
    "data": ("h = h.data + body(h)  # <-", "h = h + body(h)"),
    "in place": ("g = h * 1\ng.detach_()  # <-\nh = g + body(h)", "h = h + body(h)"),
    "no_grad": (
        "with torch.no_grad():  # <-\n    g = h.square()\n    g += 1\nh = g + body(h)",
        "h = h.square() + 1 + body(h)",
    ),
    "inference": (
        "with torch.inference_mode():  # <-\n    g = h.square()\nh = g.clone() + body(h)",
        "h = h.square() + body(h)",
    ),
    "switch": (
        "torch.set_grad_enabled(False)  # <-\ng = h.square()\ng = g * 2\ntorch.set_grad_enabled(True)\nh = g + body(h)",
        "h = h.square() * 2 + body(h)",
    ),
    "copy": ("h = torch.tensor(h) + body(h)  # <-", "h = h + body(h)"),
    "copy of a list": (
        "h = body(h) * torch.tensor([h.sum(), h.std()]).sum()  # <-",
        "h = body(h) * (h.sum() + h.std())",
    ),
    "an old constructor": (
        "h = body(h) * torch.FloatTensor([h.sum(), h.std()]).sum()  # <-",
        "h = body(h) * (h.sum() + h.std())",
    ),
    "the ends of a linspace": (
        "h = body(h) * torch.linspace(h.mean(), h.std(), 8)  # <-",
        "h = body(h) * (h.mean() + (h.std() - h.mean()) * torch.linspace(0, 1, 8))",
    ),
    "the end of a logspace": (
        "h = body(h) * torch.logspace(0, end=h.std(), steps=8, base=2)  # <-",
        "h = body(h) * 2 ** (h.std() * torch.linspace(0, 1, 8))",
    ),
    "variable": ("h = torch.autograd.Variable(h) + body(h)  # <-", "h = h + body(h)"),
    "parameter": ("h = nn.Parameter(h) + body(h)  # <-", "h = h + body(h)"),
    "item": ("h = body(h) / h.std().item()  # <-", "h = body(h) / h.std()"),
    "item with an offset": ("h = body(h) / (h.std().item() + 1e-6)  # <-", "h = body(h) / (h.std() + 1e-6)"),
    "reciprocal": ("h = body(h) * (2 / float(h.std()))  # <-", "h = body(h) * 2 / h.std()"),
    "items in a list": (
        "parts = [row.sum().item() for row in h]  # <-\nh = body(h) * torch.tensor(parts)[:, None]",
        "h = body(h) * h.sum(1)[:, None]",
    ),
    "numpy": ("g = h.detach().numpy()  # <-\nh = torch.from_numpy(g) + body(h)", "h = h + body(h)"),
    "list": ("g = h.tolist()  # <-\nh = torch.FloatTensor(g) + body(h)", "h = h + body(h)"),
    "two in a row": ("g = h.detach()  # <-\ng = g.square().detach()\nh = g + body(h)", "h = h.square() + body(h)"),
    "write through data": ("g = body(h)\ng.data.clamp_(-0.2, 0.2)  # <-\nh = g + 0", "h = body(h).clamp(-0.2, 0.2)"),
    "assigned data": ("g = body(h)\ng.data = g.tanh()  # <-\nh = g + 0", "h = body(h).tanh()"),
    "into a buffer": (
        "out = torch.zeros(5, 8)\nfor i in range(5):\n    out[i].copy_(h[i].detach())  # <-\nh = out + body(h)",
        "h = h + body(h)",
    ),
    "sample": (
        "h = torch.distributions.Normal(h, h.abs() + 1).sample() + body(h)  # <-",
        "h = h + (h.abs() + 1) * torch.randn(5, 8) + body(h)",
    ),
    "first-order gradient": (
        "(g,) = torch.autograd.grad(body(h).square().sum(), h, retain_graph=True)  # <-\nh = body(h) + g",
        "(g,) = torch.autograd.grad(body(h).square().sum(), h, create_graph=True)\nh = body(h) + g",
    ),
    "in a checkpoint": (
        "f = lambda v: v.detach() + body(v)  # <-\nh = checkpoint(f, h, use_reentrant=False)",
        "h = h + body(h)",
    ),
    "in a reentrant checkpoint": (
        "def f(v):\n    with torch.no_grad():  # <-\n        g = v * 2\n    return g + body(v)\n"
        "h = checkpoint(f, h, use_reentrant=True)",
        "h = h * 2 + body(h)",
    ),
    "a reentrant checkpoint of data": (
        "h = body(h) + checkpoint(stem, x, use_reentrant=True)  # <-",
        "h = body(h) + stem(x)",
    ),
}


def first_gradient(forward):
    variables = {}
    exec(loop(forward).replace("range(3)", "range(1)").replace("print(", "("), variables)
    return torch.cat([each.grad.flatten() for each in variables["net"].parameters()])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("written", "lifted"), MATTER.values(), ids=MATTER)
def test_a_stop_has_its_line_and_the_share_that_removing_it_gives(tmp_path, written, lifted):
    source = loop(written)
    (row,) = checked(tmp_path, source, focus=1).stops
    with_stop, without = first_gradient(written), first_gradient(lifted)
    assert [row.line] == marked(source)
    assert row.share == pytest.approx(float((without - with_stop).norm() / without.norm()), rel=1e-3)
    assert "stem" in row.modules


CHANGE_NOTHING = {
    "none": "h = F.dropout(body(h), 0.3)",
    "a softmax's maximum": "h = body(h)\nh = (h - h.max(1, keepdim=True).values.detach()).softmax(1)",
    "two that cancel": "h = body(h)\nh = (h - h.max().detach()).exp().cumsum(1).log() + h.detach().max()",
    "a mask": "h = body(h) * (h.detach() > 0)",
    "indices": "with torch.no_grad():\n    order = h.argsort(1)\nh = body(h).gather(1, order)",
    "logging": "h = body(h)\nseen = [h.mean().item(), h.detach().numpy().std()]\nh = h / math.sqrt(7)",
    "a fixed grid": "h = body(h) * torch.linspace(0.3, 1.7, 8)",
    "a polynomial of the data": "h = body(h) + torch.special.legendre_polynomial_p(x[:, :1], 3)",
    "the type of a tensor with a graph": "h = body(h) + x[:, :1].double().type_as(h)",
    "a shape": "h = body(h) + torch.zeros_like(h.detach())",
    "the weight itself": "with torch.no_grad():\n    w = body.weight.float()\nh = h @ w + body.bias",
    "a clamped weight": "body.weight.data.clamp_(-0.2, 0.2)\nh = body(h)",
    "views written in place": "h = body(h)\nh[:, :2] *= 3\nh.view(-1)[3] = 0\nh = F.relu(h, inplace=True)",
    "a buffer": "out = torch.empty(5, 8)\nfor i in range(5):\n    out[i] = body(h[i])\nh = out",
    "an own generator": "h = body(h)\nh = h * torch.bernoulli(h.sigmoid(), generator=generator)",
    "batch norm": "h = norm.train()(body(h)) + norm.eval()(h)",
    "spectral norm": "h = spectral(h)",
    "a frozen teacher": "with torch.no_grad():\n    g = teacher(x)\nh = body(h) * g",
    "a gradient penalty": "x.requires_grad_()\n(g,) = torch.autograd.grad(stem(x).tanh().sum(), x, create_graph=True)\n"
    "h, extra = body(h), g.square().mean()",
    "a module's backward hook": "h = hooked(h)",
    "a hook that looks": "h = body(h)\nh.register_hook(lambda g: print(g.shape))",
    "checkpoints": "for reentrant in (True, False):\n"
    "    h = checkpoint(lambda v: F.dropout(body(v), 0.3), h, use_reentrant=reentrant)",
    "autocast": "with torch.autocast('cpu'):\n    h = body(h)\n    h = (h - h.max().detach()).softmax(1).float()",
    "a shape changed in place": "h = (body(h) * 1).unsqueeze_(0).transpose_(0, 1)[:, 0]",
    "a sparse constant": "h = torch.sparse.mm(torch.eye(5).to_sparse(), body(h))",
    "complex numbers": "h = torch.fft.ifft(torch.fft.fft(body(h)) ** 2).real",
    "a recurrent layer": "h = lstm(body(h))[0]",
    "a copied weight": "h = body(h) * copied",
}
SETUP = """
    generator = torch.Generator().manual_seed(1)
    norm, teacher, lstm = nn.BatchNorm1d(8), nn.Linear(6, 8), nn.LSTM(8, 8)
    spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8))
    hooked = nn.Sequential(body)
    hooked.register_full_backward_hook(lambda *_: None)
    copied = nn.Parameter(body.bias.detach().clone())
    optimizer.add_param_group({"params": [copied]})
"""


@pytest.mark.parametrize("forward", CHANGE_NOTHING.values(), ids=CHANGE_NOTHING)
def test_what_changes_nothing_has_no_row_and_the_program_is_unchanged(tmp_path, forward):
    source = loop(forward, SETUP)
    assert checked(tmp_path, source).stops == []
    script = tmp_path / "train.py"
    assert check_script(script).stdout == scripts.run_script(script, None).stdout


def test_a_small_stop_is_seen_under_autocast(tmp_path):
    source = loop("with torch.autocast('cpu'):\n    h = body(h) + 0.01 * h.detach()  # <-\nh = h.float()")
    (row,) = checked(tmp_path, source).stops
    assert [row.line] == marked(source) and 1e-3 < row.share < 0.05


def test_stops_that_hide_each_other_both_get_a_row(tmp_path):
    source = loop("g = teacher(stem(x)[:, :6].detach())  # <-\nh = body(h) + g.detach()  # <-", SETUP)
    assert sorted(row.line for row in checked(tmp_path, source).stops) == marked(source)


GAN = """
    import torch
    from torch import nn

    forger, judge = nn.Linear(3, 4), nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))
    forging, judging = torch.optim.SGD(forger.parameters(), 0.1), torch.optim.SGD(judge.parameters(), 0.1)
    for step in range(3):
        fake = forger(torch.randn(6, 3))
        judging.zero_grad()
        {early}
        (judge(fake.detach()).mean() - judge(torch.randn(6, 4)).mean()).backward()  # <-
        judging.step()
        {late}
        (-judge(fake).mean()).backward()
        forging.step()
"""


@pytest.mark.parametrize(
    "clear", ["forging.zero_grad()", "forger.zero_grad()", "for p in forger.parameters(): p.grad = None"]
)
def test_a_gans_detach_counts_only_if_its_gradient_would_reach_an_update(tmp_path, clear):
    assert checked(tmp_path, GAN.format(early="pass", late=clear)).stops == []
    (row,) = checked(tmp_path, GAN.format(early=clear, late="pass")).stops
    assert ([row.line], row.modules) == (marked(GAN), ["forger"])


def test_state_from_before_the_last_update_is_a_constant(tmp_path):
    assert checked(tmp_path, loop("h = state = body(h + state.detach())", "state = torch.zeros(5, 8)")).stops == []


def test_micro_batches_are_added_up_before_they_are_compared(tmp_path):
    source = """
        import torch
        w = torch.nn.Parameter(torch.ones(2))
        optimizer = torch.optim.SGD([w], 0.1)
        for sign in (1.0, {}):
            (w.sum() + sign * w.detach().sum()).backward()
        optimizer.step()
    """
    assert checked(tmp_path, source.format(-1.0)).stops == []
    assert checked(tmp_path, source.format(1.0)).stops[0].share == pytest.approx(0.5)


@pytest.mark.parametrize(
    "update",
    [
        "optimizer.step(closure)",
        "closure()\n    with torch.no_grad():\n        w -= 0.1 * w.grad",
        "closure()\n    w.data -= 0.1 * w.grad",
        "closure()\n    break",
    ],
)
def test_closures_and_updates_by_hand(tmp_path, update):
    source = f"""import torch
w = torch.ones(600_000, requires_grad=True)
{"optimizer = torch.optim.SGD([w], 0.1)" * update.startswith("optimizer")}
def closure():
    w.grad = None
    (w * w.detach()).sum().backward()
for step in range(3):
    {update}
"""
    (row,) = checked(tmp_path, source).stops
    assert (row.line, row.share) == (6, pytest.approx(0.5))


def test_a_loss_scale_changes_no_figure(tmp_path):
    plain = loop("h = h.detach() + body(h)", "scaler = torch.amp.GradScaler('cpu')")
    scaled = plain.replace("loss.backward()", "scaler.scale(loss).backward()")
    scaled = scaled.replace("optimizer.step()", "scaler.step(optimizer); scaler.update()")
    one, other = checked(tmp_path, plain), checked(tmp_path, scaled)
    assert one.stops[0].share == pytest.approx(other.stops[0].share)
    assert (one.terms[0].value, one.terms[0].gradient) == pytest.approx((other.terms[0].value, other.terms[0].gradient))


def test_an_ignore_comment_accepts_a_row(tmp_path):
    (row,) = checked(tmp_path, loop("h = h.detach() + body(h)  # gradblame: ignore[cut-gradient]")).stops
    assert row.is_accepted


NOT_CHECKED = {
    "an unknown function of a number": ("h = body(h) * math.atan(h.std().item())", "may come from it"),
    "an unknown function of an array": ("h = body(h) * torch.tensor(np.sin(h.detach().numpy()))", "may come from it"),
    "a polynomial with no derivative": ("h = body(h) + torch.special.legendre_polynomial_p(h, 3)", "no derivative"),
    "a histogram": ("h = body(h) + torch.histc(h, 8)", "`histc` has no derivative"),
    "no derivative behind a stop": ("h = body(h) + torch.histc(h.detach(), 8)", "`histc` has no derivative"),
    "torch.func": ("h = torch.vmap(body)(h).detach() + h", "can't see it"),
    "a module's hook that changes the gradient": ("h = doubling(h)", "other gradients"),
    "a graph from before the loop": ("h = h @ hoisted + body.bias", "other gradients"),
}


@pytest.mark.parametrize(("forward", "reason"), NOT_CHECKED.values(), ids=NOT_CHECKED)
def test_what_a_replay_cannot_follow_is_named_and_never_exact(tmp_path, forward, reason):
    setup = """
        doubling, hoisted = nn.Sequential(body), body.weight + 1
        doubling.register_full_backward_hook(lambda module, given, taken: (2 * given[0],))
    """
    report = check_source(tmp_path, loop(forward, setup).replace("for step", "optimizer.step()\nfor step"))
    assert not report.is_wholly_checked
    assert any(reason in each.reason for each in report.replayed.not_checked)


def test_too_little_memory_is_said_before_it_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr("gradblame.replay.update.free_bytes", lambda: 100)
    report = check_source(tmp_path, loop("h = body(h)"))
    assert "copies of the gradient need" in report.replayed.not_checked[0].reason
    assert report.replayed.trusted_steps == []
