"""Checkpointing is switched on after the adapters are added, so the frozen embeddings give the reentrant
checkpoints no input with a gradient.

Advice: Call enable_input_require_grads(), or pass use_reentrant=False.

report = "https://github.com/huggingface/transformers/issues/26334"
pins = ["peft==0.5.0", "transformers==4.40.2", "tokenizers==0.19.1", "huggingface-hub==0.23.5", "accelerate==0.29.3"]
kinds = ["cut-gradient"]
error = "does not require grad and does not have a grad_fn"
fault = ["modeling_llama.py:1007"]
"""

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
model = get_peft_model(LlamaForCausalLM(LlamaConfig(vocab_size=30, **sizes)), LoraConfig(r=2, task_type="CAUSAL_LM"))
model.gradient_checkpointing_enable()  #: blame
optimizer = torch.optim.AdamW(weight for weight in model.parameters() if weight.requires_grad)
for _ in range(10):
    tokens = torch.randint(30, (4, 8))
    loss = model(input_ids=tokens, labels=tokens).loss  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
