"""cut-gradient, however it is spelt, and its look-alikes."""

import pytest
from rules.programs import assert_quiet, only_alarm, spelt

FAULTS = {
    "a term that is added as a number": (
        """
        def through(*values):
            return {"kept": list(values)}["kept"][0]

        for step in range(4):
            out = b(a(x))
            number = through((out.abs().mean() * s.exp()).item())  #: blame
            update(F.mse_loss(out, y) + s + $)
        """,
        *("number", "0.25 * number", "number / 16", "math.sqrt(number + 1)", "torch.tensor(number)"),
    ),
    "a term that is computed in NumPy": (
        """
        def roughness(out):
            return float(np.abs(np.diff(out.detach().numpy())).mean())  #: blame

        for step in range(4):
            out = b(a(x)) + s
            update(F.mse_loss(out, y) + $)
        """,
        *("roughness(out)", "0.1 * torch.tensor(roughness(out))"),
    ),
    "a weight that goes through math": (
        """
        from math import exp as grow
        for step in range(4):
            factor = $  #: blame
            update(F.mse_loss(b(a(x)), y) * factor + s)
        """,
        *("math.exp(-s)", "grow(-s)", "1 / (2 * grow(s) ** 2)"),
    ),
    "features that go through NumPy": (
        """
        from torch import FloatTensor, from_numpy
        Tensor = torch.FloatTensor

        def wrap(array):
            make = torch.from_numpy
            return make(array)

        for step in range(4):
            array = np.tanh(a(x).detach().numpy())  #: blame
            update(F.mse_loss(b($(array)) + s, y))
        """,
        *("torch.from_numpy", "from_numpy", "FloatTensor", "Tensor", "torch.FloatTensor", "torch.as_tensor"),
        *("getattr(torch, 'FloatTensor')", "wrap", "(lambda array: next(map(torch.from_numpy, [array])))"),
    ),
    "a loss that is made of numbers": (
        """
        for step in range(2):
            numbers = [F.mse_loss(a(row), y[0]).item() for row in x]  #: blame
            update($)
        """,
        *("torch.tensor(numbers).mean()", "torch.tensor(sum(numbers) / 16)", "torch.tensor(np.median(numbers))"),
    ),
    "a sample, beside a penalty on the weights": (
        """
        for step in range(4):
            mean = a(x)
            z = $  #: blame
            decay = sum(p.square().sum() for p in a.parameters())
            update(F.mse_loss(b(z - s), x) + mean.square().mean() + 1e-3 * decay)
        """,
        *("Normal(mean, 1.0).sample()", "torch.normal(mean, 1.0)"),
    ),
    "a sample whose probability is merely added": (
        """
        for step in range(4):
            posterior = $
            z = posterior.sample()  #: blame
            update(F.mse_loss(b(z), x) + (posterior.log_prob(z).sum() - Normal(0.0, 1.0).log_prob(z).sum()))
        """,
        *("Normal(a(x), s.exp())", "torch.distributions.Independent(Normal(a(x), s.exp()), 1)"),
    ),
    "a branch that comes into use, cut": (
        """
        for step in range(14):
            out = a(x) + s
            if step >= 8:
                out = out + b(x).detach()  #: blame
            update(F.mse_loss(out, y))
        """,
    ),
    "a model that is made again after its optimizer": (
        """
        def build():
            return mlp()

        a = $  #: blame
        for step in range(4):
            update(F.mse_loss(b(a(x)) + s, y))
        """,
        *("build()", "copy.deepcopy(a)"),
    ),
}

LOOK_ALIKES = {
    "an accuracy that is logged before a constant is added": (
        """
        for step in range(6):
            out = b(a(x)) + s
            accuracy = (out.argmax(1) == labels).float().mean().item()
            shown = out.detach().numpy()
            update(F.cross_entropy(out, labels) + $)
        """,
        *("1e-8", "0.5 * math.log(2 * math.pi)", "torch.tensor(np.log(2.0))", "step / 10 * out.square().mean()"),
    ),
    "a constant that follows a schedule": (
        """
        for step in range(6):
            out = b(a(x)) + s
            error, sigma = F.mse_loss(out, y), 1 + step / 7
            aside = $
            update(error / sigma**2 + math.log(sigma))
        """,
        *("error.item()", "torch.as_tensor(torch.cdist(out, y).detach().numpy().argmin(1))"),
    ),
    "a weight that is logged, and a schedule": (
        """
        for step in range(6):
            shown = float(s)
            update(F.mse_loss(b(a(x)), y) * math.exp(-step / 7) + s.square() + s)
        """,
    ),
    "data that requires grad, after a plot": (
        """
        for step in range(6):
            out = a(x)
            plotted = out.detach().numpy()
            batch = torch.tensor(np.random.default_rng(step).normal(size=(16, 4)).astype("f"), requires_grad=True)
            update(F.mse_loss(b(batch) + out + s, y))
        """,
    ),
    "a sample that is scored": (
        """
        for step in range(4):
            mean = a(x) + s
            action = Normal(mean, 1.0).sample()
            reward = -(action - y).square().sum(1)
            critic = F.mse_loss(b(action).sum(1), reward)
            update(critic - ($.sum(1) * reward).mean())
        """,
        *("Normal(mean, 1.0).log_prob(action)", "(action * mean - mean**2 / 2)", "(-(mean + -action) ** 2)"),
    ),
    "a state that is truncated into a new leaf": (
        """
        cell, mixing = nn.LSTMCell(4, 4), nn.Parameter(torch.eye(4))
        opt.add_param_group({"params": [*cell.parameters(), mixing]})
        for step in range(4):
            h, loss, masked = torch.zeros(16, 4), s, mixing.tril()
            for t in range(4):
                if t == 2:
                    h = h.detach().requires_grad_()
                h = $
                loss = loss + F.mse_loss(b(h), y)
            update(loss)
        """,
        *("cell(a(x), (F.dropout(h * 0.9).tanh(), h))[0]", "(x + h @ masked).tanh()"),
    ),
    "a constructor that is also used as a type": (
        """
        from torch import DoubleTensor
        Tensor = torch.FloatTensor
        assert isinstance(Tensor(2), Tensor) and x.type(DoubleTensor).type(torch.FloatTensor).dtype is x.dtype
        assert [torch.FloatTensor][0] is Tensor and torch.FloatTensor.dtype is x.dtype
        import pickle
        assert pickle.loads(pickle.dumps({"transform": torch.from_numpy}))["transform"](np.ones(2)).sum() == 2
        assert b"gradblame" not in pickle.dumps(torch.from_numpy)
        """,
    ),
}


@pytest.mark.parametrize(("name", "spelling"), spelt(FAULTS))
def test_the_cut_is_blamed(tmp_path, name, spelling):
    only_alarm(tmp_path, FAULTS[name][0], spelling)


@pytest.mark.parametrize(("name", "spelling"), spelt(LOOK_ALIKES))
def test_a_look_alike_is_quiet(tmp_path, name, spelling):
    assert_quiet(tmp_path, LOOK_ALIKES[name][0], spelling)
