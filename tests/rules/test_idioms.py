"""Correct idioms that come close to the evidence for a silent fault."""

import textwrap

import pytest
from scripts import run_script

PRELUDE = """\
import gc

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

x, y, c = torch.randn(16, 4), torch.randn(16, 4), torch.randint(4, (16,))


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))
"""

IDIOMS = {
    "NaN gradients that are cleaned in place": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(40):
            opt.zero_grad()
            m(x).relu().pow(2).sum(1).mul(c > 0).sqrt().mean().backward()
            for p in m.parameters():
                p.grad.nan_to_num_(0, 0, 0)
            opt.step()
    """,
    "the same, with an optimizer that is gone by the end": """
        def main():
            m = mlp()
            opt = torch.optim.SGD(m.parameters(), 0.05)
            for step in range(10):
                opt.zero_grad()
                m(x).relu().pow(2).sum(1).mul(c > 0).sqrt().mean().backward()
                for p in m.parameters():
                    torch.nan_to_num(p.grad, nan=0, posinf=1e5, neginf=-1e5, out=p.grad)
                opt.step()

        main()
        gc.collect()
    """,
    "unset memory that is filled through hsplit": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            b = torch.empty(16, 8)
            a, t = b.hsplit(2)
            a.copy_(x)
            t.copy_(y)
            loss = F.mse_loss(m(a), t)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "unset memory that is filled through atleast_2d": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            b = torch.atleast_2d(torch.empty(4))
            b.normal_()
            loss = F.mse_loss(m(x + b), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "unset memory that is filled through a complex view": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            b = torch.view_as_complex(torch.empty(16, 4, 2))
            b.real.copy_(x)
            b.imag.copy_(y)
            loss = F.mse_loss(m(b.abs()), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "written rows that are read with take_along_dim": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        buf = torch.empty(100, 4)
        tgt = torch.empty(100, 4)
        for step in range(10):
            buf[step * 4 : step * 4 + 4] = x[:4]
            tgt[step * 4 : step * 4 + 4] = y[:4]
            idx = torch.randint(step * 4 + 4, (8, 1))
            loss = F.mse_loss(m(torch.take_along_dim(buf, idx, 0)), tgt[idx[:, 0]])
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "written rows that are read with embedding": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        cache = torch.empty(100, 4)
        for step in range(10):
            cache[step * 4 : step * 4 + 4] = x[:4]
            idx = torch.randint(step * 4 + 4, (16,))
            loss = F.mse_loss(m(F.embedding(idx, cache)), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "unset memory that slice_scatter replaces": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            b = torch.empty(16, 4).slice_scatter(x[:8], 0, 0, 8).slice_scatter(x[8:], 0, 8, 16)
            loss = F.mse_loss(m(b), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "unset memory as the template for bernoulli": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            keep = torch.bernoulli(torch.empty(16, 4), 0.9)
            loss = F.mse_loss(m(x * keep), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "unset memory as the template for fill": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            w = torch.fill(torch.empty(16, 4), 0.5)
            loss = (w * (m(x) - y) ** 2).mean()
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "unset memory that a reduction leaves out": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            idx = (torch.arange(16) % 4)[:, None].expand(16, 4)
            pooled = torch.empty(4, 4).scatter_reduce(0, idx, m(x), "mean", include_self=False)
            loss = F.mse_loss(pooled, y[:4])
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "a norm of unset weights that is initialised later": """
        class L(nn.Module):
            def __init__(s):
                super().__init__()
                s.weight = nn.Parameter(torch.empty(4, 4))

            def forward(s, t):
                return t @ s.weight

        m = nn.utils.parametrizations.weight_norm(L())
        for p in m.parameters():
            nn.init.normal_(p)
        opt = torch.optim.Adam(m.parameters())
        for step in range(10):
            loss = F.mse_loss(m(x), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "a norm of unset weights that is loaded over": """
        class L(nn.Module):
            def __init__(s):
                super().__init__()
                s.w = nn.Parameter(torch.empty(4, 4))
                s.register_buffer("scale", s.w.detach().norm(dim=0))

            def forward(s, t):
                return t @ s.w / s.scale

        m = L()
        m.load_state_dict({"w": torch.eye(4), "scale": torch.ones(4)})
        opt = torch.optim.Adam(m.parameters())
        for step in range(10):
            loss = F.mse_loss(m(x), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "gradients that decay through .data": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            F.mse_loss(m(x), y).backward()
            opt.step()
            for p in m.parameters():
                p.grad.data.mul_(0.9)
    """,
    "weights that are normalised twice before one pass": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)

        def f(t):
            w = m[2].weight.data
            w.div_(w.norm(dim=1, keepdim=True))
            return m(t)

        for step in range(10):
            loss = F.cross_entropy(f(x), c) + F.cross_entropy(f(y), c)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "a straight-through estimator for a scalar": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            out = m(x)
            soft = out.sigmoid().mean()
            hard = (out > 0).float().mean()
            loss = F.mse_loss(out, y) + (hard - soft).detach() + soft
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "a maximum that is detached twice": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            l = (m(x) - y).pow(2).sum(1)
            mx = l.max()
            loss = (l - mx.detach()).exp().mean().log() + mx.detach()
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "a sample that is scored by a loss function": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            mu = m(x)
            a = torch.distributions.Normal(mu, 0.5).sample()
            r = -(a - y).pow(2).sum(1)
            loss = (F.gaussian_nll_loss(mu, a, torch.full_like(mu, 0.25), reduction="none").sum(1) * r).mean()
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "a short ring of losses": """
        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        recent = [None] * 8
        for step in range(12):
            loss = F.mse_loss(m(x), y)
            recent[step % 8] = loss
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "a statistic for each layer": """
        m = nn.Sequential(*[nn.Linear(4, 4) for _ in range(10)])
        opt = torch.optim.Adam(m.parameters())
        stats = {}
        for i, l in enumerate(m):
            l.register_forward_hook(lambda mod, a, o, i=i: stats.__setitem__(i, o.abs().mean()))
        for step in range(10):
            loss = F.mse_loss(m(x), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "a list of models under weight_norm": """
        models = []
        for fold in range(8):
            m = nn.utils.weight_norm(nn.Linear(4, 4))
            opt = torch.optim.Adam(m.parameters())
            for step in range(2):
                loss = F.mse_loss(m(x), y)
                opt.zero_grad()
                loss.backward()
                opt.step()
            models.append(m)
    """,
    "a new leaf for vjp": """
        enc, dec = mlp(), mlp()
        opt = torch.optim.Adam([*enc.parameters(), *dec.parameters()])
        for step in range(10):
            z = enc(x)
            z0 = z.detach().requires_grad_()
            _, j = torch.autograd.functional.vjp(dec, z0, torch.randn(16, 4), create_graph=True)
            loss = F.mse_loss(dec(z), x) + j.pow(2).mean()
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "a new leaf for a reentrant checkpoint": """
        enc, head = mlp(), mlp()
        opt = torch.optim.Adam([*enc.parameters(), *head.parameters()])
        for step in range(10):
            h = enc(x)
            probe = checkpoint(head, h.detach().requires_grad_(), use_reentrant=True)
            loss = F.mse_loss(h, y) + F.cross_entropy(probe, c)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "a binary layer in one Function": """
        class BitLinear(torch.autograd.Function):
            @staticmethod
            def forward(ctx, t, w):
                q = w.sign() * w.abs().mean()
                ctx.save_for_backward(t, q)
                return t @ q.t()

            @staticmethod
            def backward(ctx, g):
                t, q = ctx.saved_tensors
                return g @ q, g.t() @ t

        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            loss = F.mse_loss(BitLinear.apply(m[:2](x), m[2].weight) + m[2].bias, y)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "an int8 layer in one Function": """
        def q(t):
            s = t.abs().max() / 127
            return (t / s).round() * s

        class QL(torch.autograd.Function):
            @staticmethod
            def forward(ctx, t, w):
                ctx.save_for_backward(t, w)
                return q(t) @ q(w).t()

            @staticmethod
            def backward(ctx, g):
                t, w = ctx.saved_tensors
                return g @ w, g.t() @ t

        m = mlp()
        opt = torch.optim.SGD(m.parameters(), 0.05)
        for step in range(10):
            loss = F.mse_loss(QL.apply(m[:2](x), m[2].weight) + m[2].bias, y)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
    "a discriminator that is updated only while it loses": """
        G, D = mlp(), mlp(4, 1)
        og, od = torch.optim.Adam(G.parameters()), torch.optim.Adam(D.parameters())
        for step in range(12):
            od.zero_grad()
            ld = F.softplus(D(G(y).detach())).mean() + F.softplus(-D(x)).mean()
            ld.backward()
            if ld.item() > 1.5 or step < 3:
                od.step()
            og.zero_grad()
            F.softplus(-D(G(y))).mean().backward()
            og.step()
    """,
    "a codebook that is replaced by its moving average": """
        m = mlp()
        emb = nn.Embedding(6, 4)
        opt = torch.optim.Adam([*m.parameters(), *emb.parameters()])
        for step in range(10):
            z = m(x)
            i = torch.cdist(z, emb.weight).argmin(1)
            oh = F.one_hot(i, 6).float()
            q = oh @ emb.weight
            emb.weight = nn.Parameter(0.9 * emb.weight + 0.1 * (oh.t() @ z) / (oh.sum(0)[:, None] + 1))
            loss = F.mse_loss(z + (q - z).detach(), y) + F.mse_loss(z, q.detach())
            opt.zero_grad()
            loss.backward()
            opt.step()
    """,
}


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_is_quiet(tmp_path, name):
    script = tmp_path / "train.py"
    script.write_text(PRELUDE + textwrap.dedent(IDIOMS[name]))
    outcome = run_script(script, "deep")
    assert (outcome.error, outcome.alarms) == (None, [])
