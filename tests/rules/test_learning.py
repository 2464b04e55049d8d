"""Weights that don't learn and clips that don't clip, with the correct programs that resemble them."""

import textwrap

import pytest
import torch
from scripts import run_script
from torch import nn

from gradblame.render.terminal import format_summary

PRELUDE = """\
import itertools

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import SGD, Adam, lr_scheduler

x, y = torch.randn(16, 4), torch.randn(16, 4)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def train(opt, loss, steps=30, after=lambda: None):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()
        after()
"""
OWNER = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.head = nn.Linear(4, 4)
                {}

            def forward(self, h):
                {}
                return self.head(h)

        net = Net()
        train(Adam(net.parameters()), lambda: F.mse_loss(net(x), y))
"""
CLIPPED = """
        m = mlp()
        opt = SGD(m.parameters(), 0.05)
        scaler = torch.amp.GradScaler("cpu")
        for step in range(12):
            {}
"""


def clipped(*lines):
    return CLIPPED.format("\n            ".join(lines))


BACKWARD, SCALED = "F.mse_loss(m(x), y).backward()", "scaler.scale(F.mse_loss(m(x), y)).backward()"
# Each with words that its advice must have.
FAULTS = {
    ("lost-update", "layers in a list", "nn.ModuleList"): OWNER.format(
        "self.layers = [mlp() for _ in range(2)]  # blamed", "h = self.layers[1](self.layers[0](h))"
    ),
    ("lost-update", "layers in a dict", "nn.ModuleDict"): OWNER.format(
        "self.parts = {'a': mlp()}  # blamed", "h = self.parts['a'](h)"
    ),
    ("lost-update", "parameters in a list", "nn.ParameterList"): OWNER.format(
        "self.gains = [nn.Parameter(torch.ones(4))]  # blamed", "h = h * self.gains[0]"
    ),
    ("lost-update", "a plain tensor", "nn.Parameter"): OWNER.format(
        "self.gain = torch.ones(4, requires_grad=True)  # blamed", "h = h * self.gain"
    ),
    ("lost-update", "a layer built in forward", "__init__"): OWNER.format("", "h = nn.Linear(4, 4)(h)  # blamed"),
    ("lost-update", "a layer built at the first call", "optimizer"): OWNER.format(
        "self.late = None",
        "self.late = self.late or nn.Linear(4, 4)  # blamed\n                h = self.late(h)",
    ),
    ("lost-update", "a critic that is left out", "give them to `opt`"): """
        actor, critic = mlp(), mlp(4, 1)
        opt = Adam(actor.parameters())  # blamed
        train(opt, lambda: F.mse_loss(actor(x), y) + 0.5 * critic(x).square().mean())
    """,
    ("lost-update", "two optimizers of one network", "give them to `second`"): """
        a, b = mlp(), mlp()
        first = Adam(a.parameters())
        second = Adam(a.parameters())  # blamed
        for _ in range(10):
            for net, opt in ((a, first), (b, second)):
                opt.zero_grad()
                if net is a:
                    net(x).square().mean().backward()
                else:
                    net(y).square().mean().backward()
                opt.step()
    """,
    ("lost-update", "an optimizer made while all was frozen", "give them to `opt`"): """
        m = mlp().requires_grad_(False)
        opt = Adam([{"params": [p for p in m.parameters() if p.requires_grad]}])  # blamed
        m.requires_grad_(True)
        train(opt, lambda: F.mse_loss(m(x), y))
    """,
    ("lost-update", "layers that are unfrozen late", "add_param_group"): """
        m = mlp()
        m[0].requires_grad_(False)
        opt = Adam([p for p in m.parameters() if p.requires_grad])  # blamed
        for steps in (120, 60):
            train(opt, lambda: F.mse_loss(m(x), y), steps)
            m.requires_grad_(True)
    """,
    ("lost-update", "layers that are unfrozen early", "add_param_group"): """
        m = mlp()
        m[0].requires_grad_(False)
        opt = Adam(m[2].parameters())  # blamed
        for _ in range(2):
            train(opt, lambda: F.mse_loss(m(x), y), 15)
            m.requires_grad_(True)
    """,
    ("lost-update", "an iterator that was used up", "give them to `opt`"): """
        body, head = mlp(), mlp()
        weights = body.parameters()
        print(sum(each.numel() for each in weights))
        opt = Adam([{"params": weights}, {"params": head.parameters()}])  # blamed
        train(opt, lambda: F.mse_loss(head(body(x)), y))
    """,
    ("lost-update", "a rate of 0 that is loaded from a finished run", "`lr`"): """
        m = mlp()
        first = Adam(m.parameters())
        train(first, lambda: F.mse_loss(m(x), y))
        first.param_groups[0]["lr"] = 0
        second = Adam(m.parameters())  # blamed
        second.load_state_dict(first.state_dict())
        train(second, lambda: F.mse_loss(m(x), y))
    """,
    ("cut-gradient", "a residual with no graph to the weights", "create_graph"): """
        m = mlp()

        def loss():
            at = x.clone().requires_grad_()
            (slope,) = torch.autograd.grad(m(at).sum(), at)  # blamed
            return (slope - at.cos()).square().mean() + m(y).square().mean()

        train(Adam(m.parameters()), loss)
    """,
    ("bad-clip", "a clip in the first micro-batch of two", "before"): clipped(
        BACKWARD,
        "if step % 2 == 0: clip_grad_norm_(m.parameters(), 0.1)  # blamed",
        "if step % 2 == 1: opt.step(), opt.zero_grad()",
    ),
    ("lost-update", "no step", "`opt.step()`"): """
        def main():
            m = mlp()
            opt = Adam(m.parameters())  # blamed
            for _ in range(10):
                opt.zero_grad()
                F.mse_loss(m(x), y).backward()
                opt.step

        main()
    """,
    ("lost-update", "one of two optimizers is never stepped", "`second.step()`"): """
        a, b = mlp(), mlp()
        first = Adam(a.parameters())
        second = Adam(b.parameters())  # blamed
        train(first, lambda: F.mse_loss(b(a(x)), y), after=second.zero_grad)
    """,
    ("lost-update", "a rate of 0", "`lr`"): """
        m = mlp()
        opt = Adam(m.parameters(), lr=0)  # blamed
        train(opt, lambda: F.mse_loss(m(x), y))
    """,
    ("lost-update", "a warm-up that is never stepped", "scheduler's `step()`"): """
        m = mlp()
        opt = Adam(m.parameters())
        schedule = lr_scheduler.LambdaLR(opt, lambda step: min(step / 10, 1.0))  # blamed
        train(opt, lambda: F.mse_loss(m(x), y))
    """,
    ("lost-update", "a schedule that ends late in a long run", "ends too early"): """
        m = mlp()
        opt = SGD(m.parameters(), 0.01)
        schedule = lr_scheduler.LinearLR(opt, 1.0, 0.0, total_iters=150)  # blamed
        train(opt, lambda: F.mse_loss(m(x), y), 300, schedule.step)
    """,
    ("lost-update", "bfloat16 weights at a small rate", "float32"): """
        m = mlp().bfloat16()
        opt = Adam(m.parameters(), 1e-5)  # blamed
        train(opt, lambda: F.mse_loss(m(x.bfloat16()).float(), y))
    """,
    ("lost-update", "float16 weights under GradScaler", "float32"): """
        m, scaler = mlp().half(), torch.amp.GradScaler("cpu", init_scale=2.0)
        opt = SGD(m.parameters(), 0.1)  # blamed
        scaler.scale(m(x.half()).float().mean()).backward()
        scaler.step(opt)
    """,
    ("bad-clip", "before backward", "just before the update"): clipped(
        "opt.zero_grad()", "clip_grad_norm_(m.parameters(), 1.0)  # blamed", BACKWARD, "opt.step()"
    ),
    ("bad-clip", "before backward, on zeros", "just before the update"): clipped(
        "opt.zero_grad(set_to_none=False)", "clip_grad_norm_(m.parameters(), 1.0)  # blamed", BACKWARD, "opt.step()"
    ),
    ("bad-clip", "by value, after the update", "just before the update"): clipped(
        "opt.zero_grad()", BACKWARD, "opt.step()", "clip_grad_value_(m.parameters(), 0.1)  # blamed"
    ),
    ("bad-clip", "before unscale_", "`scaler.unscale_(opt)`"): clipped(
        *("opt.zero_grad()", SCALED, "clip_grad_norm_(m.parameters(), 1.0)  # blamed"),
        *("scaler.step(opt)", "scaler.update()"),
    ),
    ("bad-clip", "unscale_ in each micro-batch", "only in the batch that updates"): clipped(
        SCALED, "scaler.unscale_(opt)  # blamed"
    ),
    ("bad-clip", "before each backward of an accumulation", "just before the update"): clipped(
        "clip_grad_norm_(m.parameters(), 1.0)  # blamed", BACKWARD, "if step % 3 == 2: opt.step(); opt.zero_grad()"
    ),
    ("bad-clip", "of another network", "the weights that are trained"): "\n        other = mlp()"
    + clipped("opt.zero_grad()", BACKWARD, "clip_grad_norm_(other.parameters(), 1.0)  # blamed", "opt.step()"),
    ("lost-update", "no step after a clip", "`opt.step()`"): clipped(
        "opt.zero_grad()", BACKWARD, "clip_grad_norm_(m.parameters(), 1.0)"
    ).replace("0.05)", "0.05)  # blamed"),
    ("lost-update", "an update by hand that rebinds its variable", "in place"): """
        m = mlp()
        for _ in range(10):
            m.zero_grad()
            F.mse_loss(m(x), y).backward()
            with torch.no_grad():
                for p in m.parameters():
                    p = p - 0.1 * p.grad  # blamed
    """,
    ("lost-update", "a decay for each epoch that is applied to each batch", "ends too early"): """
        m = mlp()
        opt = Adam(m.parameters())
        schedule = lr_scheduler.StepLR(opt, 2, 0.1)  # blamed
        train(opt, lambda: F.mse_loss(m(x), y), 60, schedule.step)
    """,
    ("bad-clip", "a spent iterator", "`weights` is an iterator"): """
        a, b = mlp(), mlp()
        weights = itertools.chain(a.parameters(), b.parameters())
        opt = Adam(weights)
        for _ in range(6):
            opt.zero_grad()
            F.mse_loss(b(a(x)), y).backward()
            clip_grad_norm_(weights, 1.0)  # blamed
            opt.step()
    """,
    ("bad-clip", "after an update by hand", "just before the update"): """
        m = mlp()
        for _ in range(8):
            m.zero_grad()
            F.mse_loss(m(x), y).backward()
            with torch.no_grad():
                for p in m.parameters():
                    p -= 0.1 * p.grad
            clip_grad_norm_(m.parameters(), 1.0)  # blamed
    """,
    ("stale-grad", "an update by hand, clipped and never cleared", ".grad = None"): """
        m = mlp()
        for _ in range(8):
            F.mse_loss(m(x), y).backward()  # blamed
            clip_grad_norm_(m.parameters(), 0.25)
            for p in m.parameters():
                p.data.add_(p.grad, alpha=-0.01)
    """,
}
CORRECT = {
    "a slope as the target of another network": """
        m, other = mlp(), mlp()

        def loss():
            at = x.clone().requires_grad_()
            (slope,) = torch.autograd.grad(m(at).sum(), at)
            return (slope - other(at)).square().mean() + m(y).square().mean()

        train(Adam([*m.parameters(), *other.parameters()]), loss)
    """,
    "an empty group, and a teacher in eval mode": """
        teacher, student = mlp().eval(), mlp()
        opt = Adam([{"params": student.parameters()}, {"params": []}])
        train(opt, lambda: F.mse_loss(student(x), teacher(x)))
    """,
    "fixed features that are switched along with a critic": """
        maker, features, head = mlp(), mlp(), mlp()
        critic = nn.Sequential(features, head)
        making, judging = Adam(maker.parameters()), Adam(head.parameters())
        for step in range(40):
            critic.requires_grad_(False)
            train(making, lambda: critic(maker(x)).mean(), 1)
            if step >= 10:
                critic.requires_grad_(True)
                train(judging, lambda: F.mse_loss(critic(x), y), 1)
    """,
    "layers that are unfrozen and handed to the optimizer": """
        m = mlp()
        m[0].requires_grad_(False)
        opt = Adam(m[2].parameters())
        train(opt, lambda: F.mse_loss(m(x), y), 120)
        m.requires_grad_(True)
        opt.add_param_group({"params": m[0].parameters()})
        train(opt, lambda: F.mse_loss(m(x), y), 60)
    """,
    "a penalty that is added after the clip": clipped(
        "opt.zero_grad()",
        BACKWARD,
        "clip_grad_norm_(m.parameters(), 0.1)",
        "sum(p.abs().sum() for p in m.parameters()).backward()",
        "opt.step()",
    ),
    "a backbone that is left out": """
        backbone, head = mlp(), mlp()
        train(Adam(head.parameters()), lambda: F.mse_loss(head(backbone(x)), y))
    """,
    "a teacher that runs with a graph": """
        teacher, student = mlp(), mlp()
        train(Adam(student.parameters()), lambda: F.mse_loss(student(x), y) + F.mse_loss(student(x), teacher(x)))
    """,
    "a teacher that is hidden in a list": OWNER.format("self.hidden = [mlp().eval()]", "h = self.hidden[0](h)"),
    "a list beside the registered layers": OWNER.format(
        "self.body = mlp()\n                self.order = [self.body]", "h = self.order[0](h)"
    ),
    "a list whose weights the optimizer is given": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.head, self.layers = nn.Linear(4, 4), [mlp()]

        net = Net()
        opt = Adam([*net.parameters(), *net.layers[0].parameters()])
        train(opt, lambda: F.mse_loss(net.head(net.layers[0](x)), y))
    """,
    "a multiplier that is updated by hand every tenth step": """
        m, multiplier = mlp(), nn.Parameter(torch.ones(()))
        opt = Adam(m.parameters())
        for step in range(40):
            opt.zero_grad()
            (F.mse_loss(m(x), y) + multiplier.square()).backward()
            opt.step()
            if step % 10 == 9:
                multiplier.data -= 0.01 * multiplier.grad
                multiplier.grad = None
    """,
    "saliency maps of a fixed model between steps": """
        m, judge = mlp(), mlp()
        def explain():
            image = x.clone().requires_grad_()
            judge(image).sum().backward()
            return image.grad.abs()
        train(Adam(m.parameters()), lambda: F.mse_loss(m(x), y), after=explain)
    """,
    "a penalty on all weights, of which only the head's are trained": """
        m = mlp()
        train(Adam(m[2].parameters()), lambda: F.mse_loss(m(x), y) + sum(p.square().sum() for p in m.parameters()))
    """,
    "fast weights from .grad, with an outer update now and then": """
        m = mlp()
        for step in range(30):
            m.zero_grad()
            F.mse_loss(m(x), y).backward()
            with torch.no_grad():
                fast = [p - 0.1 * p.grad for p in m.parameters()]
                if step % 10 == 9:
                    for p, new in zip(m.parameters(), fast):
                        p.copy_(new)
    """,
    "one update for many batches": """
        m = mlp()
        opt = Adam(m.parameters())
        for _ in range(40):
            F.mse_loss(m(x), y).backward()
        opt.step()
    """,
    "an optimizer for a later phase": """
        a, b = mlp(), mlp()
        first, second = Adam(b.parameters()), Adam(a.parameters())
        train(first, lambda: F.mse_loss(b(a(x)), y), 70)
        train(second, lambda: F.mse_loss(b(a(x)), y), 3)
    """,
    "a schedule that ends at 0": """
        m = mlp()
        opt = SGD(m.parameters(), 0.01)
        train(opt, lambda: F.mse_loss(m(x), y), 60, lr_scheduler.LinearLR(opt, 1.0, 0.0, total_iters=55).step)
    """,
    "a cycle that touches 0": """
        m = mlp()
        opt = SGD(m.parameters(), 0.01)
        train(opt, lambda: F.mse_loss(m(x), y), 129, lr_scheduler.LambdaLR(opt, lambda step: step % 4 / 3).step)
    """,
    "a group that is frozen by its rate": """
        m = mlp()
        opt = SGD([{"params": m[0].parameters(), "lr": 0.0}, {"params": m[2].parameters()}], 0.01)
        train(opt, lambda: F.mse_loss(m(x), y))
    """,
    "bfloat16 weights at a rate that moves them": """
        m = mlp().bfloat16()
        train(Adam(m.parameters(), 1e-2), lambda: F.mse_loss(m(x.bfloat16()).float(), y))
    """,
    "bfloat16 weights with float32 masters": """
        m = mlp().bfloat16()
        masters = [p.detach().float().requires_grad_() for p in m.parameters()]
        opt = Adam(masters, 1e-5)
        for _ in range(30):
            m.zero_grad()
            F.mse_loss(m(x.bfloat16()).float(), y).backward()
            for master, p in zip(masters, m.parameters()):
                master.grad = p.grad.float()
            clip_grad_norm_(masters, 1.0)
            opt.step()
            for master, p in zip(masters, m.parameters()):
                p.data.copy_(master.data)
    """,
    "a clip in its place": clipped(
        *("opt.zero_grad()", SCALED, "scaler.unscale_(opt)", "clip_grad_value_(m.parameters(), 0.1)"),
        *("scaler.step(opt)", "scaler.update()"),
    ),
    "a limit that carries the scale too": clipped(
        *("opt.zero_grad()", SCALED, "clip_grad_norm_(m.parameters(), 0.5 * scaler.get_scale())"),
        *("scaler.step(opt)", "scaler.update()"),
    ),
    "the norm is read after the update": clipped(
        "opt.zero_grad()", BACKWARD, "opt.step()", "norm = clip_grad_norm_(m.parameters(), 1e9)"
    ),
    "a second clip that finds nothing": clipped(
        *("opt.zero_grad()", BACKWARD, "clip_grad_norm_(m.parameters(), 1.0)", "clip_grad_norm_([], 1.0)"),
        "opt.step()",
    ),
    "a clip after each micro-batch": clipped(
        BACKWARD, "clip_grad_norm_(m.parameters(), 1.0)", "if step % 3 == 2: opt.step(); opt.zero_grad()"
    ),
    "only the critic is clipped, after the generator's update": """
        maker, critic = mlp(), mlp(4, 1)
        first, second = Adam(maker.parameters()), Adam(critic.parameters())
        for _ in range(8):
            first.zero_grad()
            second.zero_grad()
            F.mse_loss(maker(x), y).backward()
            critic(x).square().mean().backward()
            first.step()
            clip_grad_norm_([*maker.parameters(), *critic.parameters()], 1.0)
            second.step()
    """,
}


@pytest.fixture
def script(tmp_path):
    def written(source):
        (tmp_path / "train.py").write_text(PRELUDE + textwrap.dedent(source))
        return tmp_path / "train.py"

    return written


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[1])
def test_the_fault_is_blamed_with_advice(script, fault):
    path = script(FAULTS[fault])
    (finding,) = run_script(path).alarms
    assert finding.kind == fault[0]
    assert "# blamed" in path.read_text().splitlines()[finding.blame.line - 1]
    assert fault[2] in " ".join(finding.help)


@pytest.mark.parametrize("name", CORRECT)
def test_the_look_alike_is_quiet(script, name):
    outcome = run_script(script(CORRECT[name]))
    assert (outcome.error, [finding.message for finding in outcome.alarms]) == (None, [])


def test_a_backbone_that_is_left_out_is_a_note_and_counts_as_unmoved(script):
    outcome = run_script(script(CORRECT["a backbone that is left out"]))
    assert [(finding.kind, finding.severity) for finding in outcome.findings] == [("lost-update", "note")]
    assert "4 of 8 trainable weights moved." in format_summary(outcome.report)


def test_an_idle_optimizer_over_weights_of_the_same_shapes_hides_nothing(script):
    """As one from a notebook's earlier cell."""
    earlier = torch.optim.SGD(nn.Linear(4, 4).parameters())
    path = script("""
        first, left_out = nn.Linear(4, 4), nn.Linear(4, 4)
        train(SGD(first.parameters(), 0.1), lambda: F.mse_loss(left_out(first(x)), y))
    """)
    outcome = run_script(path)
    assert [(finding.kind, finding.severity) for finding in outcome.findings] == [("lost-update", "note")]
    assert "2 of 4 trainable weights moved." in format_summary(outcome.report)
    del earlier


def test_updates_that_cancel_in_a_sum_still_count_as_a_move(script):
    path = script("""
        pair = nn.Parameter(torch.full([2], 1.5))
        train(SGD([pair], 2**-10), lambda: pair[0] - pair[1])
    """)
    assert "1 of 1 trainable weight moved." in format_summary(run_script(path).report)


def test_the_summary_says_how_many_moved_and_claims_nothing_at_level_light(script):
    path = script(CORRECT["a clip in its place"])
    assert "4 of 4 trainable weights moved." in format_summary(run_script(path).report)
    assert "moved" not in format_summary(run_script(path, "light").report)
