"""Reentrant checkpoints get no input that needs a gradient once the embeddings are frozen, so only the head learns.

Advice: Pass use_reentrant=False, or call enable_input_require_grads().

report = "https://github.com/huggingface/transformers/issues/21381"
pins = ["transformers==4.40.2", "tokenizers==0.19.1", "huggingface-hub==0.23.5"]
kinds = ["cut-gradient"]
fault = ["modeling_bert.py:571"]
"""

import torch
from transformers import BertConfig, BertForSequenceClassification

from harness import confirm

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
model = BertForSequenceClassification(BertConfig(vocab_size=30, **sizes))
model.bert.embeddings.requires_grad_(False)  #: blame
model.gradient_checkpointing_enable()  #: blame
optimizer = torch.optim.AdamW(weight for weight in model.parameters() if weight.requires_grad)
for _ in range(30):
    loss = model(torch.randint(30, (4, 8)), labels=torch.randint(2, (4,))).loss  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: all(weight.grad is None for weight in model.bert.encoder.parameters()))
