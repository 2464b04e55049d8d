"""The targets are not the inputs shifted by one, and each model is right.

They are: a second head that predicts further ahead, a dropped first prediction, a shift after the embedding, an
autoencoder through one vector, a bidirectional autoencoder, a denoiser, and a decoder for each single token.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
embed, head, second = nn.Embedding(20, 8), nn.Linear(8, 20), nn.Linear(8, 20)
memory, both = nn.GRU(8, 8, batch_first=True), nn.GRU(8, 4, batch_first=True, bidirectional=True)
places = nn.Parameter(torch.randn(8, 8))


def error(scores, targets):
    return F.cross_entropy(scores.flatten(0, 1), targets.flatten())


def two_heads(tokens, labels):
    hidden = memory(embed(tokens))[0]
    return error(head(hidden), labels) + error(second(hidden)[:, :-1], labels[:, 1:])


def first_dropped(tokens, labels):
    return error(head(memory(embed(tokens))[0])[:, 1:], labels[:, 1:])


def shifted_inside(tokens, labels):
    return error(head(memory(F.pad(embed(tokens), (0, 0, 1, -1)))[0]), tokens)


def through_one_vector(tokens, labels):
    return error(head((memory(embed(tokens))[0][:, -1:] + places).tanh()), tokens)


def bidirectional(tokens, labels):
    return error(head(both(embed(tokens))[0]), tokens)


def denoiser(tokens, labels):
    return error(head(memory(embed(tokens.masked_fill(torch.rand(tokens.shape) < 0.1, 0)))[0]), tokens)


def each_token(tokens, labels):
    return error(head(embed(tokens)), tokens)


objective, parts = two_heads, [memory, second]
#| objective, parts = first_dropped, [memory]
#| objective, parts = shifted_inside, [memory]
#| objective, parts = through_one_vector, [memory, nn.ParameterList([places])]
#| objective, parts = bidirectional, [both]
#| objective, parts = denoiser, [memory]
#| objective, parts = each_token, []
opt = torch.optim.Adam(nn.ModuleList([embed, head, *parts]).parameters(), 0.01)
for text in torch.randint(20, (6, 6, 9)):
    loss = objective(text[:, :-1], text[:, 1:])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
