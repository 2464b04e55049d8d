import torch


def spectrum(wave):
    return torch.fft.rfft(wave).abs()
