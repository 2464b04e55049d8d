"""GRPO with one update per batch. The ratio exp(logp - logp.detach()) is always one but carries the policy
gradient. Generation and the reference model run without a graph, and groups with equal rewards have zero advantage.
"""

import copy

import torch
import torch.nn as nn

torch.manual_seed(3)


class TinyLM(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.qkv, self.head = nn.Embedding(6, 12), nn.Linear(12, 36), nn.Linear(12, 6)

    def forward(self, ids):
        h = self.embed(ids)
        q, k, v = self.qkv(h).chunk(3, -1)
        mask = torch.full((ids.shape[1],) * 2, float("-inf")).triu_(1)
        return self.head(h + (q @ k.mT / 12**0.5 + mask).softmax(-1) @ v)


def token_logps(lm, ids):
    return lm(ids[:, :-1]).log_softmax(-1).gather(2, ids[:, 1:, None]).squeeze(2)


policy = TinyLM()
reference = copy.deepcopy(policy)
optimizer = torch.optim.AdamW(policy.parameters(), lr=1e-2)
for step in range(30):
    ids = torch.empty(16, 4, dtype=torch.long)
    ids[:, 0] = torch.randint(0, 6, (4,)).repeat_interleave(4)
    with torch.no_grad():
        for t in range(1, 4):
            logits = policy(ids[:, :t])[:, -1]
            ids[:, t] = logits.softmax(-1).multinomial(1).squeeze(1)
    with torch.inference_mode():
        ref_logps = token_logps(reference, ids)
    rewards = torch.tensor([row[1:].count(row[0]) for row in ids.tolist()], dtype=torch.float).view(4, 4)
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)).view(-1, 1)
    logps = token_logps(policy, ids)
    kl = torch.exp(ref_logps - logps) - (ref_logps - logps) - 1
    loss = -(torch.exp(logps - logps.detach()) * advantages - 0.04 * kl).mean()
    loss.backward()
    optimizer.step()
    policy.zero_grad()

print(f"final {loss.item():.6f}")
