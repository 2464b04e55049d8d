"""There is no training. The legacy constructors must stay types while they are watched, and `from_numpy` must pickle
as itself.
"""

import pickle

import numpy as np
import torch
from torch import DoubleTensor

torch.manual_seed(0)

x = torch.randn(16, 4)
Tensor = torch.FloatTensor
assert isinstance(Tensor(2), Tensor) and x.type(DoubleTensor).type(torch.FloatTensor).dtype is x.dtype
assert [torch.FloatTensor][0] is Tensor and torch.FloatTensor.dtype is x.dtype
assert pickle.loads(pickle.dumps({"transform": torch.from_numpy}))["transform"](np.ones(2)).sum() == 2
assert b"gradblame" not in pickle.dumps(torch.from_numpy)
print(f"final {x.sum().item():.6f}")
