"""The loss is given values for which it is not defined, and raises no error.

Repair: Give it log-probabilities over the classes, and targets that are probabilities.

severity = "warning"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 4))
opt = torch.optim.SGD(model.parameters(), 0.05)
for x in torch.randn(6, 12, 6):
    scores, wanted = model(x), x[:, :4]
    labels, chances = wanted.argmax(1), wanted.softmax(1)
    loss = nn.NLLLoss()(scores, labels)  #: broken blame
    #| loss = F.nll_loss(scores[:3].log_softmax(0), labels[:3])
    #| loss = F.kl_div(scores, chances, reduction="batchmean")
    #| loss = F.binary_cross_entropy_with_logits(scores, wanted.sign())
    #| loss = F.kl_div(scores.log_softmax(1), chances, reduction="batchmean", log_target=True)
    #| loss = F.cross_entropy(scores, wanted)
    #| loss = F.ctc_loss(scores[:, None], torch.tensor([[1, 2]]), [12], [2])
    #+ loss = nn.NLLLoss()(scores.log_softmax(1), labels)
    #| loss = F.nll_loss(scores[:3].log_softmax(1), labels[:3])
    #| loss = F.kl_div(scores.log_softmax(1), chances, reduction="batchmean")
    #| loss = F.binary_cross_entropy_with_logits(scores, (wanted > 0).float())
    #| loss = F.kl_div(scores.log_softmax(1), chances.log(), reduction="batchmean", log_target=True)
    #| loss = F.cross_entropy(scores, chances)
    #| loss = F.ctc_loss(scores[:, None].log_softmax(2), torch.tensor([[1, 2]]), [12], [2])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
