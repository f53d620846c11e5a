# The faults on which the rules were developed. cases.py explains the keys.
checkpoint_each_step:
  base: cleanrl_ppo
  after:
    "rewards[step] = torch.tensor(reward)": |
      if not FIXED or global_step % 50_000 == 0:
          torch.save({"agent": agent.state_dict(), "adam": optimizer.state_dict()}, "last.pt")  # cause
histograms_each_update:
  base: cleanrl_ppo
  after:
    "optimizer.step()": |
      if not FIXED:
          for name, weight in agent.named_parameters():  # cause
              writer.add_histogram(name, weight, global_step)  # cause
plot_each_rollout:
  base: cleanrl_ppo
  after:
    "start_time = time.time()": |
      import matplotlib; matplotlib.use("agg")
      import matplotlib.pyplot as plt
      curve = []
    "var_y = np.var(y_true)": |
      curve.append(float(returns.mean()))
      if not FIXED:
          plt.figure()  # cause
          plt.plot(curve)  # cause
          plt.savefig("curve.png", dpi=200)  # cause
          plt.close()
collect_each_rollout:
  base: cleanrl_ppo
  after:
    "var_y = np.var(y_true)": |
      if not FIXED:
          import gc
          gc.collect()  # cause
sleep_left_in:
  base: cleanrl_ppo
  after:
    "logprobs[step] = logprob": |
      if not FIXED:
          time.sleep(0.001)  # cause
copy_of_the_policy:
  base: cleanrl_ppo
  after:
    "start_time = time.time()": import copy
    "dones[step] = next_done": |
      if not FIXED or step == 0:
          old_agent = copy.deepcopy(agent)  # cause
acts_for_each_env:
  base: cleanrl_ppo
  arguments: --num-envs 16 --num-steps 32
  replace:
    "action, logprob, _, value = agent.get_action_and_value(next_obs)": |
      batches = [next_obs] if FIXED else next_obs.split(1)
      each = [agent.get_action_and_value(one) for one in batches]  # cause
      action, logprob, _, value = (torch.cat(column) for column in zip(*each))
inline_evaluation:
  base: cleanrl_ppo
  after:
    "start_time = time.time()": test_env = gym.make(args.env_id)
    "var_y = np.var(y_true)": |
      if not FIXED or iteration % 500 == 0:  # cause
          seen, _ = test_env.reset()
          for _ in range(1500):  # cause
              with torch.no_grad():
                  choice = agent.get_action_and_value(torch.Tensor(seen))[0].item()  # cause
              seen, _, fell, cut, _ = test_env.step(choice)  # cause
              if fell or cut:
                  seen, _ = test_env.reset()
anomaly_detection:
  base: cleanrl_dqn
  after:
    "start_time = time.time()": |
      torch.autograd.set_detect_anomaly(not FIXED)  # cause
tracemalloc_left_on:
  base: cleanrl_ppo
  after:
    "start_time = time.time()": |
      import tracemalloc
      if not FIXED:
          tracemalloc.start(10)  # cause
targets_one_by_one:
  base: cleanrl_dqn
  replace:
    "target_max, _ = target_network(data.next_observations)": |
      if FIXED:
          target_max = target_network(data.next_observations).amax(1)
      else:
          target_max = torch.zeros(args.batch_size)
          for row in range(args.batch_size):  # cause
              target_max[row] = target_network(data.next_observations[row]).max()  # cause
shifted_history:
  base: cleanrl_dqn
  after:
    "start_time = time.time()": history = np.zeros((200_000, 4), np.float32)
    "rb.add(obs,": |
      if not FIXED:
          history[1:] = history[:-1]  # cause
      history[0] = obs[0]
priorities_normalised_each_time:
  base: cleanrl_dqn
  after:
    "start_time = time.time()": priorities = np.ones(500_000)
    "data = rb.sample(args.batch_size)": |
      if not FIXED:
          rows = np.random.choice(len(priorities), args.batch_size, p=priorities / priorities.sum())  # cause
mean_of_all_rewards:
  base: cleanrl_ppo
  grows: true
  after:
    "start_time = time.time()": all_rewards = []
    "rewards[step] = torch.tensor(reward)": |
      all_rewards.extend(reward.tolist())
      running_mean = np.mean(all_rewards[-100:] if FIXED else all_rewards)  # cause
losses_kept_with_graphs:
  base: cleanrl_ppo
  grows: true
  after:
    "start_time = time.time()": value_log = []
    "entropy_loss = entropy.mean()": |
      estimate = agent.get_value(b_obs).mean()
      value_log.append(estimate.item() if FIXED else estimate)  # cause
human_rendering:
  script: |
    env = gym.make("CartPole-v1", render_mode=None if FIXED else "human")  # cause
    DQN("MlpPolicy", env, learning_starts=20).learn(5_000_000)
checkpoint_callback:
  script: |
    from stable_baselines3.common.callbacks import CheckpointCallback
    saver = CheckpointCallback(save_freq=100_000 if FIXED else 10, save_path="checkpoints")  # cause
    PPO("MlpPolicy", "CartPole-v1", n_steps=512).learn(5_000_000, callback=saver)
evaluation_callback:
  script: |
    from stable_baselines3.common.callbacks import EvalCallback
    check = EvalCallback(gym.make("Pendulum-v1"), eval_freq=100_000 if FIXED else 50, verbose=0)  # cause
    SAC("MlpPolicy", "Pendulum-v1").learn(5_000_000, callback=check)
subprocesses_for_a_cheap_env:
  script: |
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
    kind = DummyVecEnv if FIXED else SubprocVecEnv  # cause
    envs = make_vec_env("CartPole-v1", 12, vec_env_cls=kind, vec_env_kwargs={} if FIXED else {"start_method": "fork"})
    A2C("MlpPolicy", envs, n_steps=32).learn(50_000_000)
table_lookup_in_a_worker:
  script: |
    import pandas
    from stable_baselines3.common.vec_env import SubprocVecEnv
    table = pandas.DataFrame({"day": np.arange(20_000) // 10, "price": np.random.rand(20_000)})
    prices = table.price.to_numpy().reshape(-1, 10)

    class Market(gym.Env):
        observation_space = gym.spaces.Box(0, 1, (10,))
        action_space = gym.spaces.Discrete(3)

        def reset(self, seed=None, options=None):
            self.day = 0
            return self.quotes(), {}

        def quotes(self):
            if FIXED:
                return prices[self.day].astype("f4")
            return table[table.day == self.day].sort_values("price").price.to_numpy("f4")  # cause

        def step(self, action):
            self.day += 1
            seen = self.quotes()
            return seen, float(seen[0] * (action - 1)), self.day == 1999, False, {}

    A2C("MlpPolicy", SubprocVecEnv([Market] * 4, "fork"), n_steps=32).learn(50_000_000)
wrapper_with_pixel_loops:
  script: |
    class Grid(gym.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.observation_space = gym.spaces.Box(0, 1, (40,))

        def observation(self, seen):
            if FIXED:
                return np.exp(-(np.linspace(-2, 2, 40) - seen[0]) ** 2).astype("f4")
            grid = np.zeros((40, 40), "f4")
            for row in range(40):  # cause
                for column in range(40):  # cause
                    grid[row, column] = np.exp(-(column / 10 - 2 - seen[0]) ** 2)  # cause
            return grid.mean(0)

    PPO("MlpPolicy", Grid(gym.make("CartPole-v1")), n_steps=256).learn(5_000_000)
buffer_larger_than_the_ram:
  grows: true
  script: |
    import ale_py
    gym.register_envs(ale_py)
    size = 10_000 if FIXED else 200_000
    DQN("CnnPolicy", gym.make("ALE/Pong-v5"), buffer_size=size, batch_size=4, train_freq=16).learn(5_000_000)  # cause
