"""The adjoint solve uses the operator rather than its transpose. The advection term makes the operator asymmetric,
so the gradient is wrong.

Repair: Solve with the transposed operator.

names = ["SteadyState", "adjoint"]
"""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

CELLS = 12


def transport_operator(diffusion=1.0, wind=1.5, decay=0.3):
    upstream, downstream = np.eye(CELLS, k=-1), np.eye(CELLS, k=1)
    return (2 * diffusion + wind + decay) * np.eye(CELLS) - (diffusion + wind) * upstream - diffusion * downstream


class SteadyState(torch.autograd.Function):
    @staticmethod
    def forward(ctx, emissions, operator):
        ctx.operator = operator
        solution = np.linalg.solve(operator, emissions.detach().numpy().T).T
        return torch.tensor(solution, dtype=emissions.dtype)

    @staticmethod
    def backward(ctx, grad_output):  #: blame
        adjoint = np.linalg.solve(ctx.operator, grad_output.numpy().T).T  #: broken blame
        #+ adjoint = np.linalg.solve(ctx.operator.T, grad_output.numpy().T).T
        return torch.tensor(adjoint, dtype=grad_output.dtype), None  #: blame


torch.manual_seed(48)
operator = transport_operator()
plants = torch.rand(4, CELLS)
source_model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, CELLS), nn.Softplus())
optimizer = torch.optim.Adam(source_model.parameters(), lr=1e-2)

for step in range(15):
    activity = torch.rand(8, 4)
    readings = SteadyState.apply(activity @ plants, operator)
    loss = F.mse_loss(SteadyState.apply(source_model(activity), operator), readings)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
