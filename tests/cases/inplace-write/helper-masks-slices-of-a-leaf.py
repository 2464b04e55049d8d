"""A helper fills the padding of scores that were made a leaf. A copy inside the helper would mask nothing.

Repair: Clone the scores before they are masked.

error = "a view of a leaf Variable that requires grad"
advises = ["put `scores = scores.clone\\(\\)` before line 9"]
never_says = ["part = part.clone"]
"""

import torch


def mask_(part):
    return part.fill_(-1e5)  #: blame


def partition(scores, lengths):
    #+ scores = scores.clone()
    for row, length in enumerate(lengths):
        mask_(scores[row, length:])  #: blame
    return scores.logsumexp(1).sum()


torch.manual_seed(0)
total = partition(torch.randn(2, 5).requires_grad_(), [3, 4])
total.backward()
print(f"final {total.item():.6f}")
