"""The scheduler is stepped after every batch instead of after every epoch, so step 1 agrees and step 2's learning rate
is 1.5% lower.

stage = "update"
says = "the gradients agree; every update is 1.5% smaller"
"""
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from harbour import gauge_windows
#+
#+
class Session:  #+
    def __init__(self, model, opt, schedule):  #+
        self.model, self.opt, self.schedule = model, opt, schedule  #+
#+
    def advance(self, past, level):  #+
        self.opt.zero_grad()  #+
        loss = nn.functional.mse_loss(self.model(past), level)  #+
        loss.backward()  #+
        self.opt.step()  #+ blame
        self.schedule.step()  #+ blame
        return loss  #+


def main():
    torch.manual_seed(12)
    loader = DataLoader(TensorDataset(*gauge_windows(72, 10)), batch_size=24, shuffle=True)
    model = nn.Sequential(nn.Linear(10, 16), nn.SiLU(), nn.Linear(16, 1))
    opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    schedule = torch.optim.lr_scheduler.ExponentialLR(opt, gamma=0.985)
    session = Session(model, opt, schedule)  #+
    for epoch in range(2):
        for past, level in loader:
            #- opt.zero_grad()
            #- loss = nn.functional.mse_loss(model(past), level)
            #- loss.backward()
            #- opt.step()
        #- schedule.step()
            loss = session.advance(past, level)  #+
    print("final", loss.item())


if __name__ == "__main__":
    main()
#== harbour.py
import numpy as np
import torch


def gauge_windows(count, length):
    hours = np.arange(count + length)
    level = np.sin(2 * np.pi * hours / 12.42) + 0.4 * np.sin(2 * np.pi * hours / 23.93)
    rows = torch.tensor(level, dtype=torch.float32).unfold(0, length + 1, 1)
    return rows[:, :-1].clone(), rows[:, -1:].clone()
