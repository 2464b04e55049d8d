"""The backward of sparsemax squeezes every axis of size one, so a single time step makes it broadcast.

Advice: The library's backward must squeeze only its own axis; from outside, drop the time axis before the call.

report = "https://github.com/deep-spin/entmax/issues/13"
pins = ["entmax==1.0"]
kinds = ["wrong-backward"]
fault = ["activations.py:157", "activations.py:163", "activations.py:165", "activations.py:166"]
level = "deep"
"""

import torch
from entmax import sparsemax

from harness import confirm

torch.manual_seed(0)
scorer = torch.nn.Linear(8, 5)
optimizer = torch.optim.Adam(scorer.parameters())
for _ in range(10):
    attention = sparsemax(scorer(torch.randn(6, 1, 8)), dim=-1)  #: blame
    loss = (attention - torch.eye(5)[0]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
scores = torch.randn(6, 1, 5, dtype=torch.double, requires_grad=True)
confirm(lambda: not torch.autograd.gradcheck(lambda given: sparsemax(given, dim=-1), scores, raise_exception=False))
