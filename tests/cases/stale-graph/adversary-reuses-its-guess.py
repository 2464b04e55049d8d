"""The adversary's loss reuses a prediction whose graph the main loss has freed.

Repair: Predict again from the detached code. Detaching `guess` makes that term a constant, so the adversary never
learns to guess.

error = "backward through the graph a second time"
names = ["guess"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
encoder, head, adversary = nn.Linear(5, 4), nn.Linear(4, 1), nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
main_opt = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
adversary_opt = torch.optim.SGD(adversary.parameters(), lr=0.1)
for rows in torch.randn(8, 16, 5):
    code = encoder(rows).tanh()
    guess = adversary(code)  #: blame
    main_loss = F.mse_loss(head(code), rows[:, :1]) + guess.square().mean()
    main_opt.zero_grad()
    main_loss.backward()
    main_opt.step()

    loss = F.mse_loss(guess, rows[:, 1:2]) + adversary(torch.randn(16, 4)).square().mean()  #: broken blame
    #+ loss = F.mse_loss(adversary(code.detach()), rows[:, 1:2]) + adversary(torch.randn(16, 4)).square().mean()
    adversary_opt.zero_grad()
    loss.backward()
    adversary_opt.step()
print(f"final {loss.item():.6f}")
