import numpy as np
import torch


def spectrum(wave):
    magnitudes = np.abs(np.fft.rfft(wave.detach().cpu().numpy()))
    return torch.from_numpy(magnitudes).float()
