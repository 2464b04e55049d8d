"""The log-probabilities are shuffled under no_grad before they go into the loss, so the chooser never learns. The
sample() is harmless, and its log_prob is already in the loss.

Repair: Shuffle with recording on.
"""

import torch
import torch.nn as nn

torch.manual_seed(4)
chooser, appraiser = nn.Linear(4, 3), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*chooser.parameters(), *appraiser.parameters()], lr=0.2)
for step in range(12):
    guests = torch.randn(16, 4)
    offer = torch.distributions.Categorical(logits=chooser(guests))
    dishes = offer.sample()
    surprise = offer.log_prob(dishes)
    tips = guests.gather(1, dishes[:, None])[:, 0]
    order = torch.randperm(16)
    with torch.no_grad():  #: broken blame
        guests, tips, surprise = guests[order], tips[order], surprise[order]  #: broken blame
    #+ guests, tips, surprise = guests[order], tips[order], surprise[order]
    loss = (appraiser(guests)[:, 0] + surprise - tips).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
