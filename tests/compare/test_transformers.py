import pytest
from compare.figures import check_figures
from recordings import record_text

from gradblame.compare.comparison import compare
from gradblame.compare.display import format_comparison

pytest.importorskip("transformers")
pytest.importorskip("accelerate")
pytestmark = pytest.mark.slow

PROGRAM = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

torch.manual_seed(0)
config = GPT2Config(
    vocab_size=64, n_positions=16, n_embd=32, n_layer=3, n_head=2, bos_token_id=0, eos_token_id=0, use_cache=False,
    resid_pdrop={dropout}, embd_pdrop={dropout}, attn_pdrop=0.0, initializer_range=0.1,
    attn_implementation={attention!r},
)
model = GPT2LMHeadModel(config)
{planted}
data = [dict(input_ids=ids, labels=ids) for ids in torch.randint(64, (32, 12))]
arguments = TrainingArguments(
    "out", max_steps=4, per_device_train_batch_size=4 // {parts}, gradient_accumulation_steps={parts}, use_cpu=True,
    learning_rate=1e-3, weight_decay=0.1, gradient_checkpointing={checkpointing}, save_strategy="no", report_to=[],
    disable_tqdm=True,
)
Trainer(model, arguments, train_dataset=data).train()
"""
PLAIN = {"attention": "eager", "checkpointing": False, "planted": "", "dropout": 0.1, "parts": 1}


@pytest.fixture(scope="module")
def against_plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    old = record_text(folder / "old.py", PROGRAM.format(**PLAIN))

    def compared(**changes):
        result = compare(old, record_text(folder / "new.py", PROGRAM.format(**PLAIN | changes)))
        check_figures(result)
        return result

    return compared


@pytest.mark.parametrize("change", [{"checkpointing": True}, {"attention": "sdpa"}], ids=str)
def test_another_way_to_the_same_gradients(against_plain, change):
    result = against_plain(**change)
    assert result.outcome == "same", format_comparison(result)
    assert len(result.steps) == 3 and len(result.modules) == 21


@pytest.mark.parametrize("change", [{}, {"attention": "sdpa", "checkpointing": True}], ids=str)
def test_a_wrong_scale_is_found_in_its_layer(against_plain, change):
    planted = "model.transformer.h[1].attn.scaling *= 1.05"
    finding = against_plain(planted=planted, **change).finding
    assert (finding.stage, finding.step, finding.names[0]) == ("forward", 1, "transformer.h.1.attn")
    assert planted in [event.code for event in finding.events]
    # Where several changed lines lead to the difference, none of them is blamed.
    (blamed,) = (event for event in finding.events if event.blamed)
    assert blamed.code.startswith("Trainer(" if change else planted)
    assert any(event.in_library and "transformers" in event.file for event in finding.events)


def test_dropout_in_micro_batches_is_named_as_the_cause(against_plain):
    finding = against_plain(parts=2).finding
    assert finding.stage == "forward" and "compare with dropout at 0" in finding.help[0]
