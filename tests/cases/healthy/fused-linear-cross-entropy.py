"""A fused linear cross-entropy as in Liger. The exact gradients are computed chunk by chunk in the forward pass,
into an empty buffer that the chunks cover, and backward only scales them. Ignored tokens contribute nothing.
"""

import torch
import torch.nn as nn

torch.manual_seed(0)


class FusedLinearCE(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden, weight, target):
        grad_hidden, grad_weight = torch.empty_like(hidden), torch.zeros_like(weight)
        losses, count = hidden.new_empty(len(hidden)), (target != -100).sum().item()
        for start in range(0, len(hidden), 7):
            rows = slice(start, start + 7)
            keep, label = target[rows] != -100, target[rows].clamp(min=0)[:, None]
            logits = hidden[rows] @ weight.t()
            lse = logits.logsumexp(1, keepdim=True)
            losses[rows] = (lse - logits.gather(1, label))[:, 0] * keep
            logits.sub_(lse).exp_().scatter_add_(1, label, -torch.ones_like(lse)).mul_(keep[:, None] / count)
            torch.mm(logits, weight, out=grad_hidden[rows])
            grad_weight.addmm_(logits.t(), hidden[rows])
        ctx.save_for_backward(grad_hidden, grad_weight)
        return losses.sum() / count

    @staticmethod
    def backward(ctx, grad_output):
        grad_hidden, grad_weight = ctx.saved_tensors
        return grad_hidden * grad_output, grad_weight * grad_output, None


embed, rnn = nn.Embedding(14, 8), nn.GRU(8, 8, batch_first=True)
optimizer = torch.optim.AdamW([embed.weight, *rnn.parameters()], lr=2e-2)
for micro in range(40):
    tokens = (torch.randint(0, 14, (4, 1)) + torch.arange(7)) % 14
    labels = tokens[:, 1:].clone()
    labels[:, :2] = -100
    loss = FusedLinearCE.apply(rnn(embed(tokens[:, :-1]))[0].reshape(-1, 8), embed.weight, labels.view(-1))
    (loss / 2).backward()
    if micro % 2:
        optimizer.step()
        optimizer.zero_grad()

print(f"final {loss.item():.6f}")
