"""Three losses share one forward pass and each network is stepped straight after its own backward call, so later
backward calls meet weights that have already changed.

Repair: Take each network's gradients first and step all optimizers afterwards.

error = "modified by an inplace operation"
names = ['nets["encoder"]', "encoder", "encoder.2.weight"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(24)


def mlp(n_in, n_out):
    return nn.Sequential(nn.Linear(n_in, 14), nn.Tanh(), nn.Linear(14, n_out))


nets = nn.ModuleDict({"encoder": mlp(8, 4), "decoder": mlp(2, 8), "discriminator": mlp(8, 1)})
optimizers = {name: torch.optim.RMSprop(net.parameters(), lr=1e-3) for name, net in nets.items()}


def compute_losses(x):
    mean, logvar = nets["encoder"](x).chunk(2, dim=1)
    rebuilt = nets["decoder"](mean + (0.5 * logvar).exp() * torch.randn_like(mean))
    real, fake = nets["discriminator"](x), nets["discriminator"](rebuilt)
    error = F.mse_loss(rebuilt, x)
    kl = 0.5 * (mean.square() + logvar.exp() - logvar - 1).mean()
    return {
        "encoder": error + kl,
        "decoder": error + 0.1 * F.softplus(-fake).mean(),
        "discriminator": F.softplus(-real).mean() + F.softplus(fake).mean(),
    }


def train_batch(x):
    losses = compute_losses(x)
    for name, loss in losses.items():
        optimizers[name].zero_grad()
        loss.backward(retain_graph=name != "discriminator")  #: broken
        optimizers[name].step()  #: broken blame
        #+ loss.backward(retain_graph=name != "discriminator", inputs=list(nets[name].parameters()))
    #+ for optimizer in optimizers.values():
        #+ optimizer.step()
    return {name: loss.item() for name, loss in losses.items()}


for x in torch.randn(6, 12, 8):
    report = train_batch(x)
print(f"final {report['encoder']:.6f}")
