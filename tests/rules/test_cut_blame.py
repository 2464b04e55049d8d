"""cut-gradient where several lines could be blamed, in libraries, with gradients of zeros, and in errors."""

import pytest
from rules.programs import assert_quiet, only_alarm, spelt

ACTOR = """
critic = mlp(4, 1)
critic_opt = torch.optim.SGD(critic.parameters(), 0.01)
for step in range(4):
    update(F.mse_loss(critic(y), x[:, :1]), critic_opt)
    policy = Normal(b(a(x)), s.exp())
    action = policy.sample()  #: blame
    log_prob = policy.log_prob(action).sum(1, keepdim=True)
    $
    critic.requires_grad_(True)
"""
FAULTS = {
    "the second of a GAN's two detaches": (
        """
        maker_opt, judge_opt = torch.optim.Adam(a.parameters()), torch.optim.Adam(b.parameters())

        def judged(fake):
            return b(fake.detach())

        for step in range(4):
            fake = a(x)
            update(F.softplus(judged(fake)).mean() + F.softplus(-b(y)).mean(), judge_opt)
            update(F.softplus(-$).mean(), maker_opt)  #: blame
        """,
        *("b(fake.detach())", "judged(fake)"),
    ),
    "log-probabilities that are cut after a rightful sample": (
        """
        for step in range(4):
            choice = Categorical(logits=a(x))
            with torch.set_grad_enabled($):
                picked = choice.sample()
            reward = x.gather(1, picked[:, None])[:, 0]
            log_prob = choice.log_prob(picked).detach()  #: blame
            update(((reward - b(x)[:, 0] - s).square() - reward * log_prob).mean())
        """,
        *("True", "False"),
    ),
    "a sample that a critic judges": (
        ACTOR,
        "update((0.2 * log_prob - critic(action.tanh())).mean())",
        "critic.requires_grad_(False); update((0.2 * log_prob - critic(action)).mean())",
        "update(0.2 * log_prob.mean() - torch.min(critic(action), critic(-action)).mean())",
    ),
    "a model that is copied halfway": (
        """
        model = nn.Sequential(mlp(), mlp())
        opt = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(8):
            if step == 3:
                model = $  #: blame
            update(F.mse_loss(model(x), y))
        """,
        *("copy.deepcopy(model)", "nn.Sequential(mlp(), mlp())"),
    ),
    "gradients of zeros": (
        """
        down, up, width = nn.Parameter(torch.zeros(4, 2)), nn.Parameter(torch.zeros(2, 4)), nn.Parameter(-x[0].abs())
        score = nn.Linear(4, 1)
        opt.add_param_group({"params": [down, up, width, *score.parameters()]})
        for step in range(5):
            hidden = a(x) + s
            hidden = $  #: blame
            update(F.mse_loss(b(hidden), y))
        """,
        *("hidden + x @ down @ up", "hidden * width.clamp(0.1, 2)", "hidden * score(x).softmax(-1)"),
    ),
    "a model that is dead": (
        """
        for step in range(5):
            hidden = (a(x) - 50).relu()  #: blame
            update(F.mse_loss(hidden + s, y))
        """,
    ),
}
LOOK_ALIKES = {
    "a sample whose probability is weighted": (
        ACTOR,
        "update(-(log_prob * critic(action)).mean())",
        "update(-(log_prob * critic(action).detach()).mean())",
        "critic.requires_grad_(False); update(-(log_prob * critic(action)).mean())",
        "critic_opt.zero_grad(); update((critic(action).square() - log_prob * x).mean()); critic_opt.step()",
    ),
    "a flat prior": (
        """
        for step in range(8):
            value = b(a(x)).tanh() + s
            update(F.mse_loss(value, y) - $.sum())
        """,
        *("Uniform(-9, 9).log_prob(value)", "torch.where(value.abs() < 9, 0.0, -math.inf)"),
    ),
    "zeros that pass or are meant": (
        """
        down, up, spare = nn.Parameter(torch.randn(4, 2)), nn.Parameter(torch.zeros(2, 4)), mlp()
        opt.add_param_group({"params": [down, up, *spare.parameters()]})
        for step in range(5):
            hidden = a(x) + s
            update(F.mse_loss(b($), y))
        """,
        "hidden + x @ down @ up",
        "hidden + 0.0 * spare(x)",
        "(spare(x)[:, None] @ y[:, :, None]).softmax(-1)[:, 0] * hidden",
    ),
    "an unused head, and a teacher that is averaged from all of the weights": (
        """
        student = nn.ModuleList([a, b])
        teacher = copy.deepcopy(student).requires_grad_(False)
        for step in range(6):
            update(F.mse_loss(a(x) + s, teacher[0](y)))
            for old, new in zip(teacher.parameters(), student.parameters()):
                $
        """,
        "old.data = 0.9 * old.data + 0.1 * new.data",
        "old.data.lerp_(new.detach(), 0.1)",
        "with torch.no_grad(): old.mul_(0.9).add_(0.1 * new)",
    ),
    "a discriminator whose time has not come": (
        """
        judge_opt, opt = torch.optim.SGD(b.parameters(), 0.1), torch.optim.SGD(a.parameters(), 0.1)
        for step in range(5):
            update(F.mse_loss(a(x), y))
            update((step > 500) * b(y).mean(), judge_opt)
        """,
    ),
    "a line search that converges at once": (
        """
        search = torch.optim.LBFGS([s], line_search_fn="strong_wolfe")

        def closure():
            search.zero_grad()
            (loss := (s - 1) ** 2).backward()
            return loss

        for step in range(5):
            search.step(closure)
        """,
    ),
    "PyTorch's own checkers": (
        """
        point = torch.randn(3, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(torch.sin, (point,), check_forward_ad=True)
        assert torch.autograd.gradgradcheck(lambda t: (t * t).exp(), (point,))
        """,
    ),
}
SCALER = "scaler = torch.amp.GradScaler('cpu')\n"
# The program, the kind, and a part of the advice.
ERRORS = {
    "no inf checks, after a cut": (
        SCALER + "z = a(x).detach()  #: blame\nscaler.scale(b(z).sum()).backward()\n"
        "scaler.step(torch.optim.SGD(a.parameters(), 0.1))",
        *("cut-gradient", "the tensor itself"),
    ),
    "no inf checks, in another model's optimizer": (
        SCALER + "other = torch.optim.SGD(b.parameters(), 0.1)  #: blame\n"
        "scaler.scale(a(x).sum()).backward()\nscaler.step(other)",
        *("cut-gradient", "the weights that the loss uses"),
    ),
    "no inf checks, after clearing": (
        SCALER + "scaler.scale(a(x).sum()).backward()\nopt.zero_grad()  #: blame\nscaler.step(opt)",
        *("stale-grad", "after the update"),
    ),
    "no inf checks, with no pass": (
        SCALER + "scaler.scale(a(x).sum())\nscaler.step(opt)  #: blame",
        "early-step",
        "backward",
    ),
    "a scaled start": (
        "w = torch.ones(3, requires_grad=True) * 2  #: blame\ntorch.optim.SGD([w], 0.1)",
        "cut-gradient",
        "last",
    ),
    "a converted start": ("w = s.double()  #: blame\ntorch.optim.SGD([w], 0.1)", "cut-gradient", "`dtype=`"),
    "a stored output": ("a.last = a(x)  #: blame\ncopy.deepcopy(a)", "graph-leak", "detach"),
    "weight_norm": ("nn.utils.weight_norm(a[0])  #: blame\ncopy.deepcopy(a)", "graph-leak", "parametrizations"),
    "numpy": ("z = a(x)\nz.numpy()  #: blame", "cut-gradient", "keep the computation in torch"),
    "a flag": ("z = a(x)\nz.requires_grad = False  #: blame", "cut-gradient", "detach"),
    "a parameter": ("a[0].weight = a[0].weight * 2  #: blame", "cut-gradient", "functional_call"),
    "an index": ("z = a(x).argmax(1)  #: blame\nz.requires_grad_()", "cut-gradient", "argmax"),
    "no derivative": ("z = a(x) // 2  #: blame\nz.sum().backward()", "cut-gradient", "differentiable"),
}


@pytest.mark.parametrize(("name", "spelling"), spelt(FAULTS))
def test_the_line_to_change_is_blamed(tmp_path, name, spelling):
    only_alarm(tmp_path, FAULTS[name][0], spelling)


@pytest.mark.parametrize(("name", "spelling"), spelt(LOOK_ALIKES))
def test_a_look_alike_is_quiet(tmp_path, name, spelling):
    assert_quiet(tmp_path, LOOK_ALIKES[name][0], spelling)


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_gets_its_cause_and_line(tmp_path, name):
    source, kind, advice = ERRORS[name]
    finding = only_alarm(tmp_path, source, kind=kind)
    assert finding.severity == "error" and advice in " ".join(finding.help)


@pytest.mark.parametrize(
    "cut", ["    return F.mse_loss(guess.detach(), y)", "    with torch.no_grad(): return F.mse_loss(guess, y)"]
)
def test_a_cut_in_shared_code_is_left_alone(tmp_path, cut):
    source = "def score(guess):\n$\nguess = a(x)\nscore(guess)\nloss = 2 * score(guess)  #: blame\nupdate(loss)"
    finding = only_alarm(tmp_path, source, cut)
    assert finding.remedies == [] and "Leave the cut itself" in finding.help[0]


def test_a_cut_in_a_model_that_was_also_run_for_a_look_is_blamed_itself(tmp_path):
    source = "def model(t):\n    return a(t).detach()  #: blame\nprint(model(y).shape)\nupdate(model(x).sum())"
    assert only_alarm(tmp_path, source).remedies


def test_a_straight_through_estimator_is_not_taken_out(tmp_path):
    source = """
        for step in range(4):
            z = a(x) + s
            update(F.mse_loss(z + (b(y) - z).detach(), y))  #: blame
    """
    finding = only_alarm(tmp_path, source)
    assert finding.remedies == [] and "a term of their own" in finding.help[0]


def test_gradients_that_are_cleared_too_soon_are_not_put_down_to_a_teacher(tmp_path):
    source = """
        teacher = copy.deepcopy(a).requires_grad_(False)
        for step in range(5):
            F.mse_loss(b(a(x)) + s, teacher(y)).backward()
            opt.zero_grad()  #: blame
            opt.step()
    """
    only_alarm(tmp_path, source, kind="stale-grad")


def test_a_tensor_that_is_bound_anew_is_said_to_be_replaced(tmp_path):
    source = """
        w = torch.randn(4, requires_grad=True)
        opt = torch.optim.SGD([w], 0.1)
        for step in range(5):
            update((w * w).sum())
            w = w.detach().clamp(-1, 1).requires_grad_()  #: blame
    """
    assert "replaced after the optimizer was built" in only_alarm(tmp_path, source).message


LIBRARY = """
import torch

def scaled(x, weight):
    return x * weight.detach().exp()

@torch.no_grad()
def similarity(x, y):
    return (x * y).mean()
"""


@pytest.mark.parametrize(
    ("loss", "line", "advice"),
    [
        ("cut_layers.scaled(b(a(x)), s).mean()", 5, "the fault is inside"),
        ("F.mse_loss(out := b(a(x)) + s, y) - cut_layers.similarity(out, y)", 7, "a differentiable form"),
    ],
)
def test_a_cut_in_a_library_shows_its_line(tmp_path, loss, line, advice):
    (tmp_path / "cut_layers.py").write_text(LIBRARY)
    source = "import cut_layers\nfor step in range(4):\n    update($)  #: blame"
    finding = only_alarm(tmp_path, source, loss, libraries=["cut_layers.py"])
    assert line in [event.line for event in finding.events if event.in_library]
    assert finding.remedies == [] and advice in " ".join(finding.help)


def test_a_run_that_a_limit_ends_still_warns(tmp_path):
    import torch

    from gradblame.session.session import Session, Stop
    from gradblame.settings import Options

    first, second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)
    session = Session(Options(steps=3))
    session.start()
    try:
        optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], 0.1)
        with pytest.raises(Stop):
            for _ in range(9):
                optimizer.zero_grad()
                second(first(torch.ones(2)).detach()).sum().backward()
                optimizer.step()
    finally:
        report = session.stop("steps")
    assert [(finding.kind, finding.severity) for finding in report.findings] == [("cut-gradient", "warning")]
