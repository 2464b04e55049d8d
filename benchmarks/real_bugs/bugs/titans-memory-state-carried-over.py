"""The neural memory's state is passed on to the next training step with the last step's graph still attached.

Advice: Detach the state between steps, with the library's `mem_state_detach`; it is a nested tuple with no `.detach()`.

report = "https://github.com/lucidrains/titans-pytorch/pull/54"
pins = [
    "titans-pytorch==0.4.10", "tensordict==0.6.2", "orjson==3.10.15",
    "einops==0.8.1", "einx==0.3.0", "frozendict==2.4.6", "assoc-scan==0.0.2",
]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
"""

import torch

from harness import stand_in

stand_in("axial_positional_embedding", "hyper_connections", "rotary_embedding_torch", "x_transformers")
from titans_pytorch import NeuralMemory

torch.manual_seed(0)
memory = NeuralMemory(dim=8, chunk_size=4)
optimizer = torch.optim.Adam(memory.parameters())
state = None
for segment in torch.randn(10, 2, 9, 8):
    recalled, state = memory(segment[:, :-1], state=state)  #: blame
    loss = (recalled - segment[:, 1:]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
