"""The loop moves into Lightning, with accumulation and clipping.

requires = ["lightning"]
"""
import torch
import torch.nn.functional as F
from torch import nn
import lightning  #+

torch.manual_seed(64)
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
data = torch.randn(60, 8)
#- opt = torch.optim.AdamW(net.parameters(), lr=0.01)
#- for x in data.split(12):
    #- opt.zero_grad()
    #- F.mse_loss(net(x), x[:, :1]).backward()
    #- nn.utils.clip_grad_norm_(net.parameters(), 0.2)
    #- opt.step()
class Task(lightning.LightningModule):  #+
    def __init__(self):  #+
        super().__init__()  #+
        self.net = net  #+
    def training_step(self, x):  #+
        return F.mse_loss(self.net(x), x[:, :1])  #+
    def configure_optimizers(self):  #+
        return torch.optim.AdamW(self.parameters(), lr=0.01)  #+
trainer = lightning.Trainer(max_epochs=1, accumulate_grad_batches=3, gradient_clip_val=0.2, barebones=True)  #+
trainer.fit(Task(), torch.utils.data.DataLoader(data, batch_size=4))  #+
