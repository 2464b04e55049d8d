"""The fake batch is detached for the discriminator, whose two backward calls add up on purpose. The generator's
backward leaves gradients on the discriminator, but they are cleared before its next update, and the label tensor is
refilled only after the backward that needs it.
"""

import torch
import torch.nn as nn

torch.manual_seed(0)

generator = nn.Sequential(nn.Linear(4, 16), nn.ReLU(inplace=True), nn.Linear(16, 2))
discriminator = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2, inplace=True), nn.Linear(16, 1))
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=5e-3)
discriminator_optimizer = torch.optim.Adam(discriminator.parameters(), lr=5e-3)
criterion = nn.BCEWithLogitsLoss()
verdict = torch.empty(32, 1)


def train_step(real):
    discriminator.zero_grad()
    criterion(discriminator(real), verdict.fill_(1.0)).backward()
    fake = generator(torch.randn(len(real), 4))
    criterion(discriminator(fake.detach()), verdict.fill_(0.0)).backward()
    discriminator_optimizer.step()

    generator.zero_grad()
    loss = criterion(discriminator(fake), verdict.fill_(1.0))
    loss.backward()
    generator_optimizer.step()
    return loss.item()


for step in range(16):
    last = train_step(0.3 * torch.randn(32, 2) + torch.tensor([1.0, -1.0]))

print(f"final {last:.6f}")
