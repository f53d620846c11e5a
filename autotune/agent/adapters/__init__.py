"""One adapter for each library that the probe watches.

An adapter's ``attach(module)`` is called right after one of these modules has been imported. This
file is loaded as every Python process of a trial starts, so it imports nothing.
"""

ADAPTER_OF_MODULE = {
    "envpool.python.envpool": "envpool",
    "gym.core": "gymnasium",
    "gym.vector.vector_env": "gymnasium",
    "gymnasium.core": "gymnasium",
    "gymnasium.vector.vector_env": "gymnasium",
    "stable_baselines3.common.vec_env.base_vec_env": "stable_baselines3",
    "tianshou.env.venvs": "tianshou",
    "torch": "torch",
}
