"""Pruning recomputes a masked weight in a hook before its layer is called. Attention reads out_proj.weight without
calling out_proj, so every step uses the one product that was made at pruning time.

Advice: Leave the out_proj layers out of the list to prune (add `and "out_proj" not in name`), or recompute
`out_proj.weight = out_proj.weight_orig * out_proj.weight_mask` before each forward pass.

report = "https://github.com/speechbrain/speechbrain/issues/1160"
pins = ["speechbrain==0.5.16"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
"""

import torch
from torch import nn
from torch.nn.utils import prune

from harness import stand_in

stand_in("torchaudio", "hyperpyyaml", "sentencepiece", "scipy", "joblib", "ruamel", "huggingface_hub")
from speechbrain.lobes.models.transformer.Transformer import TransformerEncoder

torch.manual_seed(0)
encoder, head = TransformerEncoder(num_layers=1, nhead=2, d_ffn=16, d_model=8), nn.Linear(8, 5)
weights = [(layer, "weight") for name, layer in encoder.named_modules() if isinstance(layer, nn.Linear)]  #: blame
prune.global_unstructured(weights, prune.L1Unstructured, amount=0.3)  #: blame
optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()])
for _ in range(10):
    frames, phones = torch.randn(4, 12, 8), torch.randint(5, (4, 12))
    encoded, _ = encoder(frames)
    loss = nn.functional.cross_entropy(head(encoded).transpose(1, 2), phones)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
