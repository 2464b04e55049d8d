"""The CRF's transition scores are made with torch.Tensor(size), and never initialised.

Advice: Initialise the CRF's parameters after building it, or use a later release.

report = "https://github.com/kmkurn/pytorch-crf/issues/1"
pins = ["pytorch-crf==0.3.1"]
kinds = ["unset-memory"]
fault = ["__init__.py:46", "__init__.py:47", "__init__.py:48"]
"""

import torch
from torchcrf import CRF

from harness import confirm

torch.manual_seed(0)
tagger = torch.nn.Linear(8, 4)
crf = CRF(4)  #: blame
optimizer = torch.optim.Adam([*tagger.parameters(), *crf.parameters()])
for _ in range(10):
    loss = -crf(tagger(torch.randn(5, 3, 8)), torch.randint(4, (5, 3)))  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
# In this mode, PyTorch fills unset memory with NaN.
confirm(lambda: torch.use_deterministic_algorithms(True) or CRF(4).transitions.isnan().all())
