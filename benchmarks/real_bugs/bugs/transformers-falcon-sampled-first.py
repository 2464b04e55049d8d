"""A sample is generated under inference_mode before training. The rotary layer builds its tables on that first call and
keeps them, so training multiplies by inference tensors.

Advice: Replace `torch.inference_mode()` around generate() with `torch.no_grad()`.

report = "https://github.com/huggingface/transformers/issues/28159"
pins = ["transformers==4.33.1", "tokenizers==0.13.3", "huggingface-hub==0.23.5"]
kinds = ["cut-gradient"]
error = "Inference tensors cannot be saved for backward"
fault = ["modeling_falcon.py:96", "modeling_falcon.py:97", "modeling_falcon.py:99", "modeling_falcon.py:100"]
"""

import torch
from transformers import FalconConfig, FalconForCausalLM

torch.manual_seed(0)
model = FalconForCausalLM(FalconConfig(vocab_size=30, hidden_size=16, num_hidden_layers=2, num_attention_heads=2))
model.eval()
with torch.inference_mode():  #: blame
    print(model.generate(torch.randint(30, (1, 10)), max_new_tokens=4, pad_token_id=0))  #: blame
model.train()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(10):
    tokens = torch.randint(30, (4, 8))
    loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
