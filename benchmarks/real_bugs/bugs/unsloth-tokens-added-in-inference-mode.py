"""add_new_tokens resizes the embedding and the head in inference mode, so the new weights can't be trained.

Advice: The library must decorate `add_new_tokens` with `torch.no_grad()` in place of `torch.inference_mode`.

report = "https://github.com/unslothai/unsloth-zoo/pull/137"
pins = ["unsloth-zoo==2025.5.5"]
kinds = ["cut-gradient"]
error = "Inference tensors cannot be saved for backward"
fault = ["tokenizer_utils.py:71", "tokenizer_utils.py:123"]
"""

import importlib.util
import sys

import torch
from tokenizers import Tokenizer, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from harness import stand_in

stand_in("datasets")
# The package's __init__ demands the GPU-only unsloth, which this module doesn't use, so it isn't run.
sys.modules["unsloth_zoo"] = importlib.util.module_from_spec(importlib.util.find_spec("unsloth_zoo"))
from unsloth_zoo.tokenizer_utils import add_new_tokens

torch.manual_seed(0)
words = models.WordLevel({f"w{index}": index for index in range(30)}, unk_token="w0")
tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words))
config = LlamaConfig(vocab_size=30, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
model = LlamaForCausalLM(config)
add_new_tokens(model, tokenizer, ["<tool>", "</tool>"])  #: blame

optimizer = torch.optim.AdamW(model.parameters())
for _ in range(10):
    tokens = torch.randint(len(tokenizer), (4, 8))
    loss = model(tokens, labels=tokens).loss  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
