"""Each stage subtracts its straight-through output from the residual, so later stages' commitment losses reach the
encoder with a zero gradient.

Advice: The library must subtract the detached codes.

report = "https://github.com/facebookresearch/encodec/issues/25"
pins = ["encodec==0.1.1", "einops==0.8.1"]
kinds = ["cut-gradient"]
fault = ["core_vq.py:336"]
"""

import torch

from harness import confirm, stand_in

stand_in("torchaudio")
from encodec.quantization.core_vq import ResidualVectorQuantization

torch.manual_seed(0)
encoder, decoder = torch.nn.Conv1d(1, 4, 1), torch.nn.Conv1d(4, 1, 1)
quantizer = ResidualVectorQuantization(num_quantizers=3, dim=4, codebook_size=4, kmeans_init=False)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
for _ in range(30):
    audio = torch.randn(4, 1, 16)
    codes, _, commitments = quantizer(encoder(audio))  #: blame
    loss = (decoder(codes) - audio).square().mean() + commitments.sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: not torch.autograd.grad(quantizer(encoder(audio))[2][1:].sum(), encoder.weight)[0].any())
