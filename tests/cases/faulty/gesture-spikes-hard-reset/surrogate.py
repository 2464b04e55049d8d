import torch

THRESHOLD = 0.5


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, potential):
        ctx.save_for_backward(potential)
        return (potential > THRESHOLD).float()

    @staticmethod
    def backward(ctx, grad):
        (potential,) = ctx.saved_tensors
        return grad / (1 + 5 * (potential - THRESHOLD).abs()) ** 2


fire = Spike.apply
