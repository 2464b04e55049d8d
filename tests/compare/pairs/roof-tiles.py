"""channels_last changes only the memory layout of weights and images, and so the order of summation."""
import torch
from torch import nn


def stage(fan_in, fan_out):
    return [nn.Conv2d(fan_in, fan_out, 3, padding=1), nn.BatchNorm2d(fan_out), nn.SiLU(), nn.AvgPool2d(2)]


def photographs():
    cracked = torch.randint(2, (10,))
    image = torch.rand(10, 12, 12, 3)
    image[:, 5] -= 0.5 * cracked[:, None, None]
    #- return image.permute(0, 3, 1, 2).contiguous(), cracked
    return image.permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last), cracked  #+


def main():
    torch.manual_seed(38)
    inspector = nn.Sequential(*stage(3, 8), *stage(8, 12), nn.Flatten(), nn.Linear(108, 2))
    inspector = inspector.to(memory_format=torch.channels_last)  #+
    opt = torch.optim.Adam(inspector.parameters(), lr=1e-3)
    for _ in range(5):
        image, cracked = photographs()
        loss = nn.functional.cross_entropy(inspector(image), cracked)
        opt.zero_grad()
        loss.backward()
        opt.step()
    print("final", loss.item())


if __name__ == "__main__":
    main()
