"""PPO, for over 1,000 steps.

pins = ["stable-baselines3==2.9.2"]
"""

from stable_baselines3 import PPO

PPO("MlpPolicy", "CartPole-v1", n_steps=256, seed=0).learn(7_000)
