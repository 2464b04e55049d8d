"""The edits that remedies give, with no trial."""

from __future__ import annotations

from collections.abc import Callable
from difflib import ndiff
from pathlib import Path

import pytest
from support import write

from gradblame.repair import recipes
from gradblame.repair.drafts import Project
from gradblame.repair.edits import apply
from gradblame.report import remedies as r
from gradblame.report.kinds import Kind
from gradblame.report.model import Finding
from gradblame.source.ownership import Ownership
from gradblame.source.syntax import source_nodes


class Script:
    def __init__(self, folder: Path, text: str) -> None:
        write(folder / "train.py", text)
        self.project = Project(Ownership(), str(folder))

    def at(self, text: str, nth: int = 0) -> r.Span:
        spans = {piece.span for piece in source_nodes(self.project.file("train.py")) if piece.text == text}
        return sorted(spans, key=lambda span: (span.line, span.column))[nth]

    def calls(self, *texts: str) -> list[r.Span]:
        return [self.at(text) for text in texts]

    def offers(self, remedy: r.Remedy, kind: Kind = "stale-graph", names: tuple[str, ...] = ()) -> list[str]:
        """The script after each candidate."""
        finding = Finding(kind, "error", "", names=list(names), remedies=[remedy])
        found = recipes.candidates(finding, self.project)
        return [apply(self.project, candidate.edits).file("train.py").data.decode() for _, candidate in found]

    def changes(self, remedy: r.Remedy, kind: Kind = "stale-graph") -> list[str]:
        """The lines that each candidate adds."""
        old = self.project.file("train.py").lines
        added = (
            [line[2:] for line in ndiff(old, new.split("\n")) if line[0] == "+"] for new in self.offers(remedy, kind)
        )
        return ["\n".join(lines) for lines in added]


Make = Callable[[str], Script]


@pytest.fixture
def script(tmp_path: Path) -> Make:
    return lambda text: Script(tmp_path, text)


@pytest.mark.parametrize(
    ("source", "write_at", "expected"),
    [
        ("x /= a + b  # scale", "x /= a + b", "x = x / (a + b)  # scale"),
        ("x += a * b", "x += a * b", "x = x + a * b"),
        ("x -= (a - b)", "x -= (a - b)", "x = x - (a - b)"),
        ("(x) += 2", "(x) += 2", "x = x + (2)"),
        ("x **= 2", "x **= 2", "x = x ** 2"),
        ("self.h *= 2", "self.h *= 2", "self.h = self.h * 2"),
        ("x.add_(y, alpha=2)", "x.add_(y, alpha=2)", "x = x.add(y, alpha=2)"),
        ("x.mul_(a).add_(b)", "x.mul_(a).add_(b)", "x = x.mul(a).add(b)"),
        ("x.mul_(a).add_(b)", "x.mul_(a)", "x = x.mul(a).add(b)"),
        ("y = f(x).clamp_(0)", "f(x).clamp_(0)", "y = f(x).clamp(0)"),
        ("torch.relu_(x)", "torch.relu_(x)", "x = torch.relu(x)"),
        ("torch.add(a, b, out=x)", "torch.add(a, b, out=x)", "x = torch.add(a, b)"),
        ("y = F.relu(x, inplace=True)", "F.relu(x, inplace=True)", "y = F.relu(x)"),
        ("F.leaky_relu(x, 0.2, True)", "F.leaky_relu(x, 0.2, True)", "x = F.leaky_relu(x, 0.2)"),
        ("x[:, 0] = 0", "x[:, 0]", "x = x.clone()"),
        ("x[1:] *= 2", "x[1:] *= 2", "x = x.clone()"),
        ("x.fill_(1)", "x.fill_(1)", "x = x.clone()"),
        ("y = library_layer(x)", "library_layer(x)", "y = library_layer(x.clone())"),
    ],
)
def test_a_write_is_made_out_of_place(script: Make, source: str, write_at: str, expected: str) -> None:
    s = script(f"{source}\nuse(x)\n")
    assert s.changes(r.OutOfPlace(s.calls(write_at), "x"))[0] == expected


@pytest.mark.parametrize("update", ["p -= p.grad", "p.sub_(p.grad)"])
def test_a_name_that_nothing_reads_again_is_not_rebound(script: Make, update: str) -> None:
    s = script(f"for p in parameters:\n    {update}\nfor p in parameters:\n    print(p)\n")
    assert s.changes(r.OutOfPlace(s.calls(update), "p")) == []


@pytest.mark.parametrize(("source", "copies"), [("y = tidy(x)", True), ("tidy(x)", False)])
def test_a_call_that_is_made_for_its_write_gets_no_copy(script: Make, source: str, copies: bool) -> None:
    s = script(f"{source}\nuse(x)\n")
    assert any("x.clone()" in each for each in s.changes(r.OutOfPlace(s.calls("tidy(x)"), "x"))) == copies


def test_one_copy_serves_a_run_of_writes(script: Make) -> None:
    s = script("x = f()\nx[0] = 0\nx[-1] = 0\nuse(x)\n")
    assert s.offers(r.OutOfPlace(s.calls("x[-1]"), "x"))[0].startswith("x = f()\nx = x.clone()\nx[0]")


def test_the_constructor_of_the_module_that_wrote_comes_first(script: Make) -> None:
    s = script("""
        class Net:
            def __init__(self):
                self.first = nn.ReLU(inplace=True)
                self.second = nn.LeakyReLU(0.1, True)
            def forward(self, x):
                return self.second(x)
    """)
    changes = s.changes(r.OutOfPlace(s.calls("self.second(x)"), "x", "leaky_relu"))
    assert [change.strip() for change in changes[:2]] == ["self.second = nn.LeakyReLU(0.1)", "self.first = nn.ReLU()"]


LOOP = """
    import torch
    from cells import Neuron
    for batch in data:
        loss.backward()
        opt.step()
        log()
"""


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([r.State("h"), r.State("c")], ["h, c = h.detach(), c.detach()"]),
        ([r.State(f"s[{i}]", None, "tuple", "s") for i in (0, 1)], ["s = tuple(t.detach() for t in s)"]),
        ([r.State("s[0]", None, "list", "s")], ["s[:] = [t.detach() for t in s]"]),
        ([r.State("s['a']", None, "dict", "s")], ["s.update({key: t.detach() for key, t in s.items()})"]),
        (
            [r.State(f"s[{i}][0]", None, "tuple", f"s[{i}]") for i in (0, 1)],
            ["s = type(s)(tuple(t.detach() for t in part) for part in s)"],
        ),
        (
            [r.State(f"net.cells[{i}].v", model="net", owner_class="Neuron", attribute="v") for i in range(3)],
            [
                "for module in net.modules():",
                "    if isinstance(module, Neuron):",
                "        module.v = module.v.detach()",
            ],
        ),
    ],
)
def test_state_is_detached_after_the_update(script: Make, states: list[r.State], expected: list[str]) -> None:
    s = script(LOOP)
    first = s.offers(r.DetachState(states, ["s"], s.calls("loss.backward()"), s.calls("opt.step()")))[0]
    assert first.endswith("\n    ".join(["opt.step()", *expected, "log()\n"]))


def test_under_accumulation_state_is_detached_after_every_pass(script: Make) -> None:
    s = script("for batch in data:\n    loss.backward()\n    if due:\n        opt.step()\n")
    first = s.offers(r.DetachState([r.State("h")], ["h"], s.calls("loss.backward()"), s.calls("opt.step()")))[0]
    assert "loss.backward()\n    h = h.detach()\n    if due" in first


def test_state_with_no_loop_in_sight_is_detached_before_its_loop_over_time(script: Make) -> None:
    s = script("""
        from torch import nn
        def training_step(self, xs):
            for x in xs:
                self.h = self.cell(x, self.h)
    """)
    first = s.offers(r.DetachState([], ["self.h"], [], [], s.calls("self.cell(x, self.h)")))[0]
    assert first.startswith("from torch import nn\nimport torch\n")
    assert "    if torch.is_tensor(self.h):\n        self.h = self.h.detach()\n    for x" in first


def test_a_total_starts_over_where_it_is_next_added_to(script: Make) -> None:
    s = script("""
        total = 0.0
        for batch in data:
            x = load(batch)
            for part in x:
                total += f(part)
            total.backward()
            print(total)
    """)
    first = s.offers(r.ResetState([r.State("total")], ["total"], s.calls("total.backward()"), []))[0]
    assert "    x = load(batch)\n    total = 0.0\n    for part" in first


def test_lists_that_pair_up_are_emptied_together_and_a_history_is_not(script: Make) -> None:
    s = script("""
        scores, rewards, history = [], [], []
        for episode in range(9):
            play(scores, rewards)
            loss = sum(a * b for a, b in zip(scores, rewards))
            loss.backward()
            history.append(loss.item())
        print(history)
    """)
    remedy = r.ResetState([r.State("scores[0]", None, "list", "scores")], ["scores"], s.calls("loss.backward()"), [])
    assert s.changes(remedy)[0].split() == ["scores.clear()", "rewards.clear()"]


def test_a_hoisted_computation_moves_into_the_loop_with_what_builds_on_it(script: Make) -> None:
    s = script("""
        # the codes
        z = encoder(x)
        unit = z / z.norm()
        other = 3
        for epoch in epochs:
            opt.zero_grad()
            f(unit, z).backward()
    """)
    assert s.offers(r.Recompute(s.calls("encoder(x)"), s.calls("f(unit, z)"), "z"))[0].endswith(
        "other = 3\nfor epoch in epochs:\n    opt.zero_grad()\n    z = encoder(x)\n    unit = z / z.norm()\n"
        "    f(unit, z).backward()\n"
    )


def test_a_value_made_in_a_constructor_becomes_a_local_or_a_property(script: Make) -> None:
    s = script("""
        class Net:
            def __init__(self, scale):
                self.scale = scale
                self.table = self.weight * scale

            def forward(self, x):
                return x @ self.table
    """)
    changes = s.changes(r.Recompute(s.calls("self.weight * scale"), s.calls("x @ self.table"), "self.table"))
    assert changes[0] == "        table = self.weight * self.scale\n        return x @ table"
    assert "@property\n    def table(self):\n        return self.weight * self.scale" in changes[1]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "def bias(self):\n    if self.kept is None:\n        self.kept = f()\n    return self.kept\n",
            "def bias(self):\n    return f()\n",
        ),
        (
            "if not kept:\n    kept = f()\nuse(kept, kept)\n",
            "kept = f()\nuse(kept, kept)\n",
        ),
        ("@lru_cache(8)\ndef bias(self):\n    return f()\n", "def bias(self):\n    return f()\n"),
        ("@cached_property\ndef bias(self):\n    return f()\n", "@property\ndef bias(self):\n    return f()\n"),
    ],
)
def test_a_cache_is_taken_out(script: Make, source: str, expected: str) -> None:
    s = script(source)
    assert s.offers(r.Recompute(s.calls("f()"), [], "bias"))[0] == expected


def test_an_update_takes_its_clearing_and_its_schedule_along(script: Make) -> None:
    s = script("a.backward()\none.step()\none.zero_grad()\nscheduler.step()\nb.backward()\ntwo.step()\n")
    offers = s.offers(r.Delay(s.calls("one.step()"), s.calls("b.backward()"), ""), "early-step")
    assert offers[0] == "a.backward()\nb.backward()\none.step()\none.zero_grad()\nscheduler.step()\ntwo.step()\n"
    assert any("b.backward(inputs=[p for group in two.param_groups" in offer for offer in offers)


def test_an_optimizer_that_steps_after_each_pass_can_step_once(script: Make) -> None:
    s = script("a.backward()\nscaler.step(opt)\nopt.zero_grad()\nb.backward()\nscaler.step(opt)\n")
    offers = s.offers(r.Delay(s.calls("scaler.step(opt)"), s.calls("b.backward()"), ""), "early-step")
    assert "a.backward()\nb.backward()\nscaler.step(opt)\n" in offers


def test_a_write_is_delayed_at_each_depth_where_its_names_are_known(script: Make) -> None:
    s = script("""
        class Agent:
            def tune(self, rate):
                self.t += 1
                self.u += rate

            def learn(self):
                self.tune(2)
                self.loss.backward()
    """)
    backward = s.calls("self.loss.backward()")
    free, tied = (s.offers(r.Delay(s.calls("self.tune(2)", each), backward, "")) for each in ("self.t += 1", "rate"))
    assert [offer.split()[-1] for offer in free] == ["self.tune(2)", "1"]
    assert [offer.split()[-1] for offer in tied] == ["self.tune(2)"]


def test_a_later_loss_can_be_computed_after_the_update(script: Make) -> None:
    s = script("""
        fake = painter(noise())
        score = judge(fake)
        judge_loss, other = f(score), 1
        painter_loss = g(score)
        judge_loss.backward(retain_graph=True)
        opt.step()
        painter_loss.backward()
    """)
    remedy = r.Delay(s.calls("opt.step()"), s.calls("painter_loss.backward()"), "")
    again = s.offers(remedy, "early-step", ("judge.0.weight",))[-1]
    assert again.endswith("opt.step()\nscore = judge(fake)\npainter_loss = g(score)\npainter_loss.backward()\n")
    assert (again.count("painter("), again.count("judge("), again.count("g(score)")) == (1, 2, 1)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("loss.backward(retain_graph=True)", "loss.backward()"),
        ("grad(y, x, retain_graph=True)", "grad(y, x)"),
        ("grad(y, retain_graph=True, inputs=x)", "grad(y, inputs=x)"),
        ("grad(\n    y,  # out\n    retain_graph=True,\n)", "grad(\n    y,  # out\n)"),
    ],
)
def test_retain_graph_is_taken_out(script: Make, call: str, expected: str) -> None:
    s = script(call + "\n")
    assert s.offers(r.DropRetain([r.Span("train.py", 1, 0, 1, 2)])) == [expected + "\n"]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("f()", "f(retain_graph=True)"),
        ("f(y, (a + b))", "f(y, (a + b), retain_graph=True)"),
        ("f(y, retain_graph=False)", "f(y, retain_graph=True)"),
        ("f(\n    y,  # (out)\n)", "f(\n    y, retain_graph=True,  # (out)\n)"),
    ],
)
def test_retain_graph_is_added(script: Make, call: str, expected: str) -> None:
    s = script(call + "\n")
    lines = call.split("\n")
    assert s.offers(r.RetainGraph(r.Span("train.py", 1, 0, len(lines), len(lines[-1])))) == [expected + "\n"]


def test_only_readings_that_carry_a_graph_are_detached(script: Make) -> None:
    s = script("y = judge(fake.view(fake.size(0), -1))\n")
    remedy = r.DetachValue(s.calls("judge(fake.view(fake.size(0), -1))"), "fake")
    assert s.changes(remedy) == ["y = judge(fake.detach().view(fake.size(0), -1))"]


@pytest.mark.parametrize(
    ("kept", "inside", "expected"),
    [
        ("a + b", [], "log.append((a + b).detach())"),
        ("(step, loss)", ["[1]"], "log.append((step, loss.detach()))"),
        ('{"loss": loss}', ['["loss"]'], 'log.append({"loss": loss.detach()})'),
        ("out", ['["loss"]'], 'out["loss"] = out["loss"].detach()'),
    ],
)
def test_a_logged_value_is_detached(script: Make, kept: str, inside: list[str], expected: str) -> None:
    s = script(f"log.append({kept})\n")
    assert s.changes(r.LogDetached(s.at(kept), kept, inside))[0] == expected


def test_a_manual_update_goes_under_no_grad_with_its_loop(script: Make) -> None:
    s = script("import torch\nfor x in data:\n    f(x).backward()\n    for p in ps:\n        p -= p.grad\n")
    assert s.offers(r.UseNoGrad(s.calls("p -= p.grad")))[0].endswith(
        "    f(x).backward()\n    with torch.no_grad():\n        for p in ps:\n            p -= p.grad\n"
    )


@pytest.mark.parametrize(
    ("source", "expected"), [("x.data *= 2", "x = x * 2"), ("x.data.masked_fill_(m, 0)", "x = x.masked_fill(m, 0)")]
)
def test_a_hidden_write_is_shown_to_autograd(script: Make, source: str, expected: str) -> None:
    s = script(f"{source}\nuse(x)\n")
    assert s.changes(r.OutOfPlace(s.calls(source), "x"), "hidden-write") == [expected]


@pytest.mark.parametrize(
    ("source", "cut", "expected"),
    [
        ("y = (a + b).data", "(a + b).data", "y = (a + b)"),
        ("y = x.detach()\ny.requires_grad = True", "x.detach()", "y = x"),
        ("y = x.detach().cpu().item() + 1", "x.detach()", "y = x + 1"),
        (
            "y = 2 * torch.tensor(a + b, requires_grad=True)",
            "torch.tensor(a + b, requires_grad=True)",
            "y = 2 * (a + b)",
        ),
        (
            "y = torch.tensor([[a, 0]])",
            "torch.tensor([[a, 0]])",
            "y = torch.stack([torch.stack([a, torch.tensor(0.0)])])",
        ),
        ("y = Variable(x.data.view(2), requires_grad=True)", "x.data", "y = x.view(2)"),
        ("(g,) = grad(y, x)", "grad(y, x)", "(g,) = grad(y, x, create_graph=True)"),
        ("with torch.no_grad():\n    a = 1  # one\n    b = 2", "torch.no_grad()", "a = 1  # one\nb = 2"),
        ("@torch.no_grad()\n@other\ndef f(): ...", "torch.no_grad()", "@other\ndef f(): ..."),
        (
            "def f():\n    torch.set_grad_enabled(False)\n    a = 1\n    return a",
            "torch.set_grad_enabled(False)",
            "def f():\n    with torch.no_grad():\n        a = 1\n        return a",
        ),
    ],
)
def test_a_cut_is_taken_out(script: Make, source: str, cut: str, expected: str) -> None:
    s = script(f"import torch\n{source}\n")
    assert s.offers(r.KeepGraph(s.at(cut), ""), "cut-gradient")[0] == f"import torch\n{expected}\n"


def test_lists_of_an_object_that_go_into_one_loss_are_emptied_together(script: Make) -> None:
    s = script("""
        class Agent:
            def __init__(self):
                self.scores = []
                self.rewards = []
                self.history = []
        def finish(agent):
            returns = discounted(agent.rewards)
            loss = dot(agent.scores, returns)
            agent.history.append(loss.item())
            loss.backward()
    """)
    remedy = r.ResetState([], ["agent.scores"], s.calls("loss.backward()"), [], "agent.scores.clear()")
    assert s.changes(remedy)[0].split() == ["agent.scores.clear()", "agent.rewards.clear()"]


def test_zero_grad_is_moved(script: Make) -> None:
    s = script("opt.zero_grad(True)\nfor x in data:\n    loss.backward()\n    opt.step()\n")
    calls = (s.calls(each) for each in ("loss.backward()", "opt.step()"))
    remedy = r.ClearGradients("opt", *calls, before_backward=True, misplaced=s.calls("opt.zero_grad(True)"))
    assert s.offers(remedy)[0] == "for x in data:\n    opt.zero_grad(True)\n    loss.backward()\n    opt.step()\n"


def test_a_rewrite_replaces_the_method_and_not_a_name_like_it(script: Make) -> None:
    s = script("sample = sampler.sample()\n")
    remedy = r.Rewrite(s.at("sampler.sample()"), "sample", "rsample", "")
    assert s.changes(remedy, "cut-gradient") == ["sample = sampler.rsample()"]


def test_a_remedy_that_points_into_a_library_gives_nothing(script: Make, tmp_path: Path) -> None:
    write(tmp_path / "site-packages" / "net.py", "x += 1\nuse(x)\n")
    assert script("").offers(r.OutOfPlace([r.Span("site-packages/net.py", 1, 0, 1, 6)], "x")) == []


def test_an_update_is_not_moved_under_another_condition(script: Make) -> None:
    s = script("for x in data:\n    one.step()\n    if due:\n        b.backward()\n")
    offers = s.offers(r.Delay(s.calls("one.step()"), s.calls("b.backward()"), ""), "early-step")
    assert offers == ["for x in data:\n    if due:\n        b.backward()\n    one.step()\n"]


def test_an_argument_is_not_rebound_where_a_caller_drops_the_result(script: Make) -> None:
    s = script("def add(x):\n    x += 1\n    return x\ny = add(a)\nif rare:\n    add(b)\n")
    assert s.changes(r.OutOfPlace(s.calls("x += 1"), "x")) == []


@pytest.mark.parametrize(
    ("before", "unscale", "after"),
    [
        ("a.backward()\nopt.step()\nclip(ps)\n", "", "a.backward()\nclip(ps)\nopt.step()\n"),
        (
            "if most:\n    clip(ps)\na.backward()\nif due:\n    opt.step()\n",
            "",
            "a.backward()\nif due:\n    if most:\n        clip(ps)\n    opt.step()\n",
        ),
        ("clip(ps)\nopt.step()\n", "amp.unscale_(opt)", "amp.unscale_(opt)\nclip(ps)\nopt.step()\n"),
    ],
)
def test_a_clip_is_put_just_before_the_update(script: Make, before: str, unscale: str, after: str) -> None:
    s = script(before)
    assert s.offers(r.PlaceClip(s.calls("clip(ps)"), s.calls("opt.step()"), unscale)) == [after]
