"""The Euler steps are written into one preallocated tensor whose earlier rows were saved by the multiplications of
previous steps.

Repair: Collect the states in a list and stack them.

error = "modified by an inplace operation"
names = ["path", "prey", "predators"]
"""

import torch

DT, HORIZON = 0.1, 15


def simulate(rates, start):
    birth, predation, death, feeding = rates
    path = torch.zeros(HORIZON, 2)  #: broken
    path[0] = start  #: broken
    #+ path = [start]
    for t in range(1, HORIZON):
        prey, predators = path[t - 1][0], path[t - 1][1]
        change = torch.stack([prey * (birth - predation * predators), predators * (feeding * prey - death)])
        path[t] = path[t - 1] + DT * change  #: broken blame
    return path  #: broken
        #+ path.append(path[t - 1] + DT * change)
    #+ return torch.stack(path)


def calibrate(observed, iterations=15):
    log_rates = torch.zeros(4, requires_grad=True)
    optimizer = torch.optim.Adam([log_rates], lr=0.05)
    for _ in range(iterations):
        optimizer.zero_grad()
        misfit = (simulate(log_rates.exp(), observed[0]) - observed).square().mean()
        misfit.backward()
        optimizer.step()
    return log_rates.detach().exp(), misfit.item()


torch.manual_seed(17)
census = simulate(torch.tensor([1.3, 0.8, 0.9, 0.5]), torch.tensor([2.0, 1.0]))
census += 0.02 * torch.randn_like(census)
estimate, misfit = calibrate(census)
print("rates", [round(r, 2) for r in estimate.tolist()])
print(f"final {misfit:.6f}")
