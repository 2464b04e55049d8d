"""The wrapper adds its position embedding to its input in place, and the LSTM below had saved that tensor.

Advice: Pass `states.clone()` to the transformer, or have the library write `x = x + self.pos_emb(x)` at line 847.

report = "https://github.com/lucidrains/x-transformers/pull/55"
pins = ["x-transformers==0.14.2", "einops==0.8.1"]
kinds = ["inplace-write"]
error = "modified by an inplace operation"
fault = ["x_transformers.py:847"]
"""

import torch

from harness import stand_in

stand_in("entmax")
from x_transformers import ContinuousTransformerWrapper, Encoder

torch.manual_seed(0)
lstm, head = torch.nn.LSTM(6, 16, batch_first=True), torch.nn.Linear(16, 3)
transformer = ContinuousTransformerWrapper(max_seq_len=12, attn_layers=Encoder(dim=16, depth=1, heads=2))
optimizer = torch.optim.Adam([*lstm.parameters(), *transformer.parameters(), *head.parameters()])
for _ in range(10):
    frames, labels = torch.randn(4, 12, 6), torch.randint(3, (4,))
    states, _ = lstm(frames)
    encoded = transformer(states)  #: blame
    loss = torch.nn.functional.cross_entropy(head(encoded.mean(1)), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
