"""Lazy, scripted, parametrised and complex layers, and a row that is zeroed through a view, with micro-batches."""
import torch
from torch import nn

torch.manual_seed(102)
table = nn.Embedding(9, 8, padding_idx=0, max_norm=2.0)
lazy = nn.LazyLinear(8)
lazy(torch.zeros(1, 8))
scripted = torch.jit._trace.trace(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), torch.zeros(1, 8))
normed = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
spectral = nn.Parameter(torch.randn(5, dtype=torch.cfloat))
opt = torch.optim.Adam([spectral, *nn.ModuleList([table, lazy, scripted, normed]).parameters()])
for ids in torch.randint(9, (4, 12)):
    opt.zero_grad()
    with torch.inference_mode():
        normed(torch.ones(1, 8))
    #- for part in [ids]:
    for part in ids.chunk(2):  #+
        h = normed(scripted(lazy(table(part))))
        h = torch.fft.irfft(torch.fft.rfft(h) * spectral)
        h[:, 0].mul_(2)
        ((h - 1).square().sum() / 12).backward()
    opt.step()
