"""Two adapters take turns before one backward pass, so the checkpoints of the first forward pass are recomputed with
the second adapter, which gets the gradients of both.

Advice: Call backward on each adapter's loss before the next set_adapter, or don't checkpoint.

report = "https://github.com/huggingface/peft/issues/2832"
pins = ["peft==0.17.1", "transformers==4.56.2", "tokenizers==0.22.1", "huggingface-hub==0.35.3"]
kinds = ["wrong-backward", "cut-gradient", "lost-update"]
"""

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.utils.checkpoint import checkpoint

from harness import confirm


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.GELU()) for _ in range(2))

    def forward(self, hidden):
        for block in self.blocks:
            hidden = hidden + checkpoint(block, hidden, use_reentrant=True)  #: blame
        return hidden


torch.manual_seed(0)
layers = ["blocks.0.0", "blocks.1.0"]
model = get_peft_model(Backbone(), LoraConfig(r=2, target_modules=layers), adapter_name="left")
model.add_adapter("right", LoraConfig(r=2, target_modules=layers))
adapters = [weight for name, weight in model.named_parameters() if "lora_" in name]
optimizer = torch.optim.AdamW(adapters, lr=0.01)
for _ in range(30):
    scene = torch.randn(16, 8)
    optimizer.zero_grad()
    losses = []
    for side, view in ("left", scene), ("right", scene.flip(1)):
        model.set_adapter(side)  #: blame
        for weight in adapters:
            weight.requires_grad_()  # set_adapter freezes the other adapter.
        noisy = view + 0.3 * torch.randn_like(view)
        losses.append(nn.functional.mse_loss(model(noisy.requires_grad_()), view))  #: blame
    sum(losses).backward()
    optimizer.step()
confirm(lambda: not model.blocks[0][0].lora_B["left"].weight.any() and model.blocks[0][0].lora_B["right"].weight.any())
