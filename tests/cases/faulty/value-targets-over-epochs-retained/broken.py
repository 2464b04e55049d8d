import torch
from torch import nn

torch.manual_seed(45)
critic = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1), nn.Flatten(0))
optimizer = torch.optim.Adam(critic.parameters(), lr=3e-3)


def collect(length=20):
    states = torch.randn(length + 1, 3)
    rewards = -states[:-1].square().sum(1)
    target = rewards + 0.95 * critic(states[1:])
    return {"state": states[:-1], "target": target}


def fit(rollout, epochs=3):
    for _ in range(epochs):
        loss = (critic(rollout["state"]) - rollout["target"]).square().mean()
        optimizer.zero_grad()
        loss.backward(retain_graph=True)
        optimizer.step()
    return loss


for iteration in range(3):
    loss = fit(collect())
print(f"final {loss.item():.6f}")
