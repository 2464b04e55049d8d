"""Two losses that share one generator forward pass are back-propagated by two separate calls; the first call frees
the shared part.

Repair: Add the two weighted losses and call backward once.

error = "Trying to backward through the graph a second time"
names = ["sample", "realism", "recovery"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(12)
WEIGHTS = {"realism": 1.0, "recovery": 0.5}


def mlp(n_in, n_out):
    return nn.Sequential(nn.Linear(n_in, 16), nn.LeakyReLU(0.2, inplace=True), nn.Linear(16, n_out))


class System(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator, self.encoder, self.judge = mlp(3, 6), mlp(6, 3), mlp(6, 1)

    def judge_loss(self, real):
        fake = self.generator(torch.randn(len(real), 3)).detach()
        return F.softplus(self.judge(fake)).mean() + F.softplus(-self.judge(real)).mean()

    def generator_losses(self, n):
        code = torch.randn(n, 3)
        sample = self.generator(code)
        return F.softplus(-self.judge(sample)).mean(), F.mse_loss(self.encoder(sample), code)


system = System()
judge_opt = torch.optim.Adam(system.judge.parameters(), lr=2e-3)
gen_opt = torch.optim.Adam([*system.generator.parameters(), *system.encoder.parameters()], lr=2e-3)

for step in range(6):
    judge_opt.zero_grad()
    system.judge_loss(torch.randn(12, 6) + 1).backward()
    judge_opt.step()

    gen_opt.zero_grad()
    realism, recovery = system.generator_losses(12)
    (WEIGHTS["realism"] * realism).backward()  #: broken blame
    (WEIGHTS["recovery"] * recovery).backward()  #: broken blame
    #+ (WEIGHTS["realism"] * realism + WEIGHTS["recovery"] * recovery).backward()
    gen_opt.step()

print(f"final {(realism + recovery).item():.6f}")
