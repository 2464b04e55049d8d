"""For over 1,000 steps. Trainer on a GPT-2 with LoRA adapters, checkpointing, accumulation and a warm-up.

pins = ["transformers==5.27.1", "peft==0.22.0"]
"""

import torch
from peft import LoraConfig, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

torch.manual_seed(0)
base = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_embd=16, n_layer=2, n_head=2, n_positions=8))
model = get_peft_model(base, LoraConfig(r=2, lora_dropout=0.1, fan_in_fan_out=True, task_type="CAUSAL_LM"))
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (64, 8))]
options = {"gradient_accumulation_steps": 2, "gradient_checkpointing": True, "warmup_steps": 4, "use_cpu": True}
Trainer(
    model,
    TrainingArguments("out", max_steps=1010, disable_tqdm=True, save_strategy="no", **options),
    train_dataset=texts,
).train()
