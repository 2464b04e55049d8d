"""Textual inversion. The whole embedding table is in the optimizer, but every row except the new token's is
restored after each step on purpose. The frozen encoder's latents are detached and the frozen denoiser only relays
gradients.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)

embedding = nn.Embedding(10, 6)
vae = nn.Linear(8, 4).requires_grad_(False)
unet = nn.Sequential(nn.Linear(10, 24), nn.SiLU(), nn.Linear(24, 4)).requires_grad_(False)

resized = nn.Embedding(11, 6)
resized.weight.data[:10] = embedding.weight.data
embedding, PLACEHOLDER = resized, 10
embedding.weight.data[PLACEHOLDER] = embedding.weight.data[3].clone()
original = embedding.weight.data.clone()
optimizer = torch.optim.AdamW(embedding.parameters(), lr=5e-2)
photos = torch.randn(8) + 0.1 * torch.randn(5, 8)

for step in range(80):
    prompt = torch.randint(0, 10, (5, 3))
    prompt[:, -1] = PLACEHOLDER
    latents = vae(photos).detach() * 0.18215
    noise, alpha = torch.randn_like(latents), torch.rand(5, 1)
    noisy = alpha.sqrt() * latents + (1 - alpha).sqrt() * noise
    loss = F.mse_loss(unet(torch.cat([noisy, embedding(prompt).mean(1)], 1)), noise)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    index_no_updates = torch.arange(11) != PLACEHOLDER
    with torch.no_grad():
        embedding.weight[index_no_updates] = original[index_no_updates]

print(f"final {loss.item():.6f}")
