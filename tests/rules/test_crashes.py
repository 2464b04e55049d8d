"""What is blamed and advised for a crash: in the user's code, inside a library, and for PyTorch's other errors."""

import re
from typing import NamedTuple

import pytest
from scripts import run_script
from support import write

from gradblame.compat.support import release
from gradblame.render.terminal import format_finding

PRELUDE = """\
import copy, functools, torch, torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
def mlp(inputs=4, outputs=4): return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))
def sgd(*models): return torch.optim.SGD([each for model in models for each in model.parameters()], 0.1)
def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
x, y = torch.randn(6, 4), torch.randn(6, 4)
"""


class Crash(NamedTuple):
    """The user's line `# blamed` is blamed, and the library's line `# shown` is in the story."""

    kind: str
    script: str
    says: str
    never: str = "Did you mean"
    library: str = ""


STALE = {
    "a mask that is cached in a list": Crash(
        "stale-graph",
        """
        class Masked(nn.Module):
            def __init__(self):
                super().__init__()
                self.scores, self.memo = nn.Parameter(torch.zeros(4)), []

            def forward(self, rows):
                if not self.memo:
                    self.memo.append(self.scores.sigmoid())  # blamed
                return rows * self.memo[0]

        net = Masked()
        optimizer = sgd(net)
        for _ in range(3):
            update(optimizer, F.mse_loss(net(x), y))
        """,
        "take the cache out",
        "carry the values|detach it as",
    ),
    "a cache whose graph ends in the first round's input": Crash(
        "stale-graph",
        """
        solved = {}

        def response(gains, signal):
            key = tuple(gains.tolist())
            if key not in solved:
                solved[key] = (gains * gains).exp()  # blamed
            return (solved[key] * signal).sum()

        for signal in x:
            gains = torch.full((4,), 0.5, requires_grad=True)
            (response(gains, signal) + gains.sum()).backward()
        """,
        "earlier round's input",
        "is right|pass `retain_graph",
    ),
    "a value that is made once, from an input that is then replaced": Crash(
        "stale-graph",
        """
        for round in range(3):
            gains = torch.full((4,), 0.5, requires_grad=True)
            if round == 0:
                response = gains.exp()
            (response * gains).sum().backward()  # blamed
        """,
        "earlier round's input",
        "is right|pass `retain_graph",
    ),
    "a value that the loop itself makes when it is missing": Crash(
        "stale-graph",
        """
        net, scale = mlp(), None
        optimizer = sgd(net)
        for _ in range(3):
            if scale is None:
                scale = net[2].bias.exp()  # blamed
            update(optimizer, (net(x) * scale).sum())
        """,
        "take the cache out",
        r"\.detach\(\)",
    ),
    "weights for the loss that are refreshed now and then": Crash(
        "stale-graph",
        """
        net = mlp()
        optimizer = sgd(net)
        for round in range(3):
            if round % 10 == 0:
                confidence = net(x).sigmoid()
            update(optimizer, (net(x) * confidence).sum())  # blamed
        """,
        r"confidence\.detach\(\)",
        "cache",
    ),
    "rows of a Jacobian": Crash(
        "stale-graph",
        """
        def slope(output, inputs):
            return torch.autograd.grad(output, inputs)  # blamed

        point = torch.ones(4, requires_grad=True)
        outputs = mlp()(point)
        rows = [slope(outputs[row], point) for row in range(4)]
        """,
        "retain_graph=True is right",
        "cache",
    ),
    "the anchor of a proximal term": Crash(
        "stale-graph",
        """
        net = mlp()
        optimizer, anchor = sgd(net), net(x).softmax(1)
        for _ in range(3):
            update(optimizer, F.mse_loss(net(x), y) + F.mse_loss(net(x).softmax(1), anchor))  # blamed
        """,
        r"use `anchor\.detach\(\)`",
        "anew",
    ),
    "a penalty that is made once": Crash(
        "stale-graph",
        """
        net = mlp()
        optimizer, penalty = sgd(net), sum(each.square().sum() for each in net.parameters())
        for _ in range(3):
            update(optimizer, F.mse_loss(net(x), y) + 0.01 * penalty.sqrt())  # blamed
        """,
        "compute `penalty` anew.*don't detach",
        r"\.detach\(\)",
    ),
    "an entry of a dict": Crash(
        "stale-graph",
        """
        weight = torch.ones(2, requires_grad=True)
        optimizer, key = torch.optim.SGD([weight], 0.1), "text"
        table = {key: weight * weight}
        for _ in range(3):
            update(optimizer, (table[key] * weight).sum())  # blamed
        """,
        r"`table\[key\]\.detach\(\)`",
        r"`table\.detach|`table` anew",
    ),
    "a list of features for a second network": Crash(
        "stale-graph",
        """
        first, second = mlp(), mlp(8)
        one, other = sgd(first), sgd(second)
        features = [first(x), first(y)]
        update(one, features[0].sum() + features[1].sum())
        update(other, second(torch.cat(features, 1)).sum())  # blamed
        """,
        "detach each tensor in `features`",
        r"features\.detach",
    ),
    "a Parameter that is scaled in __init__": Crash(
        "stale-graph",
        """
        class Gain(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer, self.gain = mlp(), nn.Parameter(torch.zeros(4)).exp()

            def forward(self, rows):
                return self.layer(rows) * self.gain  # blamed

        net = Gain()
        optimizer = sgd(net)
        for _ in range(3):
            update(optimizer, F.mse_loss(net(x), y))
        """,
        "itself in the module, as an `nn.Parameter`",
        r"no_grad|\.detach\(\)",
    ),
    "features of a network that is gone": Crash(
        "stale-graph",
        """
        net, targets = mlp(), mlp()(x)
        optimizer = sgd(net)
        for _ in range(3):
            update(optimizer, F.mse_loss(net(x), targets))  # blamed
        """,
        "no_grad",
        "Parameter",
    ),
    "a weight that is rebound to its own projection": Crash(
        "stale-graph",
        """
        direction = torch.ones(4, requires_grad=True)
        optimizer = torch.optim.SGD([direction], 0.1)
        for _ in range(4):
            direction = direction / direction.norm()  # blamed
            update(optimizer, (x @ direction).square().mean())
        """,
        "no other way to the loss",
        "to carry the values on",
    ),
    "state that a helper knows by another name": Crash(
        "stale-graph",
        """
        cell = nn.GRUCell(4, 4)
        optimizer, hidden = sgd(cell), torch.zeros(6, 4)

        def learn(rows, h):
            new = cell(rows, h)  # blamed
            update(optimizer, new.sum())
            return new

        for _ in range(3):
            hidden = learn(x, hidden)
        """,
        "`hidden` carries.*detach `hidden`",
    ),
    "state with an update in every other round": Crash(
        "stale-graph",
        """
        cell = nn.GRUCell(4, 4)
        optimizer, hidden = sgd(cell), torch.zeros(6, 4)
        for round in range(4):
            hidden = cell(x, hidden)  # blamed
            hidden.sum().backward()
            if round % 2 == 0:
                optimizer.step()
                optimizer.zero_grad()
        """,
        r"after each backward.*`hidden = torch.zeros\(6, 4\)`",
    ),
    "a detach that goes to a mistyped name": Crash(
        "stale-graph",
        """
        cell = nn.GRUCell(4, 4)
        optimizer, hidden = sgd(cell), torch.zeros(6, 4)
        for _ in range(3):
            hidden = cell(x, hidden)  # blamed
            update(optimizer, hidden.sum())
            hiden = hidden.detach()
        """,
        "assigns `hiden`.*Did you mean `hidden`",
        "don't detach",
    ),
    "unread neighbours of the state, of its shape": Crash(
        "stale-graph",
        """
        cell = nn.GRUCell(4, 4)
        optimizer, hidden = sgd(cell), torch.zeros(6, 4)
        for _ in range(3):
            hidden_aux = cell(y)
            hidden = cell(x, hidden)  # blamed
            update(optimizer, hidden.sum())
            hidden_log, hidden2 = hidden.detach(), hidden.detach()
        """,
        "to carry the values on",
    ),
    "a list of layers' states that is replaced whole": Crash(
        "stale-graph",
        """
        cells = nn.ModuleList(nn.GRUCell(4, 4) for _ in range(3))
        optimizer, states = sgd(cells), [torch.zeros(6, 4)] * 3
        for _ in range(3):
            newer = [cell(x, state) for cell, state in zip(cells, states)]  # blamed
            update(optimizer, sum(newer).sum())
            states = newer
        """,
        r"detach `states` after each update \(line 16\)",
        "clear|still holds",
    ),
    "state that is kept for the next round only": Crash(
        "stale-graph",
        """
        class Smooth(nn.Module):
            def __init__(self):
                super().__init__()
                self.net, self.last = mlp(), torch.zeros(6, 4)

            def forward(self, rows):
                now = self.net(rows)
                change = (now - self.last).square().mean()  # blamed
                self.last = now
                return now.sum() + change

        net = Smooth()
        optimizer = sgd(net)
        for _ in range(3):
            update(optimizer, net(x))
        """,
        "detach `self.last`",
        "cache",
    ),
    "state beside a gain that is made once": Crash(
        "stale-graph",
        """
        cell = nn.GRUCell(4, 4)
        optimizer, gain = sgd(cell), cell.bias_ih[:4].exp()
        hidden = torch.zeros(6, 4)
        for _ in range(3):
            hidden = cell(x, hidden)  # blamed
            update(optimizer, (hidden * gain).sum())
        """,
        "detach `hidden` after.*compute `gain` anew",
        "and `gain`",
    ),
    "state of which a helper detaches half": Crash(
        "stale-graph",
        """
        def forget(pair):
            return pair[0].detach(), pair[1]

        cell = nn.LSTMCell(4, 4)
        optimizer, state = sgd(cell), (y, y)
        for _ in range(3):
            state = forget(state)
            state = cell(x, state)  # blamed
            update(optimizer, state[0].sum())
        """,
        r"return pair\[0\].*despite this",
    ),
    "prototypes that are made once for each seed": Crash(
        "stale-graph",
        """
        def train(net):
            optimizer, prototypes = sgd(net), net(y)
            for _ in range(3):
                update(optimizer, (net(x) @ prototypes.T).logsumexp(1).sum())  # blamed

        for seed in range(2):
            train(mlp())
        """,
        "help: compute `prototypes` anew.*help: use",
    ),
    "state inside a reentrant checkpoint": Crash(
        "stale-graph",
        """
        enter, mix, state = mlp(), mlp(), y
        optimizer = sgd(enter, mix)
        for _ in range(3):
            features = enter(x)
            out = checkpoint(lambda rows: mix(rows) * mix(state), features.clone(), use_reentrant=True)  # blamed
            update(optimizer, out.sum() + features.sum())
            state = features
        """,
        "detach `state`",
        "no other way|term of the loss",
    ),
    "a baseline in the loss of another optimizer": Crash(
        "stale-graph",
        """
        actor, critic = mlp(), mlp()
        optimizers = sgd(actor), sgd(critic)
        advantage = y - critic(x)
        first, second = (actor(x) * advantage).sum(), advantage.square().sum()
        first.backward()  # blamed
        second.backward()
        """,
        r"use `advantage\.detach\(\)`",
        "is right",
    ),
}

WRITES = {
    "results that are gathered in a leaf": Crash(
        "inplace-write",
        """
        net, results = mlp(), torch.zeros(6, 4, requires_grad=True)
        results[0] = net(x[0])  # blamed
        """,
        "make it without `requires_grad`",
        "no_grad",
    ),
    "losses that take turns at the same two lines": Crash(
        "early-step",
        """
        net = mlp()
        optimizer = sgd(net)
        for loss in [net(x).sum(), net(y).sum()]:
            loss.backward()
            optimizer.step()  # blamed
        """,
        r"hold `optimizer.step\(\)` \(line \d+\) back until",
        "help: move",
    ),
    "an update before a pass that is sometimes skipped": Crash(
        "early-step",
        """
        maker, critic = mlp(), mlp()
        optimizer, score = sgd(critic), critic(maker(x)).sum()
        critic(y).sum().backward()
        optimizer.step()  # blamed
        if len(x):
            score.backward()
        """,
        "help: compute this loss after the update.*must still run",
    ),
    "the second of two in-place layers": Crash(
        "inplace-write",
        """
        harmless = nn.ReLU(inplace=True)
        harmful = nn.ReLU(inplace=True)  # blamed
        nn.Sequential(nn.Linear(4, 4), harmless, nn.Linear(4, 4), nn.Tanh(), harmful)(x).sum().backward()
        """,
        "inplace=False",
        "clone",
    ),
    "copies of an in-place layer": Crash(
        "inplace-write",
        """
        block = nn.Sequential(
            nn.Linear(4, 4),
            nn.Sigmoid(),
            nn.Dropout(0.5, inplace=True),  # blamed
        )
        net = nn.Sequential(*(copy.deepcopy(block) for _ in range(2)))
        net(x).sum().backward()
        """,
        "inplace=False",
    ),
    "an in-place layer that is given a view": Crash(
        "inplace-write",
        """
        activation = nn.SiLU(True)  # blamed
        left, right = mlp()(x).chunk(2, 1)
        gated = activation(left) * right
        """,
        "inplace=False",
    ),
    "an in-place layer whose result is dropped": Crash(
        "inplace-write",
        """
        activation = nn.ReLU(inplace=True)  # blamed
        out = mlp()(x).tanh()
        activation(out)
        out.sum().backward()
        """,
        "assign what it returns",
    ),
    "a helper that writes its argument": Crash(
        "inplace-write",
        """
        def shift(values):
            values += 1  # blamed

        scores = mlp()(x).exp()
        shift(scores)
        scores.sum().backward()
        """,
        "`scores` was written.*`values = values \\+ 1`. `scores` then no longer changes",
    ),
    "a module's weight that is masked in forward": Crash(
        "inplace-write",
        """
        class Pruned(nn.Linear):
            def forward(self, rows):
                self.weight *= self.weight > 0  # blamed
                return super().forward(rows)

        Pruned(4, 4)(x)
        """,
        "leave `self.weight` as it is",
        "self.weight = ",
    ),
    "saved rows of a weight, in a retained graph": Crash(
        "stale-graph",
        """
        net = mlp()
        optimizer, penalty = sgd(net), sum(row.norm() for row in net[0].weight)
        for _ in range(3):
            optimizer.zero_grad()
            (net(x).sum() + penalty).backward(retain_graph=True)  # blamed
            optimizer.step()
        """,
        "compute `penalty` anew",
    ),
}

IN_LIBRARIES = {
    "writes the user's tensor": Crash(
        "inplace-write",
        """
        scores = mlp()(x).sigmoid()
        loss = lib.centred(scores).sum()  # blamed
        loss.backward()
        """,
        r"`scores` was written.*put `scores = scores\.clone\(\)` before line.*inside kit 1\.2",
        r"write on line \d+ out",
        """
        def centred(values):
            values -= values.mean()  # shown
            return values
        """,
    ),
    "writes its own tensor": Crash(
        "inplace-write",
        """
        out = lib.gate(mlp()(x))  # blamed
        out.sum().backward()
        """,
        r"`opened` was written.*to patch it.*`opened = opened \* 2`",
        "from outside",
        """
        def gate(values):
            opened = values.sigmoid()
            opened *= 2  # shown
            return opened
        """,
    ),
    "builds an in-place layer": Crash(
        "inplace-write",
        """
        net = lib.block()  # blamed
        net(x).sum().backward()
        """,
        r"set `net\[2\]\.inplace = False`",
        "clone",
        """
        def block():
            return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.ReLU(inplace=True))  # shown
        """,
    ),
    "has an in-place layer of its own, which the user asks for": Crash(
        "inplace-write",
        """
        activation = lib.Swish(inplace=True)  # blamed
        activation(mlp()(x).tanh()).sum().backward()
        """,
        "build that `Swish` with `inplace=False`",
        "the fault is inside",
        """
        class Swish(nn.Module):
            def __init__(self, inplace=False):
                super().__init__()
                self.inplace = inplace

            def forward(self, rows):
                return rows.mul_(2) if self.inplace else rows * 2  # shown
        """,
    ),
    "keeps state between its calls": Crash(
        "stale-graph",
        """
        net, meter = mlp(), lib.Smoother()
        optimizer = sgd(net)
        for _ in range(3):
            smooth = meter.add(net(x))  # blamed
            update(optimizer, smooth.square().mean())
        """,
        r"detach `meter\.level`",
        "`self|the fault is inside",
        """
        class Smoother:
            level = 0.0

            def add(self, value):
                self.level = 0.9 * self.level + value.tanh()  # shown
                return self.level
        """,
    ),
    "carries state in its own loop, around the user's model": Crash(
        "stale-graph",
        """
        class Cell(nn.GRUCell):
            def forward(self, rows, before):
                return super().forward(rows, before)

        cell = Cell(4, 4)
        lib.fit(cell, sgd(cell), [x, y, x])  # blamed
        """,
        r"to patch it: to carry the values on, detach `memory`",
        r"help: to carry",
        """
        def fit(model, optimizer, batches):
            memory = None
            for batch in batches:
                memory = model(batch, memory)  # shown
                optimizer.zero_grad()
                memory.sum().backward()
                optimizer.step()
        """,
    ),
    "carries state from late in its own loop": Crash(
        "stale-graph",
        """
        cell = nn.GRUCell(4, 4)
        lib.fit(cell, sgd(cell), [x] * 80)  # blamed
        """,
        r"to patch it: to carry the values on, detach `memory`",
        r"help: to carry",
        """
        def fit(model, optimizer, batches):
            memory = None
            for index, batch in enumerate(batches):
                memory = model(batch, memory)  # shown
                optimizer.zero_grad()
                memory.sum().backward()
                optimizer.step()
                memory = memory if index > 70 else memory.detach()
        """,
    ),
    "caches what it computes from a weight": Crash(
        "stale-graph",
        """
        net = lib.Filter()
        optimizer = sgd(net)
        for _ in range(3):
            out = net(x)  # blamed
            update(optimizer, out.sum())
        """,
        r"try `net\.use_cache` set to False.*to patch it: take the cache out",
        "carry the values",
        """
        class Filter(nn.Module):
            def __init__(self):
                super().__init__()
                self.raw, self.taps, self.use_cache = nn.Parameter(torch.ones(4)), None, True

            def forward(self, rows):
                if self.taps is None or not self.use_cache:
                    self.taps = self.raw.softmax(0)  # shown
                return rows * self.taps
        """,
    ),
    "caches a block of a matrix that the trained input is in": Crash(
        "stale-graph",
        """
        field, wells = lib.Field(), torch.rand(2, requires_grad=True)
        optimizer = torch.optim.SGD([wells], 0.1)
        for _ in range(3):
            loss = field(wells)  # blamed
            loss.backward()
            optimizer.step()
        """,
        "fill the cache before the loop",
        "freeze",
        """
        class Field(nn.Module):
            inverse = None

            def forward(self, wells):
                spots = torch.cat([torch.arange(3.0), wells])
                joint = (-((spots[:, None] - spots) ** 2)).exp()
                if self.inverse is None:
                    self.inverse = torch.linalg.inv(joint[:3, :3])  # shown
                return (joint[3:, :3] @ self.inverse).sum()
        """,
    ),
    "caches in a global": Crash(
        "stale-graph",
        """
        net = mlp()
        optimizer = sgd(net)
        for _ in range(3):
            waves = lib.table(net[2].bias, 3)  # blamed
            update(optimizer, (net(x) * waves).sum())
        """,
        "inside kit.*take the cache out",
        r"\.detach\(\)",
        """
        TABLES = {}

        def table(phases, count):
            if count not in TABLES:
                TABLES[count] = (phases * count).sin()  # shown
            return TABLES[count]
        """,
    ),
    "writes the user's weight": Crash(
        "inplace-write",
        "net = mlp()\nlib.normalise(net[0].weight)  # blamed",
        "from outside.*no_grad",
        r"weight = ",
        "def normalise(weight):\n    weight /= weight.norm()  # shown",
    ),
    "writes the parts of its own tensor": Crash(
        "inplace-write",
        "lib.capped(mlp()(x))  # blamed",
        "a copy of `part` would be lost",
        "clone",
        """
        def capped(scores):
            for part in (2 * scores).split(2, 1):
                part.clamp_(max=0.5)  # shown
        """,
    ),
    "frees the user's graph with a pass of its own": Crash(
        "stale-graph",
        """
        rows = x.requires_grad_()
        out = mlp()(rows).sum()
        saliency = lib.saliency(out, rows)  # blamed
        (2 * out).backward()
        """,
        r"a forward pass of its own.*to patch it: pass `retain_graph=True` on line \d+ of lib\.py",
        "help: pass",
        """
        def saliency(output, inputs):
            return torch.autograd.grad(output, inputs)[0].abs()  # shown
        """,
    ),
    "is only handed the user's old state": Crash(
        "stale-graph",
        """
        net, state = mlp(), torch.zeros(6, 4)
        optimizer = sgd(net)
        for _ in range(3):
            state = lib.mix(net(x), state)  # blamed
            update(optimizer, state.sum())
        """,
        "help: to carry the values on, detach `state`",
        "the fault is inside",
        """
        def mix(*parts):
            return torch.stack(parts).tanh().sum(0)
        """,
    ),
    "keeps a target that the user made": Crash(
        "stale-graph",
        """
        net, teacher = mlp(), mlp()
        optimizer, criterion = sgd(net), lib.Match(teacher(x))
        for _ in range(3):
            loss = criterion(net(x))  # blamed
            update(optimizer, loss)
        """,
        "help: nothing that `criterion.target` .* make it under `torch.no_grad",
        r"the fault is inside|\.detach\(\)` on",
        """
        class Match(nn.Module):
            def __init__(self, target):
                super().__init__()
                self.target = target

            def forward(self, rows):
                return F.mse_loss(rows, self.target)  # shown
        """,
    ),
    "is an optimizer that the user steps too early": Crash(
        "early-step",
        """
        net = mlp()
        optimizer = lib.Wrapped(sgd(net))
        first, second = net(x).sum(), net(y).sum()
        first.backward()
        optimizer.step()  # blamed
        second.backward()
        """,
        r"help: move `optimizer\.step\(\)`",
        "the fault is inside",
        """
        class Wrapped:
            def __init__(self, inner):
                self.inner = inner

            def step(self):
                self.inner.step()  # shown
        """,
    ),
}

OTHER_ERRORS = {
    "a loss for each sample": Crash(
        "loss-misuse",
        """
        losses = F.mse_loss(mlp()(x), y, reduction="none")
        losses.backward()  # blamed
        """,
        r"`losses`, which has the shape \[6, 4\].*`\.mean\(\)`",
    ),
    "a complex loss": Crash("loss-misuse", "torch.fft.fft(mlp()(x)).sum().backward()  # blamed", "complex"),
    "a gradient of the wrong shape": Crash(
        "loss-misuse", "out = mlp()(x)\nout.backward(torch.ones(6))  # blamed", r"ones_like\(out\)"
    ),
    "a target in double precision": Crash(
        "loss-misuse",
        """
        loss = F.huber_loss(mlp()(x), y.double())  # blamed
        (2 * loss).backward()
        """,
        "float32 input and a torch.float64 target",
    ),
    "a table that is cached during evaluation": Crash(
        "cut-gradient",
        """
        with torch.inference_mode():  # blamed
            table = torch.arange(4.0)
        scaled = mlp()(x) * table
        """,
        "`table` was made under `inference_mode`.*no_grad",
    ),
    "a second derivative of attention": Crash(
        "cut-gradient",
        """
        q = torch.randn(1, 2, 4, 8, requires_grad=True)
        out = F.scaled_dot_product_attention(q, q, q)  # blamed
        (slope,) = torch.autograd.grad(out.sum(), q, create_graph=True)
        slope.norm().backward()
        """,
        "SDPBackend.MATH",
    ),
    "autograd.grad through a reentrant checkpoint": Crash(
        "cut-gradient",
        """
        rows = x.requires_grad_()
        out = checkpoint(mlp(), rows, use_reentrant=True)  # blamed
        torch.autograd.grad(out.sum(), rows)
        """,
        "use_reentrant=False",
    ),
    "a hook in evaluation": Crash(
        "cut-gradient",
        """
        with torch.no_grad():
            features = mlp()(x)
            features.register_hook(print)  # blamed
        """,
        "if features.requires_grad",
    ),
    "the gradient of a tensor that is no leaf": Crash(
        "cut-gradient",
        """
        scaled = torch.ones(4, requires_grad=True) * 0.1
        scaled.sum().backward()
        change = 0.1 * scaled.grad  # blamed
        """,
        r"scaled\.retain_grad\(\)",
    ),
    "a gradient that has been cleared": Crash(
        "cut-gradient",
        """
        net = mlp()
        net(x).sum().backward()
        net.zero_grad()
        for weight in net.parameters():
            print(weight.grad.norm())  # blamed
        """,
        "has been cleared",
    ),
    "a result written with out=": Crash("inplace-write", "torch.add(mlp()(x), 1, out=y)  # blamed", "take out `out=`"),
    "a resized weight": Crash("inplace-write", "w = nn.Parameter(x)\nw.resize_(24)  # blamed", r"w = w\.reshape"),
    "a view that is detached in place": Crash(
        "inplace-write", "last = mlp()(x)[-1]\nlast.detach_()  # blamed", r"last = last\.detach\(\)"
    ),
}
CRASHES = STALE | WRITES | {f"a library that {name}": crash for name, crash in IN_LIBRARIES.items()} | OTHER_ERRORS


def install(folder, source):
    """As pip would, under a name of its own, since modules stay imported."""
    site, name = folder / "site-packages", f"kit{abs(hash(folder))}"
    write(site / "kit-1.2.dist-info" / "RECORD", f"{name}/lib.py,,\n")
    library = write(site / name / "lib.py", source)
    library.write_text("import torch, torch.nn.functional as F\nfrom torch import nn\n" + library.read_text())
    return site, f"from {name} import lib\n"


@pytest.mark.parametrize("name", CRASHES)
def test_a_crash_is_blamed_with_advice_that_fits(name, tmp_path, monkeypatch):
    crash = CRASHES[name]
    if name == "a target in double precision" and release() >= (2, 16):
        pytest.skip("no loss refuses that in backward any more")
    site, imports = install(tmp_path, crash.library)
    monkeypatch.syspath_prepend(site)
    script = write(tmp_path / "train.py", crash.script)
    script.write_text(imports + PRELUDE + script.read_text())
    outcome = run_script(script)
    assert outcome.error
    finding = outcome.alarms[0]
    if finding.blame is None:
        finding = run_script(script, focus=int(finding.rerun[1])).alarms[0]
    report = " ".join(format_finding(finding, width=200).split())
    assert finding.kind == crash.kind, report
    assert script.read_text().split("\n")[finding.blame.line - 1].endswith("# blamed"), report
    assert re.search(crash.says, report) and not re.search(crash.never, report), report
    if "# shown" in crash.library:
        assert any(event.in_library and event.code.endswith("# shown") for event in finding.events), report


@pytest.mark.parametrize("source", ["None.data", "[1].grad", "assert False, 'scalar outputs'", "x @ x"])
def test_an_error_that_is_not_about_gradients_gets_no_finding(source, tmp_path):
    outcome = run_script(write(tmp_path / "train.py", PRELUDE + source))
    assert outcome.error and not outcome.findings


def test_watching_leaves_the_layers_classes_as_they_were(tmp_path):
    from torch import nn

    before = nn.ReLU.__init__
    outcome = run_script(write(tmp_path / "train.py", PRELUDE + "print(nn.ReLU6(True))\nnn.Dropout(2)"))
    assert nn.ReLU.__init__ is before
    assert outcome.stdout == "ReLU6(inplace=True)\n" and "dropout probability" in outcome.error


@pytest.mark.slow
@pytest.mark.one_torch
@pytest.mark.parametrize(
    ("kind", "says", "ending"),
    [
        (
            "stale-graph",
            "donated_buffer = False",
            "net(x).sum().backward()\nnet(x).sum().backward(retain_graph=True)  # blamed",
        ),
        (
            "cut-gradient",
            "without `torch.compile`",
            "(slope,) = torch.autograd.grad(net(x.requires_grad_()).sum(), x, create_graph=True); "
            "slope.sum().backward()  # blamed",
        ),
    ],
)
def test_an_error_of_a_compiled_backward(kind, says, ending, tmp_path):
    start = "torch.compiler.reset()\nnet = nn.Sequential(mlp(), nn.LayerNorm(4), nn.GELU())\n"
    start += "net = torch.compile(net, backend='aot_eager')\n"
    script = write(tmp_path / "train.py", PRELUDE + start + ending)
    (finding,) = run_script(script).alarms
    assert (finding.kind, says in " ".join(finding.help)) == (kind, True)
    assert script.read_text().split("\n")[finding.blame.line - 1].endswith("# blamed")


@pytest.mark.slow
def test_layers_that_are_built_under_a_watch_still_compile_script_and_pickle(tmp_path):
    source = """
import inspect, pickle
torch.compiler.reset()
net = nn.Sequential(mlp(), nn.ReLU(True), nn.Dropout(0.0, inplace=True))
building = torch.compile(lambda rows: nn.ELU(inplace=True)(net(rows) * 2), backend="eager", fullgraph=True)
def broken_up(rows):
    torch._dynamo.graph_break()
    return nn.ReLU6(inplace=True)(rows * 2)


in_parts = torch.compile(broken_up, backend="eager")
for each in (building, in_parts, torch.jit._script.script(net), pickle.loads(pickle.dumps(net))):
    print(each(x).sum().item())
print(inspect.signature(nn.Dropout))
"""
    script = write(tmp_path / "train.py", PRELUDE + source)
    watched, plain = run_script(script), run_script(script, None)
    assert (watched.error, watched.stdout, watched.findings) == (None, plain.stdout, [])
