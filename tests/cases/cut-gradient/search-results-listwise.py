"""The per-query losses are gathered with torch.tensor, which copies their values and drops their graphs.

Repair: Use torch.stack.

error = "does not require grad and does not have a grad_fn"
names = ["per_query", "losses", "loss"]
"""

from dataclasses import dataclass

import torch
import torch.nn as nn


@dataclass
class Query:
    documents: torch.Tensor
    relevance: torch.Tensor


def make_query():
    documents = torch.randn(int(torch.randint(3, 9, ())), 5)
    return Query(documents, (documents[:, 0] + documents[:, 1]).round().clamp(0, 3))


def listnet(scores, relevance):
    return -(relevance.softmax(0) * scores.log_softmax(0)).sum()


def batch_loss(ranker, queries):
    per_query = [listnet(ranker(q.documents).squeeze(1), q.relevance) for q in queries]
    sizes = torch.tensor([len(q.documents) for q in queries], dtype=torch.float32)
    losses = torch.tensor(per_query)  #: broken blame
    #+ losses = torch.stack(per_query)
    return (losses * sizes).sum() / sizes.sum()


def main():
    torch.manual_seed(25)
    ranker = nn.Sequential(nn.Linear(5, 12), nn.GELU(), nn.Linear(12, 1, bias=False))
    optimizer = torch.optim.Adagrad(ranker.parameters(), lr=0.05)
    for _ in range(8):
        loss = batch_loss(ranker, [make_query() for _ in range(4)])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"final {loss.item():.6f}")


main()
