"""The compliance matrix is cached for as long as the stiffness values are equal, but each load case brings a new
stiffness leaf. The cached graph leads to the first leaf.

Repair: Compute the matrix on every call. retain_graph=True stops the error but leaves the later leaves with a wrong
gradient.

error = "backward through the graph a second time"
names = ["self.compliance", "truss.compliance", "compliance"]
never_says = ["retain_graph=True is right", "pass `retain_graph=True`"]
"""

import torch


class Truss:
    def __init__(self):
        self.seen = None
        self.compliance = None

    def sag(self, stiffness, load):
        if self.seen is None or not torch.equal(self.seen, stiffness):  #: broken blame
            self.seen = stiffness.detach().clone()  #: broken
            self.compliance = torch.linalg.inv(torch.diag(stiffness) + 0.2)  #: broken blame
        #+ self.compliance = torch.linalg.inv(torch.diag(stiffness) + 0.2)
        return load @ self.compliance @ load  #: blame


torch.manual_seed(1)
truss = Truss()
loss = torch.zeros(())
for load in torch.randn(4, 3):
    stiffness = torch.tensor([2.0, 3.0, 1.5], requires_grad=True)
    cost = truss.sag(stiffness, load) + 0.01 * stiffness.sum()
    cost.backward()
    loss += stiffness.grad.norm()
print(f"final {loss.item():.6f}")
