"""Shifts and weights of the targets, on small Transformers models with padded batches of very different lengths."""

import pytest
import torch
import torch.nn.functional as F
from integration.harness import advice, assert_blamed, assert_untouched, findings_of, weights
from torch.utils.data import DataLoader

transformers = pytest.importorskip("transformers")
accelerate = pytest.importorskip("accelerate")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

WORDS, LONGEST = 40, 24
TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, **TOKENS}
SEQ2SEQ = {"d_model": 16, "decoder_start_token_id": 1, **TOKENS}


def build(name):
    if name == "gpt2":
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, **TOKENS))
    if name == "bert":
        return transformers.BertForMaskedLM(transformers.BertConfig(**LAYERS))
    if name == "t5":
        config = transformers.T5Config(d_kv=8, d_ff=16, num_layers=1, num_heads=2, **SEQ2SEQ)
        return transformers.T5ForConditionalGeneration(config)
    if name == "bart":
        sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
        both = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sizes.items()}
        return transformers.BartForConditionalGeneration(transformers.BartConfig(**both, **SEQ2SEQ))
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(use_cache=False, **LAYERS))
    if name == "lora":
        peft = pytest.importorskip("peft")
        return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"]))
    return model


def batches(name, uneven, shifted=False):
    """Each item is a whole batch of three texts. The encoder-decoders copy their input."""
    for length in [5, LONGEST] * 8 if uneven else [LONGEST - 4] * 16:
        text = torch.randint(3, WORDS, (3, LONGEST))
        text[:, length:] = text[0, length - 1] = 0
        labels = text.masked_fill(text == 0, -100)
        if name == "bert":
            hidden = (torch.rand(text.shape) < 0.15) | (torch.arange(LONGEST) == 1)
            text, labels = text.masked_fill(hidden, 2), labels.masked_fill(~hidden, -100)
        if shifted:
            text, labels = text[:, :-1], labels[:, 1:]  # fault: shifted
        yield {"input_ids": text, "attention_mask": text != 0, "labels": labels}


class OwnMean(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return model(**inputs).loss  # fault: own mean


class Unshifted(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        logits = model(inputs["input_ids"], attention_mask=inputs["attention_mask"]).logits
        return F.cross_entropy(logits.transpose(1, 2), inputs["labels"])  # fault: unshifted


class ShiftedAgain(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        logits = model(inputs["input_ids"], attention_mask=inputs["attention_mask"]).logits
        return F.cross_entropy(logits[:, :-1].transpose(1, 2), inputs["labels"][:, 1:])


class BySequence(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        logits, labels = model(inputs["input_ids"]).logits[:, :-1], inputs["labels"][:, 1:]
        losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
        return (losses.sum(1) / (labels >= 0).sum(1)).mean()


@pytest.fixture
def train(tmp_path):
    def train(name, trainer_class=transformers.Trainer, uneven=False, shifted=False, more=(), **settings):
        arguments = transformers.TrainingArguments(
            tmp_path,
            use_cpu=True,
            max_steps=6,
            learning_rate=0.01,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=2,
            train_sampling_strategy="sequential",
            remove_unused_columns=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **settings,
        )
        model, data = build(name), list(batches(name, uneven, shifted))
        trainer_class(model, arguments, lambda items: items[0], data, **dict(more)).train()
        return weights(model)

    yield train
    accelerate.state.AcceleratorState._reset_state(True)


@pytest.mark.parametrize(
    ("name", "uneven"), [("gpt2", True), ("lora", True), ("bert", False), ("t5", False), ("bart", False)]
)
def test_a_models_own_loss_is_left_alone(train, name, uneven):
    assert_untouched(lambda: train(name, uneven=uneven))


def test_means_by_sequence_are_left_alone(train):
    assert_untouched(lambda: train("llama", BySequence, uneven=True))


def test_a_bidirectional_model_may_rebuild_its_input_and_the_extra_pass_changes_nothing(train):
    def autoencode():
        model = transformers.BertForMaskedLM(transformers.BertConfig(**LAYERS))
        optimizer = torch.optim.AdamW(model.parameters())
        for batch in batches("plain", uneven=False):
            with torch.autocast("cpu"):
                loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return weights(model)

    assert_untouched(autoencode)


@pytest.mark.parametrize(("name", "settings"), [("gpt2", {}), ("lora", {"gradient_checkpointing": True, "bf16": True})])
def test_labels_that_are_shifted_before_the_model_shifts_them(train, name, settings):
    finding = assert_blamed(findings_of(lambda: train(name, shifted=True, **settings)), "loss-misuse", "shifted")
    assert "the model shifts its labels itself" in advice(finding)


def test_labels_that_an_override_shifts_again(train):
    assert_blamed(findings_of(lambda: train("lora", ShiftedAgain, shifted=True)), "loss-misuse", "shifted")


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_labels_that_an_override_never_shifts(train, name):
    assert_blamed(findings_of(lambda: train(name, Unshifted)), "loss-misuse", "unshifted")


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_an_override_that_takes_its_own_mean(train, name):
    finding = assert_blamed(findings_of(lambda: train(name, OwnMean, uneven=True)), "loss-misuse", "own mean")
    assert "num_items_in_batch" in advice(finding)


def test_the_advice_for_the_trainer_works(train):
    def compute_loss_func(outputs, labels, num_items_in_batch):
        logits = outputs.logits[:, :-1].transpose(1, 2)
        return F.cross_entropy(logits, labels[:, 1:], reduction="sum") / num_items_in_batch

    assert_untouched(lambda: train("llama", uneven=True, more={"compute_loss_func": compute_loss_func}))


def fit(name, uneven, shifted=False, scale=lambda labels: 1):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def training_step(self, batch, index):
            return self.model(**batch).loss * scale(batch["labels"])  # fault: own mean

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    module = Module()
    module.model = build(name)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(accelerator="cpu", max_steps=6, accumulate_grad_batches=2, gradient_clip_val=1, **quiet)
    trainer.fit(module, DataLoader(list(batches(name, uneven, shifted)), batch_size=None))
    return weights(module)


@pytest.mark.parametrize("name", ["gpt2", "bert", "bart"])
def test_lightning_with_batches_of_similar_length_is_left_alone(name):
    assert_untouched(lambda: fit(name, uneven=False))


def test_lightning_with_uneven_batches_and_its_advice():
    finding = assert_blamed(findings_of(lambda: fit("gpt2", uneven=True)), "loss-misuse", "own mean")
    assert "accumulate_grad_batches" in advice(finding)
    assert_untouched(lambda: fit("gpt2", uneven=True, scale=lambda labels: (labels[:, 1:] >= 0).sum() / 40))


def test_lightning_with_labels_that_are_shifted_twice():
    assert_blamed(findings_of(lambda: fit("llama", uneven=False, shifted=True)), "loss-misuse", "shifted")
