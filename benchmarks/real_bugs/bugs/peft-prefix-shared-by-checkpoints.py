"""Each layer's reentrant checkpoint captures the learned prefix instead of taking it as an input, so each
layer's inner backward pass runs through the one graph that made the prefix.

Advice: Delete the gradient_checkpointing_enable() line. This release has no use_reentrant option.

report = "https://github.com/huggingface/peft/issues/870"
pins = ["peft==0.5.0", "transformers==4.33.1", "tokenizers==0.13.3", "huggingface-hub==0.23.5", "accelerate==0.29.3"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
fault = ["modeling_llama.py:697", "modeling_llama.py:701"]
"""

import torch
from peft import PrefixTuningConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
base = LlamaForCausalLM(LlamaConfig(vocab_size=30, **sizes))
base.gradient_checkpointing_enable()  #: blame
model = get_peft_model(base, PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4))
optimizer = torch.optim.AdamW(weight for weight in model.parameters() if weight.requires_grad)
for _ in range(10):
    tokens = torch.randint(30, (4, 8))
    loss = model(input_ids=tokens, attention_mask=torch.ones_like(tokens), labels=tokens).loss  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
