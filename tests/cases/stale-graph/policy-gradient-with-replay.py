"""Log-probabilities are stored in the replay buffer with their graphs and used directly as the loss; once learning
starts (step 20) a transition drawn a second time has a freed graph.

Repair: Store detached log-probabilities and re-evaluate the policy on the stored observations, weighting by the
probability ratio.

error = "Trying to backward through the graph a second time"
names = ["logp", "replay", "batch", "logps"]
"""

import random
from collections import deque, namedtuple

import torch
import torch.nn as nn
from torch.distributions import Categorical

Transition = namedtuple("Transition", "obs action logp reward")
WARMUP, TRAIN_EVERY, BATCH = 20, 4, 20

random.seed(8)
torch.manual_seed(8)
policy = nn.Sequential(nn.Linear(3, 12), nn.ReLU(inplace=True), nn.Linear(12, 3))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.05)
replay = deque(maxlen=24)


def play():
    obs = torch.randn(3)
    dist = Categorical(logits=policy(obs))
    action = dist.sample()
    reward = 1.0 if action.item() == obs.argmax().item() else -0.5
    replay.append(Transition(obs, action, dist.log_prob(action), reward))  #: broken blame
    #+ replay.append(Transition(obs, action, dist.log_prob(action).detach(), reward))


def improve():
    batch = random.sample(list(replay), BATCH)
    rewards = torch.tensor([t.reward for t in batch])
    rewards -= rewards.mean()
    logps = torch.stack([t.logp for t in batch])  #: blame
    loss = -(logps * rewards).mean()  #: broken blame
    #+ dist = Categorical(logits=policy(torch.stack([t.obs for t in batch])))
    #+ ratio = (dist.log_prob(torch.stack([t.action for t in batch])) - logps).exp()
    #+ loss = -(ratio * rewards).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


for step in range(1, 41):
    play()
    if step >= WARMUP and step % TRAIN_EVERY == 0:
        last = improve()
print(f"final {last:.6f}")
