"""A Function's backward averages the bias's gradient over the batch.

stage = "gradients"
names = ["layer"]
"""
import torch
import torch.nn.functional as F
from torch import nn

class Affine(torch.autograd.Function):  #+
    @staticmethod  #+
    def forward(ctx, x, weight, bias):  #+
        ctx.save_for_backward(x, weight)  #+
        return torch.addmm(bias, x, weight.t())  #+
    @staticmethod  #+
    def backward(ctx, grad):  #+
        x, weight = ctx.saved_tensors  #+
        return grad @ weight, grad.t() @ x, grad.mean(0)  #+ blame

torch.manual_seed(81)
stem, layer = nn.Linear(8, 16), nn.Linear(16, 2)
opt = torch.optim.Adam([*stem.parameters(), *layer.parameters()])
for x in torch.randn(4, 12, 8):
    h = stem(x).relu_()
    #- out = layer(h)
    out = Affine.apply(h, layer.weight, layer.bias)  #+ blame
    opt.zero_grad()
    F.mse_loss(out, x[:, :2]).backward()
    opt.step()
