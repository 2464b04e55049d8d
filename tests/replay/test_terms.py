"""What each term of the loss does, and which are constant."""

import pytest
from small_loop import checked, loop, marked

PARTS = """
    import torch
    w = torch.nn.Parameter(torch.tensor([3.0, 4.0]))
    optimizer = torch.optim.SGD([w], 0.0)
    for micro_batch in range(2):
        fit, size = w.sum(), w.square().sum()
        {}
        (loss / 2).backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("lines", "texts"),
    [
        ("loss = fit + -0.1 * size", ["fit", "-0.1 * size"]),
        ("loss = fit - 0.1 * size", ["fit", "0.1 * size"]),
        ("loss = 0; loss += fit; loss += -0.1 * size", ["fit", "-0.1 * size"]),
        ("loss = sum([fit, -0.1 * size])", ["w.sum()", "w.square().sum()"]),
        ("loss = torch.stack([fit, -0.1 * size]).sum()", ["w.sum()", "w.square().sum()"]),
        ("loss = (w - 0.1 * w.square()).sum()", ["w", "0.1 * w.square()"]),
    ],
)
def test_each_term_has_its_name_value_gradient_and_direction(tmp_path, lines, texts):
    fit, size = terms = checked(tmp_path, PARTS.format(lines)).terms
    assert [term.text for term in terms] == texts
    assert (fit.value, size.value) == pytest.approx((7, -2.5))
    assert (fit.gradient, size.gradient) == pytest.approx((2**0.5, 1))
    assert fit.cosine == size.cosine == pytest.approx(-1.4 / 2**0.5)


def test_the_zero_that_a_sum_starts_from_is_no_term(tmp_path):
    lines = "logged = w.exp().mean().item(); loss = torch.tensor(0.0); loss += fit; loss += size"
    assert [term.text for term in checked(tmp_path, PARTS.format(lines)).terms] == ["fit", "size"]


def test_a_penalty_towards_weights_that_were_just_saved_is_only_idle(tmp_path):
    source = loop("extra = (body.weight - saved).square().sum()\nh = body(h)", "saved = body.weight.detach().clone()")
    assert [term.state for term in checked(tmp_path, source, focus=1).terms] == ["trains", "idle"]


def test_a_mean_of_a_sum_is_one_term_beside_others(tmp_path):
    report = checked(tmp_path, loop("extra = (h.square() + h.exp()).mean()\nh = body(h)"))
    assert [term.text for term in report.terms] == ["F.cross_entropy(head(h), y)", "extra"]


def test_a_terms_gradient_is_given_by_module(tmp_path):
    main, extra = checked(tmp_path, loop("extra = stem.bias.square().sum()\nh = body(h)")).terms
    assert {module.name for module in main.modules} == {"stem", "body", "head"}
    assert [module.name for module in extra.modules] == ["stem"]


CONSTANT = {
    "a mean over a softmax's own axis": "p = h.softmax(1)\nextra = p.mean(1).square().sum()  # <-",
    "the norm of what is normalised": "unit = F.normalize(h)\nsize = unit.norm(dim=1)  # <-\nextra = size.mean()",
    "a value against itself": "same = h.clone()\nextra = F.mse_loss(h, same)  # <-",
    "a softmax of one": "p = h[:, :1].log_softmax(1)  # <-\nextra = p.mean()",
    "detached before a mean": "gap = h.square().detach()  # <-\nextra = (h.abs() + gap).mean()",
    "a number": "extra = 0.1 * h.square().mean().item()  # <-",
}


@pytest.mark.parametrize("forward", CONSTANT.values(), ids=CONSTANT)
def test_a_constant_term_is_one_warning_at_the_line_that_makes_it_so(tmp_path, forward):
    source = loop(forward + "\nh = body(h)")
    report = checked(tmp_path, source)
    assert [(each.kind, each.blame.line) for each in report.faults] == [("cut-gradient", *marked(source))]
    assert [term.state for term in report.terms].count("constant") == 1


IDLE = {
    "a hinge": "extra = F.relu(h.abs().mean() - 100)",
    "a clamp": "extra = h.square().mean().clamp(min=1e3)",
    "a warm-up": "extra = 0.0 * h.square().mean()",
    "no positive samples": "extra = h[y > 5].square().sum()",
    "an empty mask": "extra = (h.square() * torch.zeros(5, 1)).mean()",
    "a margin": "extra = F.margin_ranking_loss(h[0] + 100, h[1], torch.ones(8))",
}


@pytest.mark.parametrize("forward", IDLE.values(), ids=IDLE)
def test_an_idle_term_is_a_note(tmp_path, forward):
    report = checked(tmp_path, loop(forward + "\nh = body(h)"))
    assert [term.state for term in report.terms] == ["trains", "idle"]
    assert not report.faults and any("gave no gradient" in each.message for each in report.findings)


FINE = {
    "a tiny weight": "extra = 1e-4 * h.square().mean()",
    "a baseline": "extra = (h - h.mean().detach()).mean()",
    "straight-through": "extra = (h + (h.round() - h).detach()).mean()",
    "logsumexp": "m = h.max().detach()\nextra = (h - m).exp().sum().log() + m",
    "a ratio of one": "extra = (h - h.detach()).exp().mean()",
    "a term that starts later": "extra = step * h.square().mean()",
}


@pytest.mark.parametrize("forward", FINE.values(), ids=FINE)
def test_a_look_alike_is_no_warning(tmp_path, forward):
    report = checked(tmp_path, loop(forward + "\nh = body(h)"))
    assert not report.faults and "constant" not in [term.state for term in report.terms]
