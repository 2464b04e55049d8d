"""A sparse autoencoder for interpretability. Host activations are captured detached, the decoder gradient's radial
part is removed, and dead features are resampled between steps with their Adam moments reset.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)

host = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2))
cache = {}
host[1].register_forward_hook(lambda module, args, output: cache.update(acts=output.detach()))
W_enc = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(24, 8)))
W_dec = nn.Parameter(F.normalize(W_enc.data.clone(), dim=1))
b_enc, b_dec = nn.Parameter(torch.zeros(24)), nn.Parameter(torch.zeros(8))
optimizer = torch.optim.Adam([W_enc, W_dec, b_enc, b_dec], lr=1e-2)
fired = torch.zeros(24)

for step in range(1, 101):
    host(torch.randn(32, 4))
    x = cache["acts"]
    top = F.relu(F.linear(x - b_dec, W_enc, b_enc)).topk(2, dim=1)
    code = torch.zeros(32, 24).scatter_(1, top.indices, top.values)
    error = (code @ W_dec + b_dec - x).pow(2).sum(1)
    loss = error.mean()
    loss.backward()
    with torch.no_grad():
        W_dec.grad -= (W_dec.grad * W_dec).sum(1, keepdim=True) * W_dec
    optimizer.step()
    optimizer.zero_grad()
    W_dec.data /= W_dec.data.norm(dim=1, keepdim=True)
    fired += (code > 0).sum(0)
    if step % 30 == 0:
        dead = (fired < 10).nonzero()[:, 0]
        if len(dead):
            fresh = F.normalize(x[error.detach().multinomial(len(dead), replacement=True)], dim=1)
            W_dec.data[dead], W_enc.data[dead], b_enc.data[dead] = fresh, 0.2 * fresh, 0.0
            for p in (W_enc, W_dec, b_enc):
                optimizer.state[p]["exp_avg"][dead] = 0
                optimizer.state[p]["exp_avg_sq"][dead] = 0
        fired.zero_()

print(f"final {loss.item():.6f}")
