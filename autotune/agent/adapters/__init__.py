"""One adapter for each library that the probe watches.

An adapter is a function, named as ``file:function``. It is called with one of these modules, right
after that has been imported. This file is loaded as every Python process of a trial starts, so it
imports nothing.
"""

ADAPTER_OF_MODULE = {
    "dm_env._environment": "envs:attach_dm_env",
    "envpool.python.envpool": "envs:attach_envpool",
    "gym.core": "envs:attach_gymnasium",
    "gym.vector.vector_env": "envs:attach_gymnasium",
    "gymnasium.core": "envs:attach_gymnasium",
    "gymnasium.vector.vector_env": "envs:attach_gymnasium",
    "gymnax.environments.environment": "jax:attach_gymnax",
    "jax": "jax:attach",
    "optax": "jax:attach_optax",
    "pettingzoo.utils.env": "envs:attach_pettingzoo",
    "pufferlib.environment": "envs:attach_pufferlib",
    "pufferlib.pufferlib": "envs:attach_pufferlib",
    "pufferlib.vector": "envs:attach_pufferlib",
    "reverb.server": "tensorflow:attach_reverb",
    "rl_games.common.ivecenv": "envs:attach_rl_games",
    "rsl_rl.runners.on_policy_runner": "envs:attach_rsl_rl",
    "sonnet.optimizers": "tensorflow:attach_sonnet",
    "stable_baselines3.common.vec_env.base_vec_env": "envs:attach_stable_baselines3",
    "tensorflow": "tensorflow:attach",
    "tensorforce": "tensorforce:attach",
    "tianshou.env.venvs": "envs:attach_tianshou",
    "torch": "torch:attach",
    **{
        f"{package}.{module}": "tensorflow:attach_keras"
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
