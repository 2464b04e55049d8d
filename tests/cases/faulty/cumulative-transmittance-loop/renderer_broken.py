import torch


def composite(colours, alphas):
    pixel, light = torch.zeros_like(colours[0]), torch.ones_like(alphas[0])
    for colour, alpha in zip(colours, alphas):
        pixel += light * alpha * colour
        light *= 1 - alpha
    return pixel
