"""`batch_dim` and `causal_dim`: a leak is found at its module and line, and models that have none pass."""

import itertools
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gradblame
from gradblame.kinds.catalog import lesson


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear, self.conv = function, nn.Linear(6, 6), nn.Conv1d(6, 6, 3)
        self.lstm, self.norm = nn.LSTM(6, 6), nn.BatchNorm1d(6)

    def forward(self, h):
        return self.function(self, h)


def attend(layer, h, ahead=0):
    scores = layer.linear(h) @ h.transpose(1, 2)
    hidden = torch.ones(h.shape[1], h.shape[1], dtype=torch.bool).triu(1 + ahead)
    return (scores - scores.max()).masked_fill(hidden, -torch.inf).softmax(-1) @ h


def recur(layer, h):
    state, out = torch.zeros_like(h[:, 0]), torch.empty_like(h)
    for position in range(h.shape[1]):
        out[:, position] = state = layer.linear(state + h[:, position]).tanh()
    return out


def check(function, **axes):
    """The layer stands between two of causal attention, and the inputs are tokens."""
    net = nn.Sequential(nn.Embedding(9, 6), Layer(attend), nn.Dropout(0.1), Layer(function), Layer(attend))
    net.requires_grad_(False)
    return gradblame.check_gradients(net, torch.randint(9, (4, 7)), **axes)


def one_pair(layer, h):
    h = h.clone()
    h[3] += 1e-4 * h[2]
    return h


def one_position(layer, h):
    h = h.clone()
    h[:, 5] = h[:, 6]
    return h


# The axis, the layer's function, the module and the operation.
LEAKS = {
    "a softmax over the batch": ("batch", lambda m, h: h.softmax(0), "net.3", "softmax"),
    "a detached mean": ("batch", lambda m, h: h - h.detach().mean(), "net.3", "mean"),
    "no batch_first": ("batch", lambda m, h: m.lstm(h)[0], "net.3.lstm", "lstm"),
    "a view for a transpose": ("batch", lambda m, h: h.reshape(7, 4, 6).transpose(0, 1), "net.3", "reshape"),
    "one pair of samples": ("batch", one_pair, "net.3", None),
    "a mask that is off by one": ("causal", lambda m, h: attend(m, h, 1), "net.3", "matmul"),
    "centred padding": ("causal", lambda m, h: m.conv(F.pad(h.mT, (1, 1))).mT, "net.3", None),
    "a mean over time": ("causal", lambda m, h: h - h.mean(1, keepdim=True), "net.3", "mean"),
    "one position": ("causal", one_position, "net.3", None),
}
SOUND = {
    "attention": attend,
    "a recurrence": recur,
    "padding on the left": lambda m, h: m.conv(F.pad(h.mT, (2, 0))).mT,
    "merged axes": lambda m, h: m.linear(h.flatten(0, 1)).view_as(h).cumsum(1),
    "BatchNorm": lambda m, h: m.norm(h.mT).mT,
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_found_where_it_begins(name):
    axis, function, module, operation = LEAKS[name]
    result = check(function, **{f"{axis}_dim": int(axis == "causal")})
    (finding,) = result.findings
    assert not result.ok and (finding.kind, finding.severity) == ("sample-leak", "error")
    assert finding.names[0].startswith(module) and operation in (None, finding.names[1]), result
    lines = {line for _, _, line in (attend if "mask" in name else function).__code__.co_lines()}
    assert finding.blame.line in lines, result


@pytest.mark.parametrize("name", SOUND)
def test_a_model_that_keeps_them_apart_passes(name):
    result = check(SOUND[name], batch_dim=0, causal_dim=1)
    assert result.ok and not result.findings, result
    assert ("apart from BatchNorm's statistics" in str(result)) == (name == "BatchNorm")


def test_batch_norm_hides_no_other_leak():
    assert not check(lambda m, h: m.norm(h.mT).mT.roll(1, 0), batch_dim=0).ok


def test_a_comment_excuses_one_line_and_no_other():
    def meant(layer, h):
        return h - h.mean(0)  # gradblame: ignore[sample-leak]

    assert "apart from what is intended" in str(check(meant, batch_dim=0))
    assert check(lambda m, h: (meant(m, h) + h).softmax(0), batch_dim=0).findings[0].names[1] == "softmax"


def test_a_transformer_with_and_without_its_mask():
    model = nn.Transformer(8, 2, 1, 2, 16, batch_first=True)
    given, mask = (torch.randn(3, 4, 8), torch.randn(3, 5, 8)), nn.Transformer.generate_square_subsequent_mask(5)
    assert gradblame.check_gradients(model, given, {"tgt_mask": mask}, batch_dim=0, causal_dim=1).ok
    (finding,) = gradblame.check_gradients(model, given, batch_dim=0, causal_dim=1).findings
    assert finding.names[0] == "model.decoder.layers.0.self_attn"


@pytest.mark.slow
def test_a_small_gpt2_is_causal_and_bert_is_not():
    transformers = pytest.importorskip("transformers")
    tokens = torch.randint(0, 50, (2, 6))
    given = {"labels": tokens, "attention_mask": torch.ones_like(tokens)}
    config = transformers.GPT2Config(n_layer=2, n_head=6, n_embd=12, vocab_size=50, n_positions=16)
    result = gradblame.check_gradients(transformers.GPT2LMHeadModel(config), tokens, given, batch_dim=0, causal_dim=1)
    assert result.ok and not result.findings, result
    config = transformers.BertConfig(vocab_size=50, hidden_size=12, num_hidden_layers=2, intermediate_size=8)
    bert = transformers.BertForMaskedLM(config).requires_grad_(False)
    (finding,) = gradblame.check_gradients(bert, tokens, given, batch_dim=0, causal_dim=1).findings
    assert finding.names[0] == "bert.bert.encoder.layer.0.attention.self"


def test_lengths_that_must_stay_sorted_are_left_alone():
    lstm = nn.LSTM(3, 4, batch_first=True)

    def encode(x, lengths):
        return lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))[1][0][0]

    assert gradblame.check_gradients(encode, (torch.randn(3, 5, 3), torch.tensor([5, 3, 2])), batch_dim=0).ok


def test_a_model_that_does_not_repeat_itself_is_undecided():
    counter = itertools.count()
    result = gradblame.check_gradients(lambda x: x + next(counter), torch.randn(3, 2), batch_dim=0)
    assert (result.ok, result.findings) == (False, []) and "UNDECIDED" in str(result)


@pytest.mark.parametrize(
    ("axes", "error", "text"),
    [
        ({"batch_dim": 2}, ValueError, "batch_dim=2 must be an axis"),
        ({"causal_dim": 0}, ValueError, "at least 2"),
        ({"batch_dim": "0"}, TypeError, "must be an int"),
        ({"batch_dim": 1, "causal_dim": 1}, ValueError, "different axes"),
    ],
)
def test_a_wrong_axis_is_explained(axes, error, text):
    with pytest.raises(error, match=text):
        gradblame.check_gradients(nn.Linear(4, 4), torch.randn(1, 4), **axes)


@pytest.mark.parametrize(("heading", "kinds"), [("Failing", ["sample-leak"]), ("Fixed", [])])
def test_the_lessons_examples(heading, kinds):
    names = {}
    exec(re.search(f"## {heading}\n\n```python\n(.*?)```", lesson("sample-leak"), re.DOTALL)[1], names)
    assert [finding.kind for finding in names["result"].findings] == kinds
