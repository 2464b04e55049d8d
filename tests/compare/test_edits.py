"""The finding of `diff` names the changed line, or the library, that leads to the difference."""

import gzip
from dataclasses import replace

import pytest
from recordings import compare_texts, record_text
from support import gradblame

from gradblame.compare.comparison import compare

PROGRAM = """import torch
from torch import nn

torch.manual_seed(0)
temperature = 2.0
log_every = 10
net = nn.Linear(4, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 5, 4):
    logits = net(x) / temperature
    loss = logits.log_softmax(-1)[:, 0].mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
COOLER = PROGRAM.replace("= 2.0", "= 0.5")


def test_a_changed_constant_is_blamed_and_its_use_is_shown(tmp_path):
    finding = compare_texts(tmp_path, PROGRAM, COOLER).finding
    assert finding.blame.line == 5
    assert finding.events[0].text == "this line has changed; it was `temperature = 2.0`"
    assert 10 in [event.line for event in finding.events]


def test_a_change_that_does_not_lead_there_is_not_shown(tmp_path):
    finding = compare_texts(tmp_path, PROGRAM, COOLER.replace("log_every = 10", "log_every = max(1, 2)")).finding
    assert finding.blame.line == 5
    assert 6 not in [event.line for event in finding.events]


def test_of_two_changes_that_lead_there_neither_is_blamed(tmp_path):
    finding = compare_texts(tmp_path, PROGRAM, COOLER.replace("nn.Linear(4, 3)", "nn.Linear(2 * 2, 3)")).finding
    assert finding.blame.line == 10
    assert {5, 7} <= {event.line for event in finding.events}


def test_a_changed_line_is_shown_and_not_blamed_if_a_library_has_changed_too(tmp_path):
    old, new = record_text(tmp_path / "old.py", PROGRAM), record_text(tmp_path / "new.py", COOLER)
    result = compare(replace(old, versions={"timm": "1.0.1"}), replace(new, versions={"timm": "1.0.2"}))
    assert "the old run used timm 1.0.1, and the new one 1.0.2" in result.notes
    assert result.finding.blame.line == 10
    assert 5 in [event.line for event in result.finding.events]


def test_a_changed_line_is_not_blamed_if_the_arguments_have_changed_too(tmp_path):
    old, new = record_text(tmp_path / "old.py", PROGRAM), record_text(tmp_path / "new.py", COOLER)
    assert compare(old, replace(new, program=[*new.program, "--cool"])).finding.blame.line == 10


@pytest.mark.slow
@pytest.mark.one_torch
def test_the_statements_of_a_recording_hold_no_secret(tmp_path):
    secrets = '''token = "hf_aBcDeFgHiJ"  # was hf_kLmNoPqRsT
address = f"""https://me:
hunter2two
@{token}"""
pin = 90817263
temperature = len(address) / len(b"bytes_secret")'''
    (tmp_path / "train.py").write_text(PROGRAM.replace("temperature = 2.0", secrets))
    assert gradblame(tmp_path, "record", "-o", "a.rec", "train.py").returncode == 0
    text = gzip.decompress((tmp_path / "a.rec").read_bytes()).decode()
    assert "temperature = len(address)" in text
    assert not [each for each in ("aBcDeFg", "kLmNoPq", "hunter2", "90817263", "bytes_secret") if each in text]
