"""The fused bias-GELU computes the exact GELU forward but differentiates the sigmoid approximation in backward.

stage = "gradients"
names = ["hidden", "hidden.weight", "hidden.bias"]
says = "the forward pass agrees; the gradient first differs in the backward of `BiasGelu.apply` in `hidden`"
"""
import torch
import torch.nn.functional as F
from torch import nn
#+
#+
class BiasGelu(torch.autograd.Function):  #+
    @staticmethod  #+
    def forward(ctx, x, bias):  #+
        z = x + bias  #+
        ctx.save_for_backward(z)  #+
        return F.gelu(z)  #+
#+
    @staticmethod  #+
    def backward(ctx, grad):  #+
        (z,) = ctx.saved_tensors  #+
        s = torch.sigmoid(1.702 * z)  #+ blame
        grad = grad * (s + 1.702 * z * s * (1 - s))  #+ blame
        return grad, grad.sum(0)  #+


class Dense(nn.Module):
    def __init__(self, fan_in, fan_out):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(fan_in, fan_out) * fan_in ** -0.5)
        self.bias = nn.Parameter(torch.zeros(fan_out))

    def forward(self, x):
        #- return F.gelu(x @ self.weight + self.bias)
        return BiasGelu.apply(x @ self.weight, self.bias)  #+ blame


class WearModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.spectrum = nn.Linear(17, 20)
        self.hidden = Dense(20, 28)
        self.wear = nn.Linear(28, 1)

    def forward(self, x):
        h = self.spectrum(x)
        h = self.hidden(h)  #: blame
        return self.wear(h).squeeze(1)


torch.manual_seed(90)
model = WearModel()
opt = torch.optim.SGD(model.parameters(), lr=0.02)
for shift in range(6):
    signal = torch.randn(48, 32)
    loss = F.smooth_l1_loss(model(torch.fft.rfft(signal).abs() / 4), signal.std(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
print("final", loss.item())
