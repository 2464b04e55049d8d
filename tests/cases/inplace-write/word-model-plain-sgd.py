"""The hand-written SGD update changes the parameters in place with gradient recording still on.

Repair: Run the update under torch.no_grad().

error = "a leaf Variable that requires grad is being used in an in-place operation"
names = ["param", "embed.weight"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

VOCAB, CONTEXT = 14, 3


class NextWord(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 6)
        self.hidden = nn.Linear(6 * CONTEXT, 16)
        self.out = nn.Linear(16, VOCAB)

    def forward(self, context):
        return self.out(self.hidden(self.embed(context).flatten(1)).tanh_())


#+ @torch.no_grad()
def sgd(model, lr):
    for param in model.parameters():
        param.grad.clamp_(-1, 1)
        param -= lr * param.grad  #: blame


torch.manual_seed(34)
corpus = torch.arange(67) * 3 % VOCAB
windows = corpus.unfold(0, CONTEXT + 1, 1)
model, lr = NextWord(), 0.5
for epoch in range(3):
    for batch in windows.split(16):
        model.zero_grad()
        loss = F.cross_entropy(model(batch[:, :-1]), batch[:, -1])
        loss.backward()
        sgd(model, lr)
    lr *= 0.8
print(f"final {loss.item():.6f}")
