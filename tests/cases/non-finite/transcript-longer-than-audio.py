"""One clip has fewer frames than its transcript has letters, so its CTC loss is infinite and its gradient NaN.

Repair: Pass zero_infinity=True.

names = ["loss", "log_probs"]
"""

import torch
from torch import nn

torch.manual_seed(48)
acoustic = nn.Linear(6, 5)
ctc = nn.CTCLoss()  #: broken blame
#+ ctc = nn.CTCLoss(zero_infinity=True)
optimizer = torch.optim.Adam(acoustic.parameters(), lr=1e-2)
transcripts = torch.tensor([[1, 2, 3, 4], [4, 2, 1, 3]])

for frames in [(10, 9), (8, 10), (10, 7), (10, 3), (9, 10), (10, 10)]:
    log_probs = acoustic(torch.randn(10, 2, 6)).log_softmax(2)
    loss = ctc(log_probs, transcripts, frames, (4, 4))  #: blame
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(acoustic.parameters(), 5.0)
    optimizer.step()
print(f"final {loss.item():.6f}")
