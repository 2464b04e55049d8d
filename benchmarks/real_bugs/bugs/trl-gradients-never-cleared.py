"""With accumulation, PPO clears gradients on the first minibatch of each group. Accelerate ignores that call, since it
only clears on the last one, so every update also applies the gradients of all earlier updates.

Advice: The library must call `self.optimizer.zero_grad()` right after `self.optimizer.step()`; from outside, use a
larger minibatch with `gradient_accumulation_steps=1`, or upgrade.

report = "https://github.com/huggingface/trl/issues/583"
pins = ["trl==0.4.7", "transformers==4.33.1", "tokenizers==0.13.3", "huggingface-hub==0.23.5", "accelerate==0.21.0",
    "peft==0.4.0", "numpy==1.26.4", "datasets==2.19.2", "pyarrow==16.1.0", "pyarrow-hotfix==0.6", "pandas==2.3.3",
    "pytz==2025.2", "dill==0.3.8", "multiprocess==0.70.16", "xxhash==3.5.0"]
kinds = ["stale-grad"]
fault = ["ppo_trainer.py:685", "ppo_trainer.py:686", "ppo_trainer.py:945", "ppo_trainer.py:953"]
"""

import torch
from tokenizers import Tokenizer, models
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import AutoModelForCausalLMWithValueHead, PPOConfig, PPOTrainer

from harness import confirm

torch.manual_seed(0)
words = Tokenizer(models.WordLevel({f"w{number}": number for number in range(16)}, unk_token="w0"))
tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0", eos_token="w0")
sizes = GPT2Config(vocab_size=16, n_positions=16, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
policy = AutoModelForCausalLMWithValueHead.from_pretrained(GPT2LMHeadModel(sizes))
settings = {"batch_size": 8, "mini_batch_size": 2, "ppo_epochs": 2, "learning_rate": 1e-3}
config = PPOConfig(gradient_accumulation_steps=2, **settings)  #: blame
trainer = PPOTrainer(config, policy, tokenizer=tokenizer)


def train():
    prompts = list(torch.randint(1, 16, (8, 3)))
    answers = trainer.generate(prompts, return_prompt=False, do_sample=True, max_new_tokens=4, suppress_tokens=[0])
    rewards = [(answer % 2).float().mean() for answer in answers]
    trainer.step(prompts, answers, rewards)  #: blame


def never_cleared():
    """A mark put on the gradient of a position that no text reaches outlasts four more updates."""
    positions = policy.pretrained_model.transformer.wpe.weight
    if positions.grad is None:
        return False
    positions.grad[-1] = 1
    train()
    return positions.grad is not None and positions.grad[-1].eq(1).all()


for _ in range(4):
    train()
confirm(never_cleared)
