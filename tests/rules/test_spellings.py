"""Programs whose verdict or advice once hung on one spelling. `$` stands for each spelling in turn."""

import re
import textwrap
from dataclasses import dataclass

import pytest
from scripts import run_script

PRELUDE = """\
import math
from math import exp

import torch
import torch.nn.functional as F
from torch import nn

def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))

x, y = torch.randn(16, 4), torch.randn(16, 4)
m = mlp()
opt = torch.optim.SGD(m.parameters(), 0.05)
"""
UPDATE = "opt.zero_grad(); loss.backward(); opt.step()"


@dataclass
class Program:
    source: str
    spellings: list[str]
    kind: str | None = None
    advice: str = ""
    never_says: str = "Did you mean"

    def run(self, spelling, folder):
        text = PRELUDE + textwrap.dedent(self.source).replace("$", spelling).replace("UPDATE", UPDATE)
        folder.mkdir()
        (folder / "train.py").write_text(text.replace("  #: blame", ""))
        blamed = [number for number, line in enumerate(text.splitlines(), 1) if line.endswith("#: blame")]
        return run_script(folder / "train.py"), blamed


PROGRAMS = {
    "the last of a list of states": Program(
        """
        states = [torch.zeros(16, 4)]
        for t in range(3):
            for k in range(4):
                states.append(m(states[$] + x))  #: blame
            loss = F.mse_loss(states[-1], y)
            UPDATE
        """,
        ["-1", "len(states) - 1"],
        "stale-graph",
        r"detach.*states|states.*detach",
        r"Did you mean|states\.detach|states\.clear",
    ),
    "a function of math": Program(
        """
        s = nn.Parameter(torch.zeros(()))
        opt.add_param_group({"params": [s]})
        for step in range(8):
            loss = F.mse_loss(m(x), y) * $(-s) + s  #: blame
            UPDATE
        """,
        ["math.exp", "exp"],
        "cut-gradient",
        r"torch\.exp|\.exp\(\)",
    ),
    "the name of a GradScaler": Program(
        """
        $ = torch.amp.GradScaler("cpu")
        for step in range(8):
            loss = F.mse_loss(m(x), y)
            $.scale(loss).backward()  #: blame
            $.step(opt)  #: blame
            $.update()
        """,
        ["scaler", "amp"],
        "stale-grad",
        r"`opt\.zero_grad\(\)`",
        r"(amp|scaler)\.zero_grad",
    ),
    "unset memory, in place or not": Program(
        """
        for step in range(4):
            noise = torch.empty(16, 4).$()  #: blame
            loss = F.mse_loss(m(x + noise), y)
            UPDATE
        """,
        ["sign", "sign_"],
        "unset-memory",
        r"zeros|randn",
    ),
    "an unread neighbour": Program(
        """
        hidden = torch.zeros(16, 4)
        for step in range(3):
            $ = torch.zeros(16, 2)
            hidden = m(hidden + x).tanh()  #: blame
            loss = F.mse_loss(hidden, y)
            UPDATE
        """,
        ["spare", "hidden2"],
        "stale-graph",
        r"detach `hidden`|hidden\.detach\(\)",
        "Did you mean|hidden2",
    ),
    "a sample that is shifted": Program(
        """
        decoder, b = mlp(), nn.Parameter(torch.zeros(4))
        opt.add_param_group({"params": [*decoder.parameters(), b]})
        for step in range(8):
            mu = m(x)
            z = torch.distributions.Normal(mu, 1.0).sample()  #: blame
            loss = F.mse_loss(decoder(z $ b), x) + mu.pow(2).mean()
            UPDATE
        """,
        ["+", "-"],
        "cut-gradient",
        "rsample",
    ),
    "a guard beside the count of micro-batches": Program(
        """
        lr = 0.05
        for i in range(24):
            opt.zero_grad()  #: blame
            loss = F.mse_loss(m(x), y)
            loss.backward()
            if i % 4 == 3$:
                opt.step()
        """,
        ["", " and lr > 0.0", " and torch.isfinite(loss)"],
        "stale-grad",
        r"move `opt\.zero_grad\(\)`.* after",
    ),
    "the result of clipping": Program(
        """
        for i in range(24):
            opt.zero_grad()  #: blame
            loss = F.mse_loss(m(x), y)
            loss.backward()
            $nn.utils.clip_grad_norm_(m.parameters(), 1.0)
            if i % 4 == 3:
                opt.step()
        """,
        ["", "_ = "],
        "stale-grad",
        r"move `opt\.zero_grad\(\)`.* after",
    ),
    "a discriminator that is updated while it loses": Program(
        """
        D = mlp(4, 1)
        d_opt, opt = torch.optim.Adam(D.parameters()), torch.optim.Adam(m.parameters())
        for step in range(12):
            d_opt.zero_grad()
            d_loss = F.softplus(D(m(y).detach())).mean() + F.softplus(-D(x)).mean()
            d_loss.backward()
            losing = d_loss.item() > 1.5 or step < 3
            if $:
                d_opt.step()
            loss = F.softplus(-D(m(y))).mean()
            UPDATE
        """,
        ["d_loss.item() > 1.5 or step < 3", "losing"],
    ),
    "a bounded history": Program(
        """
        history = []
        for step in range(30):
            loss = F.mse_loss(m(x), y)
            history.append(loss)
            if len(history) > 8:
                $
            UPDATE
        """,
        ["history.pop(0)", "history = history[1:]"],
    ),
    "a ring of losses": Program(
        """
        recent = [None] * $
        for step in range(30):
            loss = F.mse_loss(m(x), y)
            recent[step % $] = loss
            UPDATE
        """,
        ["8", "12"],
    ),
    "a state that is truncated into a new leaf": Program(
        """
        cell, drop = nn.GRUCell(4, 4), nn.Dropout(0.1)
        opt.add_param_group({"params": cell.parameters()})
        for step in range(6):
            h, loss = torch.zeros(16, 4), 0
            for t in range(6):
                if t == 3:
                    h = h.detach().requires_grad_()
                h = cell(x, $)
                loss = loss + F.mse_loss(m(h), y)
            UPDATE
        """,
        ["h", "drop(h)"],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_spelling_gets_the_right_verdict_and_advice(name, tmp_path):
    program, severities = PROGRAMS[name], set()
    for number, spelling in enumerate(program.spellings):
        outcome, blamed = program.run(spelling, tmp_path / str(number))
        assert [found.kind for found in outcome.alarms] == [program.kind] * bool(program.kind), spelling
        for found in outcome.alarms:
            assert found.blame.line in blamed, spelling
            assert re.search(program.advice, " ".join(found.help)), (spelling, found.help)
            assert not re.search(program.never_says, " ".join(found.help + found.notes)), (spelling, found.help)
        assert program.kind or outcome.error is None
        severities.add(tuple(found.severity for found in outcome.alarms))
    assert len(severities) == 1


def test_an_ignore_comment_on_a_statements_last_line_silences_the_watch_and_the_check(tmp_path):
    source = """
        import gradblame

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b = mlp(), mlp()

            def forward(self, t):
                return self.b(
                    self.a(t).detach()
                )$

        net = Net()
        opt = torch.optim.SGD(net.parameters(), 0.1)
        for step in range(8):
            loss = net(x).pow(2).mean()
            UPDATE
        print(gradblame.check_gradients(net, x).ok)
    """
    loud, _ = Program(source, []).run("", tmp_path / "loud")
    silenced, _ = Program(source, []).run("  # gradblame: ignore[cut-gradient]", tmp_path / "silenced")
    assert ([found.kind for found in loud.alarms], loud.stdout) == (["cut-gradient"], "False\n")
    assert (silenced.alarms, silenced.stdout) == ([], "True\n")
