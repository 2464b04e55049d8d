"""loss-misuse, and the tables, gates and soft targets that are meant."""

import pytest
from rules.programs import assert_quiet, only_alarm

from gradblame.kinds.loss_misuse.evidence import Broadcast
from gradblame.kinds.loss_misuse.rules.tables import severity_of

LOOP = """
for step in range(3):
    logits = b(a(x)) + s
    column, flat = F.linear(logits, torch.ones(1, 4)), y.sum(1)
    loss = $  #: blame
    update(loss)
"""
FAULTS = [
    "F.mse_loss(column, flat)",
    "nn.SmoothL1Loss()(column, flat)",
    "(flat - column).abs().mean()",
    "((column - flat) ** 2).sum(1).mean() / 2",
    "(column.squeeze(1) - flat[:, None]).square().mean()",
    "-(logits.log_softmax(1)[:, 0] * column.detach()).mean()",
    "(F.cross_entropy(logits, labels, reduction='none') * flat.abs().unsqueeze(1)).mean()",
    "F.mse_loss(column, flat + 0.9 * column.detach())",
    "F.relu(1 - flat.sign() * column).mean()",
    "(logits.view(16, 1, 2, 2).tanh() - y.view(16, 2, 2)).abs().mean()",
    "F.cross_entropy(logits.softmax(1), labels)",
    "F.cross_entropy(F.softmax(logits, -1).view(-1, 4)[:8], labels[:8], label_smoothing=0.1)",
    "F.cross_entropy(torch.sigmoid(logits), y.softmax(1))",
    "F.nll_loss(logits.softmax(1), labels)",
    "F.cross_entropy(logits.softmax(1) / 2, labels)",
    "F.multilabel_soft_margin_loss(logits.sigmoid(), (y > 0).float())",
    "F.nll_loss(logits.softmax(1).log_softmax(1), labels)",
    "F.binary_cross_entropy_with_logits(column.sigmoid().squeeze(1), (flat > 0).float())",
    "F.binary_cross_entropy(column.sigmoid().sigmoid(), (flat[:, None] > 0).float())",
    "-Categorical(logits=logits.softmax(1)).log_prob(labels).mean()",
    "F.kl_div(logits.softmax(1), y.softmax(1), reduction='batchmean')",
    "nn.KLDivLoss(reduction='sum')(logits.softmax(1), a(y).softmax(1))",
]
SOUND = [
    "F.mse_loss(column.squeeze(1), flat)",
    "(F.softplus(column.squeeze(1) - column) * (flat[:, None] > flat)).mean()",
    "F.relu(1 - (logits[:8, 0, None].squeeze(1)[:, None] - logits[8:, 0])).mean()",
    "F.relu(1 - (column[:8] - column[8:, 0])).mean()",
    "(-((column - flat) ** 2)).exp().mean()",
    "2 * (column - flat).abs().mean() - (column - column.squeeze(1)).abs().mean()",
    "2 * (column - flat).abs().mean() - (column - column.T).abs().mean()",
    "-torch.distributions.Exponential(column.exp()).log_prob(logits.softmax(1)).mean()",
    "(1 - y * logits.softmax(1)).mean()",
    "F.poisson_nll_loss(logits.softmax(1), y.abs(), log_input=False)",
    "F.cross_entropy(-(column - flat).square(), torch.arange(16))",
    "(column - flat).abs().min(1).values.mean()",
    "((column - flat).abs() * torch.rand(16, 16)).sum()",
    "(column * flat).sum(1).square().mean()",
    "(logits.square().sum(1, keepdim=True) + y.square().sum(1) - 2 * logits @ y.T).mean()",
    "F.cross_entropy(logits * a(x).sigmoid(), labels)",
    "F.cross_entropy(logits, a(y).softmax(1))",
    "F.cross_entropy(10 * logits.sigmoid(), labels)",
    "F.cross_entropy(logits.log_softmax(1), labels)",
    "F.cross_entropy((x @ x.T).mul(s).softmax(1) @ logits, labels)",
    "F.binary_cross_entropy_with_logits(logits, a(y).sigmoid())",
    "F.kl_div(logits.log_softmax(1), a(y).softmax(1), reduction='batchmean')",
    "(1 - (-F.nll_loss(logits.softmax(1), labels, reduction='none')) ** 0.7).mean()",
    "-Categorical(probs=logits.softmax(1)).log_prob(labels).mean()",
]


@pytest.mark.parametrize("loss", FAULTS)
def test_the_misuse_is_blamed(tmp_path, loss):
    only_alarm(tmp_path, LOOP, loss, "loss-misuse")


@pytest.mark.parametrize("loss", SOUND)
def test_a_look_alike_is_quiet(tmp_path, loss):
    assert_quiet(tmp_path, LOOP, loss)


@pytest.mark.parametrize(
    ("loss", "mended"),
    [
        ("(flat - 2 * column).abs().mean()", "(flat - (2 * column).squeeze(1)).abs().mean()"),
        ("F.mse_loss(column, flat)", "F.mse_loss(column.squeeze(1), flat)"),
        ("F.cross_entropy(F.softmax(logits, 1), labels)", "F.cross_entropy(logits, labels)"),
        ("F.cross_entropy((logits + 1).softmax(1), labels)", "F.cross_entropy((logits + 1), labels)"),
        ("F.nll_loss(logits.softmax(1), labels)", "F.nll_loss(logits.log_softmax(1), labels)"),
        ("F.kl_div(logits.softmax(1), y.abs())", "F.kl_div(logits.log_softmax(1), y.abs())"),
        ("nn.BCEWithLogitsLoss()(logits.sigmoid(), x.sigmoid())", "nn.BCELoss()(logits.sigmoid(), x.sigmoid())"),
    ],
)
def test_the_remedy_mends_it(tmp_path, loss, mended):
    remedy = only_alarm(tmp_path, LOOP, loss, "loss-misuse").remedies[0]
    start, end = (column - len("    loss = ") for column in (remedy.at.column, remedy.at.end_column))
    assert loss[:start] + remedy.new + loss[end:] == mended
    assert_quiet(tmp_path, LOOP, mended)


def test_an_activation_that_is_needed_elsewhere_is_not_taken_out(tmp_path):
    loss = "F.cross_entropy(p := logits.softmax(1), labels) + (p * p.log()).sum()"
    assert only_alarm(tmp_path, LOOP, loss, "loss-misuse").remedies == []


@pytest.mark.parametrize(
    ("operation", "steps", "facts", "severity"),
    [
        ("sub", {"abs"}, {}, "warning"),
        ("sub", {"abs"}, {"is_inserted": True}, None),
        ("sub", {"square", "mul"}, {"is_inserted": True}, "warning"),
        ("sub", {"relu"}, {"both_have_graphs": True}, "note"),
        ("mul", set(), {"is_structured": True}, None),
    ],
)
def test_the_severity_of_a_table(operation, steps, facts, severity):
    facts = {"is_inserted": False, "both_have_graphs": False, **facts}
    assert severity_of(Broadcast(operation, None, ((4, 1), (4,)), (4, 4), (1, 2), steps=steps, **facts)) == severity
