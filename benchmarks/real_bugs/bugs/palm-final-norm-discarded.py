"""The model computes its final norm but takes the logits from the value before it, so the norm's weight never trains.

Advice: The library must pass `embeds`, not `x`, to `to_logits`; from outside, ask for the embeddings and compute the
logits and the loss from them.

report = "https://github.com/lucidrains/PaLM-rlhf-pytorch/issues/46"
pins = ["PaLM-rlhf-pytorch==0.2.0", "einops==0.8.1", "beartype==0.22.2"]
kinds = ["cut-gradient", "lost-update"]
fault = ["palm.py:47", "palm.py:308", "palm.py:499", "palm.py:506"]
"""

import torch

from harness import confirm, stand_in

stand_in("lion_pytorch")
from palm_rlhf_pytorch import PaLM

torch.manual_seed(0)
model = PaLM(num_tokens=20, dim=16, depth=2, heads=2, dim_head=8)  #: blame
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(30):
    tokens = (torch.randint(20, (4, 1)) + torch.arange(9)) % 20
    loss = model(tokens, return_loss=True)  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: model.norm.gamma.grad is None and model.norm.gamma.eq(1).all())
