"""The entropy temperature gets its hand-written update after the policy loss has multiplied by it but before that
loss is back-propagated.

Repair: Update the temperature after the policy's backward pass.

error = "modified by an inplace operation"
names = ["temperature", "self.temperature"]
"""

import torch
import torch.nn as nn


class SoftPolicy:
    def __init__(self, arms, target_entropy):
        self.net = nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, arms))
        self.optimizer = torch.optim.Adam(self.net.parameters(), lr=1e-2)
        self.temperature = torch.tensor(0.5)
        self.target_entropy = target_entropy

    def tune(self, entropy, rate=0.05):
        gap = self.target_entropy - entropy.item()
        self.temperature += rate * self.temperature * gap  #: blame

    def update(self, context, payoff):
        logp = self.net(context).log_softmax(dim=1)
        probs = logp.exp()
        entropy = -(probs * logp).sum(1).mean()
        loss = -(probs * payoff).sum(1).mean() - self.temperature * entropy
        self.tune(entropy)  #: broken blame

        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        #+ self.tune(entropy)
        return loss.item()


def main():
    torch.manual_seed(27)
    world = torch.randn(4, 3)
    agent = SoftPolicy(arms=3, target_entropy=0.6)
    for round_ in range(10):
        context = torch.randn(16, 4)
        last = agent.update(context, context @ world)
    print(f"final {last:.6f}")


if __name__ == "__main__":
    main()
