"""The recurrent layer keeps its last state, with its graph, and starts the next batch from it.

Advice: Set the layer's recurrent_states to None, or detach it, between batches.

report = "https://github.com/huggingface/transformers/issues/31324"
pins = ["transformers==5.27.1"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
fault = ["modeling_recurrent_gemma.py:338", "modeling_recurrent_gemma.py:332", "modeling_recurrent_gemma.py:386"]
"""

import torch
from transformers import RecurrentGemmaConfig
from transformers.models.recurrent_gemma.modeling_recurrent_gemma import RecurrentGemmaRglru

torch.manual_seed(0)
layer = RecurrentGemmaRglru(RecurrentGemmaConfig(lru_width=8, hidden_size=8, num_attention_heads=2))
for weight in layer.parameters():
    torch.nn.init.normal_(weight, std=0.1)
optimizer = torch.optim.Adam(layer.parameters())
for _ in range(10):
    frames = torch.randn(4, 5, 8)
    mixed = layer(frames, torch.arange(5).expand(4, 5))  #: blame
    loss = (mixed - frames).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
