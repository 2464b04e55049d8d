"""A GRU's loop is written out, over the same weights."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(48)
#- rnn = nn.GRU(5, 12, batch_first=True)
cell = nn.GRUCell(5, 12)  #+
head = nn.Linear(12, 1)
#- opt = torch.optim.Adam([*rnn.parameters(), *head.parameters()], lr=0.01)
opt = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=0.01)  #+
for x in torch.randn(4, 6, 9, 5):
    #- h = rnn(x)[0][:, -1]
    h = None  #+
    for frame in x.unbind(1):  #+
        h = cell(frame, h)  #+
    opt.zero_grad()
    F.mse_loss(head(h), x[:, 0, :1]).backward()
    opt.step()
