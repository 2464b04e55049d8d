"""Small variations beside the cases: look-alikes that stay quiet, rarer faults, and faults that come late."""

import textwrap

import pytest
from scripts import run_script

PRELUDE = """\
import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))
"""

LOOK_ALIKES = {
    "a second model, with idle heads, in the memory of an earlier one's teacher": """
        import gc

        def first():
            m, teacher = mlp(2, 2), nn.Sequential(*(nn.Linear(2, 2) for _ in range(40)))
            o = torch.optim.SGD(m.parameters(), 0.1)
            for i in range(3):
                o.zero_grad()
                F.mse_loss(m(torch.randn(2)), teacher(torch.randn(2)).detach()).backward()
                o.step()

        first()
        gc.collect()
        heads = nn.ModuleList(nn.Linear(2, 2) for _ in range(400))
        o = torch.optim.SGD(heads.parameters(), 0.1)
        for i in range(12):
            o.zero_grad()
            heads[0](torch.randn(2)).sum().backward()
            o.step()
    """,
    "views of a weight that are added to the loss": """
        m, s = mlp(4, 1), nn.Parameter(torch.zeros(2))
        o = torch.optim.Adam([*m.parameters(), s])
        for i in range(6):
            error = m(torch.randn(3, 4)).square().mean()
            loss = (-s[0]).exp() * error + s[0] + s.view(2, 1).t().squeeze()[1]
            for each in s:
                loss = loss + each
            o.zero_grad()
            loss.backward()
            o.step()
    """,
    "a temperature that is taken as a number for another loss": """
        import math

        m, log_alpha = mlp(4, 1), torch.zeros((), requires_grad=True)
        o, o_alpha = torch.optim.Adam(m.parameters()), torch.optim.Adam([log_alpha])
        for i in range(6):
            y = m(torch.randn(3, 4))
            o.zero_grad()
            (math.exp(log_alpha) * y.square().mean()).backward()
            o.step()
            o_alpha.zero_grad()
            (log_alpha * y.detach().mean()).backward()
            o_alpha.step()
    """,
    "a weight whose unused entries are NaN on purpose": """
        w = nn.Parameter(torch.tensor([1.0, float("nan")]))
        o = torch.optim.SGD([w], 0.1)
        for i in range(4):
            o.zero_grad()
            w.nansum().backward()
            o.step()
    """,
    "a teacher that shares the optimizer, and is set by averaging": """
        class B(nn.Module):
            def __init__(s):
                super().__init__()
                s.o = mlp(4, 4)
                s.t = copy.deepcopy(s.o)
                s.p = mlp(4, 4)

            def forward(s, x):
                with torch.no_grad():
                    t = s.t(x)
                return F.mse_loss(s.p(s.o(x + 0.1)), t)

        m = B()
        o = torch.optim.Adam(m.parameters())
        for i in range(10):
            o.zero_grad()
            m(torch.randn(5, 4)).backward()
            o.step()
            for a, b in zip(m.t.parameters(), m.o.parameters()):
                a.data = 0.9 * a.data + 0.1 * b.data
    """,
    "a hidden state rewrapped as a leaf between passes": """
        r = nn.GRU(3, 4)
        o = torch.optim.Adam(r.parameters())
        h = torch.zeros(1, 2, 4)
        for i in range(10):
            for j in range(2):
                h = torch.autograd.Variable(h.data, requires_grad=True)
                y, h = r(torch.randn(5, 2, 3), h)
                y.sum().backward()
            o.step()
            o.zero_grad()
    """,
    "a loss weight taken from item()": """
        m = mlp(4, 2)
        o = torch.optim.Adam(m.parameters())
        best = 1.0
        for i in range(12):
            x = torch.randn(6, 4)
            a = m(x).pow(2).mean()
            b = m(x).abs().mean()
            w = a.item() / (b.item() + 1e-8)
            loss = a + w * b + 1e-8
            o.zero_grad()
            loss.backward()
            o.step()
    """,
    "a baseline and a target that are constants": """
        p = mlp(4, 3)
        v = mlp(4, 1)
        o = torch.optim.Adam([*p.parameters(), *v.parameters()])
        for i in range(12):
            x = torch.randn(4)
            d = torch.distributions.Categorical(logits=p(x))
            a = d.sample()
            val = v(x)[0]
            R = 1.0
            adv = R - val.item()
            tgt = R + 0.9 * v(x + 1)[0].detach()
            loss = -d.log_prob(a) * adv + (tgt - val).pow(2)
            o.zero_grad()
            loss.backward()
            o.step()
    """,
    "a balance term kept as a number": """
        g = mlp(2, 3)
        d = mlp(3, 3)
        og = torch.optim.Adam(g.parameters())
        od = torch.optim.Adam(d.parameters())
        k = 0.0
        for i in range(12):
            r = torch.randn(5, 3)
            f = g(torch.randn(5, 2))
            lr = (d(r) - r).abs().mean()
            lf = (d(f.detach()) - f.detach()).abs().mean()
            od.zero_grad()
            (lr - k * lf).backward()
            od.step()
            lg = (d(f) - f).abs().mean()
            og.zero_grad()
            lg.backward()
            og.step()
            k += 0.001 * (0.5 * lr - lg).item()
    """,
    "a detached maximum that is added back": """
        m = mlp(4, 5)
        o = torch.optim.Adam(m.parameters())
        for i in range(8):
            z = m(torch.randn(4))
            c = z.max().detach()
            loss = c + (z - c).exp().sum().log() - z[0]
            o.zero_grad()
            loss.backward()
            o.step()
    """,
    "a maximum as a number that is added back": """
        m = mlp(4, 5)
        o = torch.optim.Adam(m.parameters())
        for i in range(8):
            z = m(torch.randn(4))
            c = z.max().item()
            loss = (z - c).exp().sum().log() + c - z[0]
            o.zero_grad()
            loss.backward()
            o.step()
    """,
    "a weight that holds -inf on purpose": """
        t = nn.Parameter(torch.randn(3, 3))
        t.data[0, :] = -float("inf")
        o = torch.optim.SGD([t], 0.1)
        for i in range(8):
            loss = torch.logsumexp(t + torch.randn(3, 3), 0).sum()
            o.zero_grad()
            loss.backward()
            o.step()
    """,
    "a new head with a new optimizer": """
        m = mlp(4, 2)
        for ph in range(2):
            o = torch.optim.SGD(m.parameters(), 0.1)
            for i in range(5):
                o.zero_grad()
                m(torch.randn(3, 4)).sum().backward()
                o.step()
            m[2] = nn.Linear(8, 2)
    """,
    "a new head with a second optimizer": """
        m = mlp(4, 2)
        o = torch.optim.SGD(m.parameters(), 0.1)
        for i in range(12):
            if i == 5:
                m[2] = nn.Linear(8, 2)
                o2 = torch.optim.SGD(m[2].parameters(), 0.1)
            m.zero_grad()
            m(torch.randn(3, 4)).sum().backward()
            o.step()
            if i >= 5:
                o2.step()
    """,
    "passes made to read the gradients": """
        m = mlp(4, 2)
        o = torch.optim.SGD(m.parameters(), 0.1)
        for t in range(5):
            for i in range(3):
                o.zero_grad()
                m(torch.randn(3, 4)).sum().backward()
                o.step()
            for i in range(5):
                m.zero_grad()
                m(torch.randn(3, 4)).sum().backward()
                f = [p.grad.data**2 for p in m.parameters()]
    """,
    "a pass made to measure the gradient norm": """
        m = mlp(4, 2)
        o = torch.optim.SGD(m.parameters(), 0.1)
        for t in range(8):
            x = torch.randn(3, 4)
            o.zero_grad()
            m(x).abs().sum().backward()
            n = nn.utils.clip_grad_norm_(m.parameters(), 1e9)
            o.zero_grad()
            (m(x).sum() / n).backward()
            o.step()
    """,
    "frozen features that are made to require grad": """
        b = mlp(4, 4)
        h = mlp(4, 2)
        o = torch.optim.SGD(h.parameters(), 0.1)
        for t in range(8):
            with torch.no_grad():
                f = b(torch.randn(3, 4))
            f.requires_grad = True
            o.zero_grad()
            h(f).sum().backward()
            o.step()
    """,
    "an old-style WGAN": """
        g = mlp(2, 3)
        d = mlp(3, 1)
        og = torch.optim.Adam(g.parameters())
        od = torch.optim.Adam(d.parameters())
        one = torch.tensor(1.0)
        for i in range(10):
            for p in d.parameters():
                p.requires_grad = True
            for j in range(3):
                for p in d.parameters():
                    p.data.clamp_(-0.1, 0.1)
                d.zero_grad()
                d(torch.randn(5, 3)).mean().backward(one)
                f = torch.autograd.Variable(g(torch.randn(5, 2)).data)
                d(f).mean().backward(-one)
                od.step()
            for p in d.parameters():
                p.requires_grad = False
            g.zero_grad()
            d(g(torch.randn(5, 2))).mean().backward(one)
            og.step()
    """,
    "Langevin steps on the input": """
        e = mlp(2, 1)
        o = torch.optim.Adam(e.parameters())
        for i in range(8):
            x = torch.randn(5, 2, requires_grad=True)
            for k in range(4):
                e(x).sum().backward()
                x.data -= 0.1 * x.grad
                x.grad.zero_()
            o.zero_grad()
            (e(torch.randn(5, 2)).mean() - e(x.detach()).mean()).backward()
            o.step()
    """,
    "a fixed point found under no_grad": """
        f = nn.Linear(3, 3)
        h = nn.Linear(3, 1)
        o = torch.optim.Adam([*f.parameters(), *h.parameters()])
        for i in range(8):
            x = torch.randn(4, 3)
            z = torch.zeros(4, 3)
            with torch.no_grad():
                for k in range(9):
                    z = torch.tanh(f(z) + x)
            z = torch.tanh(f(z.requires_grad_()) + x)
            o.zero_grad()
            h(z).sum().backward()
            o.step()
    """,
    "self-conditioning": """
        m = mlp(4, 2)
        o = torch.optim.Adam(m.parameters())
        for i in range(8):
            x = torch.randn(4, 2)
            s = m(torch.cat([x, x * 0], 1)).detach()
            o.zero_grad()
            m(torch.cat([x, s], 1)).sum().backward()
            o.step()
    """,
    "a sample drawn only for a preview": """
        enc = mlp(4, 4)
        dec = mlp(2, 4)
        c = mlp(4, 1)
        o = torch.optim.Adam([*enc.parameters(), *dec.parameters()])
        for i in range(8):
            x = torch.randn(4, 4)
            mu, s = enc(x).chunk(2, 1)
            q = torch.distributions.Normal(mu, s.exp())
            z = q.rsample()
            loss = F.mse_loss(dec(z), x)
            preview = dec(q.sample()).detach()
            o.zero_grad()
            loss.backward()
            o.step()
    """,
    "outputs kept for one short epoch": """
        m = mlp(4, 2)
        o = torch.optim.Adam(m.parameters())
        hist = []
        for e in range(3):
            outs = []
            for i in range(4):
                y = m(torch.randn(4, 4))
                loss = y.sum()
                o.zero_grad()
                loss.backward()
                o.step()
                outs.append(y)
            hist.append(torch.cat(outs).mean().item())
    """,
    "an expert that gets its only gradient late": """
        a = mlp(4, 2)
        b = mlp(4, 2)
        o = torch.optim.Adam([*a.parameters(), *b.parameters()])
        for i in range(700):
            x = torch.randn(2, 4)
            y = b(x)
            y = y if i == 333 else y.detach()
            o.zero_grad()
            (a(x) * y).sum().backward()
            o.step()
    """,
    "an episode that waits for its pass while a critic is updated": """
        p = mlp(4, 2)
        v = mlp(4, 1)
        op = torch.optim.Adam(p.parameters())
        ov = torch.optim.Adam(v.parameters())
        for e in range(3):
            lp = []
            for t in range(80):
                x = torch.randn(4)
                lp.append(p(x).log_softmax(0)[0])
                ov.zero_grad()
                v(x).pow(2).sum().backward()
                ov.step()
            op.zero_grad()
            sum(lp).backward()
            op.step()
    """,
}

FAULTS = {
    ("cut-gradient", "a cut in the second model of a script"): """
        for stage in range(2):
            a, b = mlp(4, 4), mlp(4, 1)
            o = torch.optim.SGD([*a.parameters(), *b.parameters()], 0.1)
            for i in range(6):
                z = a(torch.randn(3, 4))
                if stage:
                    z = torch.from_numpy(z.detach().numpy())  # blamed
                o.zero_grad()
                b(z).sum().backward()
                o.step()
    """,
    ("non-finite", "Adam's epsilon in half precision"): """
        w = nn.Parameter(torch.ones(2, dtype=torch.float16))
        o = torch.optim.Adam([w])
        for i in range(4):
            o.zero_grad()
            w[0].square().backward()
            o.step()  # blamed
    """,
    ("cut-gradient", "a gradient penalty without create_graph"): """
        d = mlp(4, 1)
        o = torch.optim.SGD(d.parameters(), 0.1)
        for i in range(4):
            x = torch.randn(3, 4, requires_grad=True)
            y = d(x).sum()
            (g,) = torch.autograd.grad(y, x, retain_graph=True)  # blamed
            o.zero_grad()
            (y + 10 * (g.norm(dim=1) - 1).pow(2).mean()).backward()
            o.step()
    """,
    ("cut-gradient", "rounding with no straight-through estimator"): """
        a = mlp(4, 4)
        b = mlp(4, 1)
        o = torch.optim.SGD([*a.parameters(), *b.parameters()], 0.1)
        for i in range(6):
            z = torch.round(a(torch.randn(3, 4)) * 4)  # blamed
            o.zero_grad()
            b(z).sum().backward()
            o.step()
    """,
    ("cut-gradient", "a model copied after its optimizer was built"): """
        m = mlp(4, 4)
        o = torch.optim.SGD(m.parameters(), 0.1)
        m = copy.deepcopy(m)  # blamed
        for i in range(6):
            o.zero_grad()
            m(torch.randn(3, 4)).sum().backward()
            o.step()
    """,
    ("cut-gradient", "a tensor rebound after each update"): """
        w = torch.randn(4, requires_grad=True)
        o = torch.optim.SGD([w], 0.1)
        for i in range(6):
            o.zero_grad()
            (w * w).sum().backward()
            o.step()
            w = w.detach().clamp(-1, 1).requires_grad_()  # blamed
    """,
    ("non-finite", "a loss that grows until it overflows"): """
        m = nn.Linear(4, 1)
        o = torch.optim.SGD(m.parameters(), 5.0)
        for i in range(45):
            loss = F.mse_loss(m(torch.randn(8, 4) * 10), torch.ones(8, 1))  # blamed
            o.zero_grad()
            loss.backward()
            o.step()
    """,
    ("stale-grad", "a critic's loss that reaches the generator"): """
        g = mlp(2, 3)
        d = mlp(3, 1)
        og = torch.optim.Adam(g.parameters())
        od = torch.optim.Adam(d.parameters())
        for i in range(8):
            og.zero_grad()
            od.zero_grad()
            f = g(torch.randn(5, 2))
            (d(f).mean() - d(torch.randn(5, 3)).mean()).backward(retain_graph=True)  # blamed
            od.step()
            (-d(f).mean()).backward()
            og.step()
    """,
    ("stale-grad", "zero_grad without its brackets"): """
        m = mlp(4, 1)
        o = torch.optim.SGD(m.parameters(), 0.1)
        for i in range(8):
            o.zero_grad
            m(torch.randn(3, 4)).sum().backward()  # blamed
            o.step()
    """,
    ("graph-leak", "a validation total with its graphs"): """
        m = mlp(4, 1)
        o = torch.optim.SGD(m.parameters(), 0.1)

        def ev():
            t = 0
            for i in range(12):
                t += m(torch.randn(3, 4)).sum()  # blamed
            return float(t.detach())

        for e in range(3):
            for i in range(3):
                o.zero_grad()
                m(torch.randn(3, 4)).sum().backward()
                o.step()
            ev()
    """,
    ("cut-gradient", "a reentrant checkpoint whose input needs no gradient"): """
        from torch.utils.checkpoint import checkpoint

        a = mlp(4, 4)
        b = mlp(4, 1)
        o = torch.optim.SGD([*a.parameters(), *b.parameters()], 0.1)
        for i in range(6):
            z = checkpoint(a, torch.randn(3, 4), use_reentrant=True)  # blamed
            o.zero_grad()
            b(z).sum().backward()
            o.step()
    """,
    ("cut-gradient", "a NumPy round trip inside the model"): """
        a = mlp(4, 4)
        b = mlp(4, 1)
        o = torch.optim.SGD([*a.parameters(), *b.parameters()], 0.1)
        for i in range(6):
            z = a(torch.randn(3, 4))
            z = torch.from_numpy(np.tanh(z.detach().numpy()))  # blamed
            o.zero_grad()
            b(z).sum().backward()
            o.step()
    """,
}

LOOP = """
m, kept, history, scale = mlp(4, 4), None, [], torch.ones(4)
o = torch.optim.SGD(m.parameters(), 0.001)
for step in range(1, 1300):
    x, is_late = torch.randn(3, 4), step >= 1237
    y = m(x).sigmoid() * scale
{}
    o.zero_grad()
    y.sum().backward()
    o.step()
"""
LATE_CRASHES = {
    "stale-graph": "if is_late:\n    y = y * kept  # blamed\nkept = y",
    "early-step": "if is_late:\n    o.step()  # blamed",
    "inplace-write": "if is_late:\n    scale.add_(1)  # blamed",
    "cut-gradient": "if is_late:\n    y = y.detach()  # blamed",
}
LATE_SILENT = {
    "non-finite": "y = (y * 0 + (1237 - step)).sqrt()  # blamed",
    "graph-leak": "if is_late:\n    history.append(y)  # blamed",
    "cut-gradient": "y = y.sum()\nif is_late:\n    y = y + m[0].weight.data.norm()  # blamed",
}


@pytest.fixture
def script(tmp_path):
    def save(source):
        (tmp_path / "train.py").write_text(PRELUDE + textwrap.dedent(source))
        return tmp_path / "train.py"

    return save


def assert_blamed(path, kind, level="normal"):
    first = run_script(path, level).alarms[0]
    assert first.kind == kind
    if first.blame is None:
        assert first.rerun[0] == "--focus"
        first = run_script(path, focus=int(first.rerun[1])).alarms[0]
    assert first.kind == kind
    assert path.read_text().split("\n")[first.blame.line - 1].endswith("# blamed")


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_quiet(script, name):
    outcome = run_script(script(LOOK_ALIKES[name]))
    assert (outcome.error, outcome.alarms) == (None, [])


@pytest.mark.parametrize(("kind", "name"), FAULTS)
def test_a_fault_is_blamed(script, kind, name):
    assert_blamed(script(FAULTS[kind, name]), kind)


@pytest.mark.parametrize("level", ["light", "normal"])
@pytest.mark.parametrize("kind", LATE_CRASHES)
def test_a_crash_at_step_1237(script, kind, level):
    assert_blamed(script(LOOP.format(textwrap.indent(LATE_CRASHES[kind], "    "))), kind, level)


@pytest.mark.parametrize("kind", LATE_SILENT)
def test_a_silent_fault_from_step_1237(script, kind):
    assert_blamed(script(LOOP.format(textwrap.indent(LATE_SILENT[kind], "    "))), kind)


def test_gradients_that_are_no_longer_cleared_from_step_1237(script):
    source = LOOP.format("").replace("o.zero_grad()", "is_late or o.zero_grad()  # blamed")
    assert_blamed(script(source), "stale-grad")


def test_a_comment_silences_its_own_kind_only(script):
    source = FAULTS["stale-grad", "zero_grad without its brackets"]
    assert run_script(script(source.replace("# blamed", "# gradblame: ignore[stale-grad]"))).findings == []
    (finding,) = run_script(script(source.replace("# blamed", "# gradblame: ignore[stale-grads]"))).findings
    assert "did you mean 'stale-grad'?" in finding.notes[-1]


def test_weights_that_may_learn_later_are_only_a_note_if_the_run_is_cut_short(script):
    source = FAULTS["cut-gradient", "a NumPy round trip inside the model"] + "\n        raise KeyError\n"
    assert [finding.severity for finding in run_script(script(source)).findings] == ["note"]
