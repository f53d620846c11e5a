"""The envs and the learner from which the tests of the probe build their scripts."""

ENVS = """
    import time
    import gymnasium as gym
    import numpy as np

    class Five(gym.Env):
        '''Each episode has five steps, with a reward of 2 for each.'''
        observation_space = gym.spaces.Box(0, 9, (1,))
        action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.age = 0
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.age += 1
            return np.zeros(1, np.float32), 2.0, self.age == 5, False, {}

    def play(env, steps):
        env.reset()
        for _ in range(steps):
            if any(env.step(0)[2:4]):
                env.reset()

    def play_vector(envs, steps):
        envs.reset(seed=0)
        for _ in range(steps):
            envs.step(np.zeros(envs.num_envs, int))
        envs.close()
"""
LEARNER = """
    import torch

    def learner():
        net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
        return net, torch.optim.Adam(net.parameters())

    def learn(net, optimiser, rows=32):
        optimiser.zero_grad()
        net(torch.randn(rows, 4)).square().mean().backward()
        optimiser.step()

    net, optimiser = learner()
"""
