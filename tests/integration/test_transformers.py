"""Transformers' Trainer on a small GPT-2. Every run accumulates two batches, in bfloat16, with checkpointing."""

import pytest
import torch
from integration.harness import advice, assert_blamed, assert_untouched, findings_of, line_at, weights

transformers = pytest.importorskip("transformers")
accelerate = pytest.importorskip("accelerate")


class Custom(transformers.Trainer):
    fault = None
    average = 0.0

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        loss = outputs.loss
        if self.fault == "carried":
            self.average = 0.9 * self.average + 0.1 * outputs.logits.square().mean()  # fault: carried
            loss = loss + self.average
        if self.fault == "write":
            chances = outputs.logits.softmax(-1)
            chances[..., 0] = 0  # fault: write
            loss = loss + chances.square().mean()
        if self.fault == "cut":
            penalty = torch.tensor(outputs.logits.square().mean().item())  # fault: cut
            loss = loss + penalty
        if self.fault == "nan":
            loss = loss + outputs.logits.log().mean()  # fault: nan
        if self.fault == "leak":
            self.losses.append(loss)  # fault: leak
        if self.fault == "own backward":
            loss.backward()  # fault: own backward
        return loss


class Clearing(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, optimizer, **more):
        optimizer.zero_grad()  # fault: cleared


@pytest.fixture
def train(tmp_path):
    def train(trainer_class=transformers.Trainer, fault=None, reentrant=False, steps=8):
        sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
        config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, use_cache=False)
        model = transformers.GPT2LMHeadModel(config)
        texts = [{"input_ids": each, "labels": each} for each in torch.randint(32, (32, 8))]
        arguments = transformers.TrainingArguments(
            tmp_path,
            use_cpu=True,
            max_steps=steps,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            bf16=True,
            gradient_checkpointing=True,
            gradient_checkpointing_kwargs={"use_reentrant": reentrant},
            eval_strategy="no" if fault else "steps",
            eval_steps=4,
            save_steps=4,
            report_to="none",
            disable_tqdm=True,
        )
        callbacks = [Clearing()] if fault == "cleared" else []
        trainer = trainer_class(model, arguments, train_dataset=texts, eval_dataset=texts[:4], callbacks=callbacks)
        trainer.fault, trainer.losses = fault, []
        trainer.train()
        return weights(model)

    yield train
    accelerate.state.AcceleratorState._reset_state(True)


@pytest.mark.parametrize(
    ("reentrant", "level"), [(False, "normal"), (True, "normal"), (True, "deep"), (False, "light")]
)
def test_a_correct_run_is_untouched(train, reentrant, level):
    assert_untouched(lambda: train(reentrant=reentrant), level=level)


@pytest.mark.parametrize(
    ("fault", "kind", "raises", "term"),
    [
        ("carried", "stale-graph", "second time", "`compute_loss`"),
        ("write", "inplace-write", "inplace operation", "out of place"),
        ("cut", "cut-gradient", None, "in torch"),
        ("nan", "non-finite", None, ""),
        ("leak", "graph-leak", None, "`self.log("),
        ("own backward", "stale-graph", "second time", "`compute_loss`"),
        ("cleared", "stale-grad", None, "Trainer clears"),
    ],
)
def test_the_blame_falls_on_the_users_override(train, fault, kind, raises, term):
    finding = assert_blamed(findings_of(lambda: train(Custom, fault), raises), kind, fault)
    assert term in advice(finding)
    [train_line] = {each.line for each in finding.events if line_at(each) == "trainer.train()"} or [None]
    assert f"line {train_line}" not in advice(finding)
