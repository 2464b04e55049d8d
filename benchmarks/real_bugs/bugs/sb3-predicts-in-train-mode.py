"""The library never leaves train mode, so dropout is on when the agent is evaluated.

Advice: Call agent.policy.eval() before predicting and agent.policy.train() before learning, or have the library do so.

report = "https://github.com/DLR-RM/stable-baselines3/issues/535"
pins = ["stable-baselines3==1.1.0", "gym==0.23.1", "gym-notices==0.0.8"]
kinds = ["wrong-mode"]
"""

import gym
import torch
from torch import nn

from harness import confirm, stand_in

stand_in("pandas", "matplotlib", "pygame")
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor


class Features(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, features_dim=16)
        self.layers = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Dropout(0.5))

    def forward(self, observations):
        return self.layers(observations)  #: blame


env = gym.make("CartPole-v1")
options = {"features_extractor_class": Features, "net_arch": [16]}
agent = DQN("MlpPolicy", env, buffer_size=500, learning_starts=32, policy_kwargs=options, seed=0)
for _ in range(3):
    agent.learn(100, reset_num_timesteps=False)  #: blame
    reward, _ = evaluate_policy(agent, agent.get_env(), n_eval_episodes=2, deterministic=True)  #: blame
confirm(lambda: not torch.equal(agent.q_net(torch.ones(1, 4)), agent.q_net(torch.ones(1, 4))))
