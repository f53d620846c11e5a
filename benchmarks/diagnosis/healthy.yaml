# Trainers with nothing wrong. Those with a base are other projects' own files, unmodified.
cleanrl_ppo: {base: cleanrl_ppo}
cleanrl_dqn: {base: cleanrl_dqn}
cleanrl_sac: {base: cleanrl_sac}
cleanrl_pqn: {base: cleanrl_pqn}
cleanrl_c51: {base: cleanrl_c51}
tianshou_dqn: {base: tianshou_dqn}
sb3_ppo: {script: 'PPO("MlpPolicy", "CartPole-v1", verbose=1).learn(5_000_000)'}
sb3_dqn: {script: 'DQN("MlpPolicy", "LunarLander-v3", verbose=1).learn(5_000_000)'}
sb3_sac: {script: 'SAC("MlpPolicy", "Pendulum-v1", verbose=1).learn(5_000_000)'}
sb3_a2c_on_8_envs:
  script: |
    from stable_baselines3.common.env_util import make_vec_env
    A2C("MlpPolicy", make_vec_env("Acrobot-v1", 8), tensorboard_log="runs").learn(50_000_000)
sb3_ppo_on_pong:
  script: |
    import ale_py
    gym.register_envs(ale_py)
    PPO("CnnPolicy", gym.make("ALE/Pong-v5"), n_steps=32, batch_size=32, n_epochs=1).learn(5_000_000)
