"""One adapter for each library that the probe watches.

An adapter's ``attach(module)`` is called right after one of these modules has been imported. This
file is loaded as every Python process of a trial starts, so it imports nothing.
"""

ADAPTER_OF_MODULE = {
    "dm_env._environment": "dm_env",
    "envpool.python.envpool": "envpool",
    "gym.core": "gymnasium",
    "gym.vector.vector_env": "gymnasium",
    "gymnasium.core": "gymnasium",
    "gymnasium.vector.vector_env": "gymnasium",
    "gymnax.environments.environment": "gymnax",
    "jax": "jax",
    "optax": "optax",
    "pettingzoo.utils.env": "pettingzoo",
    "pufferlib.environment": "pufferlib",
    "pufferlib.pufferlib": "pufferlib",
    "pufferlib.vector": "pufferlib",
    "reverb.server": "reverb",
    "rl_games.common.ivecenv": "rl_games",
    "rsl_rl.runners.on_policy_runner": "rsl_rl",
    "sonnet.optimizers": "sonnet",
    "stable_baselines3.common.vec_env.base_vec_env": "stable_baselines3",
    "tensorflow": "tensorflow",
    "tensorforce": "tensorforce",
    "tianshou.env.venvs": "tianshou",
    "torch": "torch",
    **{
        f"{package}.{module}": "keras"
        for package in ("keras", "keras.src", "tf_keras.src", "tensorflow.python.keras")
        for module in (
            *("engine.training", "engine.training_v1", "models.model", "optimizer_v2.optimizer_v2"),
            *(
                "optimizers.base_optimizer",
                "optimizers.optimizer",
                "optimizers.legacy.optimizer_v2",
            ),
            "optimizers.optimizer_v2.optimizer_v2",
            "optimizers.optimizer_experimental.optimizer",
        )
    },
}
