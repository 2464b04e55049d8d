"""torch.compile with the aot_eager backend runs the same operations; only the parameter names gain an _orig_mod.
prefix."""
import torch
from torch import nn


class Thrower(nn.Module):
    def __init__(self):
        super().__init__()
        self.arm = nn.Linear(6, 20)
        self.wrist = nn.Linear(20, 20)
        self.board = nn.Linear(20, 2)

    def forward(self, pose):
        h = torch.sin(self.arm(pose))
        return self.board(h + torch.sigmoid(self.wrist(h)) * h)


class Coach:
    def __init__(self):
        #- self.model = Thrower()
        self.model = torch.compile(Thrower(), backend="aot_eager")  #+
        self.opt = torch.optim.Adam(self.model.parameters(), lr=5e-3)

    def leg(self, pose):
        landing = pose[:, :2] * pose[:, 2:4]
        #- miss = self.model(pose) - landing
        #- loss = (miss[:, 0] ** 2 + miss[:, 1] ** 2).sqrt().mean()
        loss = torch.linalg.vector_norm(self.model(pose) - landing, dim=1).mean()  #+
        self.opt.zero_grad()
        loss.backward()
        self.opt.step()
        return loss.item()


torch.manual_seed(501)
coach = Coach()
scores = [coach.leg(pose) for pose in torch.randn(5, 30, 6)]
print("final", scores[-1])
