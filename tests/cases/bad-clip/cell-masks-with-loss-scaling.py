r"""The gradients are clipped while they still carry the loss scale. scaler.step then divides them by that scale, so
every update is thousands of times too small.

Repair: Call scaler.unscale_(optimizer) before clipping.

names = ["scaler", "net", "optimizer", "clip_grad_norm_"]
advises = ['`scaler\.unscale_\(optimizer\)`']
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


def slides(count):
    blobs = F.interpolate(torch.randn(count, 1, 3, 3), size=10, mode="bilinear")
    return blobs + 0.2 * torch.randn_like(blobs), (blobs > 0).float()


def train_step(net, optimizer, scaler, image, mask, limit):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        logits = net(image)
    loss = F.binary_cross_entropy_with_logits(logits.float(), mask)
    optimizer.zero_grad(set_to_none=True)
    scaler.scale(loss).backward()
    #+ scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(net.parameters(), limit)  #: blame
    scaler.step(optimizer)
    scaler.update()
    return loss.item()


def main():
    torch.manual_seed(9)
    net = nn.Sequential(nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 1, 3, padding=1))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.2, momentum=0.9)
    scaler = torch.amp.GradScaler("cpu")
    losses = [train_step(net, optimizer, scaler, *slides(6), limit=1.0) for _ in range(30)]
    print(f"final {losses[-1]:.6f}")


main()
