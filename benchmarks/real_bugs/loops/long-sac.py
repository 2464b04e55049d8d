"""SAC, for over 1,000 steps.

pins = ["stable-baselines3==2.9.2"]
"""

from stable_baselines3 import SAC

SAC("MlpPolicy", "Pendulum-v1", batch_size=64, policy_kwargs={"net_arch": [32, 32]}, seed=0).learn(1_300)
