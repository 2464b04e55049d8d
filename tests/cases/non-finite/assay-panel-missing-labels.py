"""One assay has no measured label in one batch, so its masked average divides zero by zero.

Repair: Clamp the count to at least one.

names = ["per_assay", "measured", "counts"]
"""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

ASSAYS = 4


def masked_loss(logits, active, measured):
    elementwise = F.binary_cross_entropy_with_logits(logits, active, reduction="none") * measured
    counts = measured.sum(0)
    per_assay = elementwise.sum(0) / counts  #: broken blame
    #+ per_assay = elementwise.sum(0) / counts.clamp(min=1)
    return per_assay.mean()


def load_panel(size=160):
    rng = np.random.default_rng(35)
    fingerprints = rng.random((size, 16)) < 0.3
    active = fingerprints @ rng.normal(size=(16, ASSAYS)) > 0
    measured = rng.random((size, ASSAYS)) < np.array([0.9, 0.7, 0.5, 0.14])
    return [torch.tensor(table, dtype=torch.float32) for table in (fingerprints, active, measured)]


def main():
    torch.manual_seed(35)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*load_panel()), batch_size=16, shuffle=True)
    model = nn.Sequential(nn.Linear(16, 20), nn.ReLU(), nn.Dropout(0.1), nn.Linear(20, ASSAYS))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for epoch in range(3):
        for fingerprints, active, measured in loader:
            loss = masked_loss(model(fingerprints), active, measured)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    print(f"final {loss.item():.6f}")


if __name__ == "__main__":
    main()
