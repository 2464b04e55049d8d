"""DQN, for over 1,000 steps.

pins = ["stable-baselines3==2.9.2"]
"""

from stable_baselines3 import DQN

DQN("MlpPolicy", "CartPole-v1", learning_rate=2e-3, target_update_interval=100, seed=0).learn(6_000)
