"""DeepSVDD's loop steps its optimizer but never calls backward, so the detector keeps its random weights.

Advice: The library must call `loss.backward()` before the step, and compute the weight penalty `w_d` in each batch.

report = "https://github.com/yzhao062/pyod/pull/704"
pins = ["pyod==2.0.5", "scikit-learn==1.9.1", "scipy==1.16.3", "joblib==1.6.0", "threadpoolctl==3.8.0",
    "narwhals==2.31.0"]
kinds = ["lost-update", "cut-gradient"]
fault = ["deep_svdd.py:353", "deep_svdd.py:356"]
"""

import numpy as np
import torch

from harness import confirm, stand_in

stand_in("numba", "matplotlib")
from pyod.models.deep_svdd import DeepSVDD

np.random.seed(0)
readings = np.random.randn(256, 6)
readings[:12] += 5


def fitted(epochs):
    detector = DeepSVDD(n_features=6, hidden_neurons=[16, 8], epochs=epochs, random_state=0)
    return detector.fit(readings)  #: blame


detector = fitted(6)
print("flagged", detector.labels_.sum())
confirm(lambda: all(map(torch.equal, detector.model_.parameters(), fitted(0).model_.parameters())))
