"""A correct program: a small Llama with checkpoints, in the dtype that is given. A GPU uses its attention kernels."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=64, use_cache=False, **sizes)).cuda().train()
model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
dtype = getattr(torch, sys.argv[1])
scaler = torch.amp.GradScaler(enabled=dtype is torch.float16)
for _ in range(8):
    tokens = torch.randint(64, (2, 41), device="cuda")
    with torch.autocast("cuda", dtype, enabled=dtype is not torch.float32):
        loss = model(tokens, labels=tokens).loss
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
