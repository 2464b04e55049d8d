"""The embeddings are frozen, so the hook that checkpointing needs turns their output into a leaf that requires grad.
DeBERTa then adds the positions to that leaf in place.

Advice: Have the library add out of place at modeling_deberta.py:782. From outside, drop enable_input_require_grads()
and checkpoint with use_reentrant=False. Dropping the call alone cuts the gradient to the checkpointed layers.

report = "https://github.com/huggingface/transformers/pull/35898"
pins = ["transformers==4.40.2", "tokenizers==0.19.1", "huggingface-hub==0.23.5"]
kinds = ["inplace-write"]
error = "a leaf Variable that requires grad is being used in an in-place operation"
fault = ["modeling_deberta.py:782"]
"""

import torch
from transformers import DebertaConfig, DebertaForTokenClassification

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
model = DebertaForTokenClassification(DebertaConfig(vocab_size=30, num_labels=3, **sizes))
model.deberta.embeddings.requires_grad_(False)  #: blame
model.gradient_checkpointing_enable({"use_reentrant": True})
model.enable_input_require_grads()  #: blame
optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
for _ in range(10):
    tokens = torch.randint(1, 30, (4, 8))
    loss = model(input_ids=tokens, labels=tokens % 3).loss  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
