"""In the first batch that mixes lengths, a left-padded position may attend to nothing once the causal and padding
masks are combined. Softmax over a row of -inf is NaN. The -inf causal mask of all earlier batches is harmless.

Repair: Always let a position attend to itself.

names = ["weights", "scores", "blocked"]
"""

import torch
import torch.nn.functional as F

from transformer_broken import PAD, TinyLM  #: broken
#+ from transformer_fixed import PAD, TinyLM


def collate(sentences):
    longest = max(len(s) for s in sentences)
    return torch.stack([F.pad(s, (longest - len(s), 0), value=PAD) for s in sentences])


class Trainer:
    def __init__(self, model):
        self.model = model
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=2e-2)

    def compute_loss(self, tokens):
        logits = self.model(tokens[:, :-1])
        targets = tokens[:, 1:].masked_fill(tokens[:, :-1] == PAD, PAD)
        return F.cross_entropy(logits.transpose(1, 2), targets, ignore_index=PAD)

    def train_batch(self, sentences):
        loss = self.compute_loss(collate(sentences))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def fit(self, corpus, batch_size):
        corpus = sorted(corpus, key=len)
        for start in range(0, len(corpus), batch_size):
            last = self.train_batch(corpus[start : start + batch_size])
        return last


torch.manual_seed(0)
lengths = [6] * 54 + [8] * 26
corpus = [(torch.randint(0, 15, (1,)) + torch.arange(n)) % 15 + 1 for n in lengths]
print(f"final {Trainer(TinyLM(vocab=16)).fit(corpus, batch_size=4):.6f}")


#== transformer_broken.py -> transformer_fixed.py
import torch
import torch.nn as nn

PAD = 0


class SelfAttention(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.qkv = nn.Linear(dim, 3 * dim)

    def forward(self, x, padding):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        length = x.size(1)
        future = torch.full((length, length), float("-inf")).triu_(1)
        scores = q @ k.transpose(1, 2) / q.size(-1) ** 0.5 + future
        blocked = padding.unsqueeze(1)  #: broken
        #+ blocked = padding.unsqueeze(1) & ~torch.eye(length, dtype=torch.bool)
        scores = scores.masked_fill(blocked, float("-inf"))  #: blame
        weights = scores.softmax(dim=-1)  #: blame
        return weights @ v


class TinyLM(nn.Module):
    def __init__(self, vocab, dim=12):
        super().__init__()
        self.embed = nn.Embedding(vocab, dim, padding_idx=PAD)
        self.attention = SelfAttention(dim)
        self.norm = nn.LayerNorm(dim)
        self.head = nn.Linear(dim, vocab)

    def forward(self, tokens):
        x = self.embed(tokens)
        return self.head(self.norm(x + self.attention(x, tokens == PAD)))
