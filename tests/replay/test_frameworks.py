"""Steps that a framework runs are replayed too."""

import pytest
from small_loop import checked, marked

pytestmark = [pytest.mark.slow, pytest.mark.one_torch]


def test_trainer_with_lora_accumulation_autocast_and_checkpoints_is_exact(tmp_path):
    pytest.importorskip("peft")
    source = """
        import torch
        from peft import LoraConfig, get_peft_model
        from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

        sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2, vocab_size=32)
        model = get_peft_model(LlamaForCausalLM(LlamaConfig(**sizes, use_cache=False)), LoraConfig(lora_dropout=0.1))
        data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (16, 8))]
        arguments = TrainingArguments(
            "out", per_device_train_batch_size=2, gradient_accumulation_steps=2, bf16=True, use_cpu=True,
            gradient_checkpointing=True, report_to=[], max_steps=3, save_strategy="no",
        )
        Trainer(model, arguments, train_dataset=data).train()
    """
    report = checked(tmp_path, source)
    assert report.is_wholly_checked and not report.stops and not report.faults
    assert [term.value for term in report.terms] == [pytest.approx(3.47, abs=0.1)]


def test_lightning_runs_the_step_in_a_closure(tmp_path):
    pytest.importorskip("lightning")
    source = """
        import lightning
        import torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.encoder, self.decoder = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)

            def training_step(self, batch):
                code = self.encoder(batch)
                loss = (self.decoder(code) + code.detach() - batch).square().mean()  # <-
                self.log("loss", loss, prog_bar=True)
                return loss

            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())

        trainer = lightning.Trainer(max_steps=3, accumulate_grad_batches=2, accelerator="cpu", gradient_clip_val=0.1)
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(64, 8), batch_size=4))
    """
    (row,) = checked(tmp_path, source).stops
    assert ([row.line], row.modules) == (marked(source), ["encoder"])
