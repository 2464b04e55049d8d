"""There are two optimizers and only the encoder's is cleared, so each decoder update applies the sum of all
gradients so far.

Repair: Clear the decoder's gradients as well.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(23)
encoder, decoder = nn.GRU(3, 8, batch_first=True), nn.Linear(8, 3)
encoder_optimizer = torch.optim.SGD(encoder.parameters(), lr=0.05)
decoder_optimizer = torch.optim.SGD(decoder.parameters(), lr=0.05)


def train_step(source):
    encoder_optimizer.zero_grad()  #: blame
    #+ decoder_optimizer.zero_grad()
    _, summary = encoder(source)
    loss = F.mse_loss(decoder(summary[0]), source[:, -1])
    loss.backward()  #: blame
    encoder_optimizer.step()
    decoder_optimizer.step()  #: blame
    return loss.item()


losses = [train_step(source) for source in torch.randn(12, 8, 4, 3)]
print(f"final {losses[-1]:.6f}")
