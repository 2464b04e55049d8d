"""The dropout of whole column embeddings never looks at `self.training`, so it also drops columns in eval mode, and
the validation loss that picks the best epoch is random.

Advice: The library must return its input unchanged when not training; from outside, pass `full_embed_dropout=False`.

report = "https://github.com/jrzaurin/pytorch-widedeep/issues/61"
pins = ["pytorch-widedeep==1.0.10", "einops==0.8.1"]
kinds = ["wrong-mode"]
fault = ["_embeddings_layers.py:21", "_embeddings_layers.py:24", "_embeddings_layers.py:170"]
"""

import torch
from torch import nn

from harness import confirm, stand_in

stand_in("torchvision", "pytorch_widedeep.utils", "pytorch_widedeep.tab2vec", "pytorch_widedeep.training")
import pytorch_widedeep.wdtypes  # noqa: F401  The library's circular imports only work in this order.
from pytorch_widedeep.models import TabTransformer

torch.manual_seed(0)
rows = torch.randint(1, 5, (320, 6)) + 4 * torch.arange(6)
targets = (rows % 2).sum(1, keepdim=True) - 3.0
columns = {name: number for number, name in enumerate("abcdef")}
sizes = {"embed_input": [(name, 4) for name in columns], "input_dim": 8, "n_heads": 2, "n_blocks": 1}
body = TabTransformer(columns, embed_dropout=0.2, full_embed_dropout=True, **sizes)  #: blame
model = nn.Sequential(body, nn.Linear(body.output_dim, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)


@torch.no_grad()
def validate():
    model.eval()
    return nn.functional.mse_loss(model(rows[256:]), targets[256:]).item()  #: blame


scores = []
for _ in range(8):
    model.train()
    for batch in torch.randperm(256).split(32):
        loss = nn.functional.mse_loss(model(rows[batch]), targets[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    scores.append(validate())  #: blame
print("best epoch", scores.index(min(scores)))
confirm(lambda: max(again := [validate() for _ in range(20)]) > 2 * min(again))
