"""The embeddings are resized after the optimizer was built, so the optimizer holds the old table.

Advice: Resize before building the optimizer.

report = "https://github.com/huggingface/transformers/pull/3532"
pins = ["transformers==4.40.2", "tokenizers==0.19.1", "huggingface-hub==0.23.5"]
kinds = ["cut-gradient", "lost-update"]
"""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from harness import confirm

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=30, n_embd=16, n_layer=1, n_head=2, n_positions=8))
optimizer = torch.optim.AdamW(model.parameters())  #: blame
model.resize_token_embeddings(32)  #: blame
start = model.transformer.wte.weight.detach().clone()
for _ in range(30):
    tokens = torch.randint(32, (4, 8))
    loss = model(tokens, labels=tokens).loss
    model.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: torch.equal(start, model.transformer.wte.weight))
