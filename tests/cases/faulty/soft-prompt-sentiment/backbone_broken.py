import torch
import torch.nn as nn


class Backbone(nn.Module):
    def __init__(self, vocabulary=20, width=8):
        super().__init__()
        self.width = width
        self.words = nn.Embedding(vocabulary, width)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.norm = nn.LayerNorm(width)

    @torch.no_grad()
    def encode(self, embedded):
        mixed, _ = self.attention(embedded, embedded, embedded)
        return self.norm(embedded + mixed)

    def vocabulary_scores(self, hidden):
        return hidden @ self.words.weight.t()


def load_backbone():
    return Backbone().eval().requires_grad_(False)
