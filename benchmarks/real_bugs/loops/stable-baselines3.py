"""Five agents, each with its own updates, targets and clipping.

pins = ["stable-baselines3==2.9.2"]
"""

from stable_baselines3 import A2C, DQN, PPO, SAC, TD3


def small():
    return {"policy_kwargs": {"net_arch": [16]}, "seed": 0}


PPO("MlpPolicy", "Pendulum-v1", n_steps=32, batch_size=16, n_epochs=3, use_sde=True, **small()).learn(96)
A2C("MlpPolicy", "CartPole-v1", **small()).learn(80)
for agent, task in (SAC, "Pendulum-v1"), (TD3, "Pendulum-v1"), (DQN, "CartPole-v1"):
    agent("MlpPolicy", task, learning_starts=16, batch_size=16, buffer_size=200, **small()).learn(48)
