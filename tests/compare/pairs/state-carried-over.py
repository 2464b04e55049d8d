"""The recurrent state is no longer reset for each batch.

stage = "forward"
also_accept = ["inputs"]
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(91)
rnn, head = nn.LSTM(5, 12, batch_first=True), nn.Linear(12, 1)
opt = torch.optim.Adam([*rnn.parameters(), *head.parameters()])
state = None
for x in torch.randn(4, 6, 4, 5):
    #- out, _ = rnn(x)
    out, state = rnn(x, state)  #+ blame
    state = [each.detach() for each in state]  #+ blame
    opt.zero_grad()
    F.mse_loss(head(out), x[..., :1]).backward()
    opt.step()
