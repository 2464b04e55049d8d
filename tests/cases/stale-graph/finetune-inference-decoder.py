"""An attention layer written for generation copies keys and values into persistent tensors; those tensors pick up
each batch's graph and bring it into the next batch.

Repair: Detach the stored key/value tensors before writing the new batch into them.

error = "Trying to backward through the graph a second time"
names = ["self.past_k", "self.past_v", "past_k", "past_v"]
"""

import torch
import torch.nn.functional as F

from decoder_broken import Decoder  #: broken
#+ from decoder_fixed import Decoder

VOCAB = 20


def batches(count):
    for _ in range(count):
        ids = torch.randint(VOCAB, (4, 9))
        yield ids[:, :-1], ids[:, 1:]


def finetune(model, steps, accumulate=2):
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step, (ids, labels) in enumerate(batches(steps), 1):
        logits = model(ids)
        loss = F.cross_entropy(logits.flatten(0, 1), labels.flatten())
        (loss / accumulate).backward()
        if step % accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
    return loss.item()


torch.manual_seed(3)
print(f"final {finetune(Decoder(VOCAB), steps=8):.6f}")


#== decoder_broken.py -> decoder_fixed.py
import torch
import torch.nn as nn
import torch.nn.functional as F


class SelfAttention(nn.Module):
    def __init__(self, dim, max_batch, max_len):
        super().__init__()
        self.wq = nn.Linear(dim, dim, bias=False)
        self.wk = nn.Linear(dim, dim, bias=False)
        self.wv = nn.Linear(dim, dim, bias=False)
        self.past_k = torch.zeros(max_batch, max_len, dim)
        self.past_v = torch.zeros(max_batch, max_len, dim)

    def forward(self, x, offset):
        n, end = x.size(0), offset + x.size(1)
        #+ self.past_k, self.past_v = self.past_k.detach(), self.past_v.detach()
        self.past_k[:n, offset:end] = self.wk(x)  #: blame
        self.past_v[:n, offset:end] = self.wv(x)  #: blame
        keys, values = self.past_k[:n, :end], self.past_v[:n, :end]  #: blame
        return F.scaled_dot_product_attention(self.wq(x), keys, values, is_causal=x.size(1) > 1)


class Decoder(nn.Module):
    def __init__(self, vocab, dim=8, max_batch=4, max_len=16):
        super().__init__()
        self.tokens = nn.Embedding(vocab, dim)
        self.norm = nn.LayerNorm(dim)
        self.attention = SelfAttention(dim, max_batch, max_len)
        self.lm_head = nn.Linear(dim, vocab)

    def forward(self, ids, offset=0):
        h = self.tokens(ids)
        h = h + self.attention(self.norm(h), offset)
        return self.lm_head(h)
