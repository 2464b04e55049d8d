"""The layers are checkpointed from outside, so the model leaves its key-value cache on, and each recomputation appends
to the cache a second time.

Advice: Pass use_cache=False in the call of the model, or in its config.

report = "https://github.com/huggingface/transformers/issues/28056"
pins = ["transformers==4.36.2", "tokenizers==0.15.2", "huggingface-hub==0.23.5"]
kinds = ["wrong-backward"]
error = "Recomputed values for the following tensors have different metadata"
fault = ["modeling_llama.py:708", "modeling_llama.py:1014", "cache_utils.py:127", "cache_utils.py:128"]
"""

import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=30, **sizes))  #: blame
apply_activation_checkpointing(model, check_fn=lambda layer: isinstance(layer, LlamaDecoderLayer))  #: blame
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(10):
    tokens = torch.randint(30, (4, 8))
    loss = model(input_ids=tokens, labels=tokens).loss  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
