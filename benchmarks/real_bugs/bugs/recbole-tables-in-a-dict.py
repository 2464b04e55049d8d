"""The sequential models keep their feature embeddings in plain dicts, so parameters() leaves them out and they are
never updated.

Advice: The library must keep the tables in nn.ModuleDict; from outside, add them to the optimizer or use a later
release.

report = "https://github.com/RUCAIBox/RecBole/issues/1128"
pins = ["recbole==1.0.0", "pandas==2.3.3", "pytz==2025.2", "scipy==1.16.3"]
kinds = ["lost-update"]
fault = ["layers.py:560", "layers.py:605"]
"""

from pathlib import Path

import numpy as np
import torch

from harness import confirm, stand_in

stand_in("colorlog", "colorama", "sklearn", "torch.utils.tensorboard")
np.float = float  # NumPy has dropped this alias.
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.sequential_recommender.din import DIN

torch.manual_seed(0)
np.random.seed(0)
rows = [f"{user}\t{(3 * user + time) % 30}\t{time}" for user in range(12) for time in range(8)]
Path("shop").mkdir(exist_ok=True)
Path("shop/shop.inter").write_text("\n".join(["user_id:token\titem_id:token\ttimestamp:float", *rows]))
settings = {"data_path": ".", "train_batch_size": 16, "MAX_ITEM_LIST_LENGTH": 5, "mlp_hidden_size": [8, 8]}
config = Config(model="DIN", dataset="shop", config_dict=settings | {"load_col": None, "use_gpu": False})
batches, _, _ = data_preparation(config, create_dataset(config))
model = DIN(config, batches.dataset)  #: blame
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)  #: blame
items = model.embedding_layer.token_embedding_table["item"].embedding
start = items.weight.detach().clone()
for _ in range(5):
    for batch in batches:
        optimizer.zero_grad()
        loss = model.calculate_loss(batch)
        loss.backward()
        optimizer.step()
confirm(lambda: torch.equal(start, items.weight) and items.weight.grad.any())
