"""A flow is fitted to an autoencoder's codes, which still carry the encoder's graph. The first batch's backward pass
frees that graph, and the second batch reaches it again.

Advice: Compute the codes under `torch.no_grad()`, or detach them before `fit`.

report = "https://github.com/davidnabergoj/torchflows/issues/8"
pins = ["torchflows==1.0.2"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
"""

import torch
from torch import nn
from torchflows.architectures import RealNVP
from torchflows.flows import Flow

torch.manual_seed(0)
spectra = torch.randn(64, 12)
encoder = nn.Sequential(nn.Linear(12, 8), nn.Tanh(), nn.Linear(8, 4))
decoder = nn.Linear(4, 12)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
for _ in range(10):
    loss = (decoder(encoder(spectra)) - spectra).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

codes = encoder(spectra)  #: blame
flow = Flow(RealNVP((4,)))
flow.fit(codes, n_epochs=3, lr=0.01, batch_size=16)  #: blame
