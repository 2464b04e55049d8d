"""The target network is a deep copy that is in no optimizer and is read through detach(); argmax only picks
indices. Its parameters require grad and never get one, by design, and are refreshed by load_state_dict.
"""

import copy

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Agent:
    def __init__(self):
        self.online = nn.Sequential(nn.Linear(3, 24), nn.ReLU(inplace=True), nn.Linear(24, 2))
        self.target = copy.deepcopy(self.online)
        self.optimizer = torch.optim.Adam(self.online.parameters(), lr=1e-2)

    def act(self, states, epsilon=0.3):
        greedy = self.online(states).argmax(dim=1)
        return torch.where(torch.rand(len(states)) < epsilon, torch.randint_like(greedy, 2), greedy)

    def learn(self, states, actions, rewards, successors):
        value = self.online(states).gather(1, actions[:, None]).squeeze(1)
        best = self.online(successors).argmax(dim=1, keepdim=True)
        future = self.target(successors).gather(1, best).squeeze(1).detach()
        loss = F.smooth_l1_loss(value, rewards + 0.9 * future)
        self.optimizer.zero_grad()
        loss.backward()
        for weight in self.online.parameters():
            weight.grad.data.clamp_(-1, 1)
        self.optimizer.step()
        return loss.item()


agent = Agent()
for step in range(1, 25):
    states = torch.randn(32, 3)
    actions = agent.act(states)
    successors = states + (actions[:, None] - 0.5)
    last = agent.learn(states, actions, -successors.abs().mean(dim=1), successors)
    if step % 6 == 0:
        agent.target.load_state_dict(agent.online.state_dict())

print(f"final {last:.6f}")
