# These faults were written after the rules were frozen, without sight of them.
progress_bar_redrawn_each_step:
  base: cleanrl_dqn
  arguments: --train-frequency 16
  after:
    "start_time = time.time()": |
      from tqdm import tqdm
      bar, loss = tqdm(total=args.total_timesteps), torch.zeros(())
    "rb.add(obs,": |
      bar.update()
      if not FIXED or global_step % 1000 == 0:
          bar.set_description(f"step {global_step}")  # cause
          bar.set_postfix(epsilon=epsilon, loss=loss.item(), stored=rb.size())  # cause
          bar.refresh()  # cause
system_monitor_each_step:
  base: cleanrl_ppo
  after:
    "start_time = time.time()": |
      import psutil
      this_process, peak_memory = psutil.Process(), 0
    "rewards[step] = torch.tensor(reward)": |
      if not FIXED or global_step % 10_000 == 0:
          peak_memory = max(peak_memory, this_process.memory_full_info().uss)  # cause
    "var_y = np.var(y_true)": |
      writer.add_scalar("system/peak_megabytes", peak_memory / 1e6, global_step)
soft_update_through_state_dicts:
  base: cleanrl_dqn
  arguments: --tau 0.005 --target-network-frequency 1 --train-frequency 16
  replace:
    "if global_step % args.target_network_frequency == 0:": |
      if not FIXED:
          online, blended = q_network.state_dict(), target_network.state_dict()  # cause
          for key in online:  # cause
              blended[key] = online[key] * args.tau + blended[key] * (1 - args.tau)  # cause
          target_network.load_state_dict(blended)  # cause
      elif global_step % args.train_frequency == 0:
          args.tau = 1 - 0.995**args.train_frequency
feature_rank_each_minibatch:
  base: cleanrl_pqn
  after:
    "optimizer.step()": |
      if not FIXED or (iteration % 50 == 1 and epoch == start == 0):
          with torch.no_grad():
              features = q_network.network[:3](b_obs)  # cause
              spectrum = torch.linalg.svd(features).S  # cause
          rank = int((spectrum.cumsum(0) < 0.99 * spectrum.sum()).sum()) + 1
    'writer.add_scalar("losses/td_loss"': |
      writer.add_scalar("charts/feature_rank", rank, global_step)
more_threads_than_cores:
  base: cleanrl_ppo
  after:
    "start_time = time.time()": |
      torch.set_num_threads(1 if FIXED else 16)  # cause
whole_log_rewritten_each_episode:
  base: cleanrl_dqn
  grows: true
  after:
    "start_time = time.time()": |
      import json
      episodes = []
    'writer.add_scalar("charts/episodic_length"': |
      episodes.append({"step": global_step, **{key: value.item() for key, value in info["episode"].items()}})
      with open(f"runs/{run_name}/episodes.json", "a" if FIXED else "w") as file:
          json.dump(episodes[-1] if FIXED else episodes, file, indent=2)  # cause
frames_kept_for_a_video:
  grows: true
  script: |
    from PIL import Image
    from stable_baselines3.common.callbacks import BaseCallback

    class Film(BaseCallback):
        def __init__(self):
            super().__init__()
            self.frames = []

        def _on_step(self):
            if self.n_calls % 40 == 0:
                self.frames.append(self.training_env.render().copy())  # cause
                if FIXED:
                    del self.frames[:-50]
            return True

        def _on_training_end(self):
            first, *others = map(Image.fromarray, self.frames[-50:])
            first.save("agent.gif", save_all=True, append_images=others)

    env = gym.make("CartPole-v1", render_mode="rgb_array")
    PPO("MlpPolicy", env, n_steps=512).learn(5_000_000, callback=Film())
solver_with_tight_tolerances:
  script: |
    from scipy.integrate import solve_ivp

    class Oscillator(gym.Env):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
        action_space = gym.spaces.Box(-1, 1, (1,))
        tolerance = 1e-3 if FIXED else 1e-12  # cause

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.state, self.ticks = self.np_random.uniform(-2, 2, 2), 0
            return self.state.astype("f4"), {}

        def dynamics(self, time, state, force):
            position, speed = state
            return [speed, 2 * (1 - position**2) * speed - position + force]

        def step(self, action):
            limits = {"rtol": self.tolerance, "atol": self.tolerance}
            path = solve_ivp(self.dynamics, (0, 0.3), self.state, args=(float(action[0]),), **limits)  # cause
            self.state, self.ticks = path.y[:, -1], self.ticks + 1
            return self.state.astype("f4"), -float(self.state @ self.state), False, self.ticks == 200, {}

    PPO("MlpPolicy", Oscillator(), n_steps=256, n_epochs=4).learn(5_000_000)
indicators_recomputed_each_step:
  script: |
    import pandas as pd
    close = pd.Series(100 * np.exp(np.random.normal(0, 0.002, 20_000).cumsum()))

    def indicators(close):
        table = pd.DataFrame({"change": close.pct_change()})  # cause
        table["trend"] = close / close.rolling(50).mean() - 1  # cause
        table["risk"] = table.change.rolling(50).std()  # cause
        table["macd"] = (close.ewm(span=12).mean() - close.ewm(span=26).mean()) / close  # cause
        return table.fillna(0).to_numpy("f4")  # cause

    class Trader(gym.Env):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (10, 4))
        action_space = gym.spaces.Discrete(3)
        known = indicators(close) if FIXED else None

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.now = int(self.np_random.integers(60, len(close) - 300))
            self.last = self.now + 250
            return self.observe(), {}

        def observe(self):
            table = self.known if FIXED else indicators(close)  # cause
            return 100 * table[self.now - 9 : self.now + 1]

        def step(self, action):
            self.now += 1
            seen = self.observe()
            return seen, float(seen[-1, 0] * (action - 1)), False, self.now == self.last, {}

    DQN("MlpPolicy", Trader(), buffer_size=20_000).learn(5_000_000)
simulator_launched_each_step:
  script: |
    import subprocess

    class Simulator:
        def __init__(self):
            if FIXED:
                loop = 'while read a b c; do echo $(( a + (b - a) / 10 + 1500 * c )); done'
                self.server = subprocess.Popen(["sh", "-c", loop], stdin=-1, stdout=-1, text=True, bufsize=1)

        def advance(self, inside, outside, heater):
            request = f"{inside} {outside} {heater}\n"
            if FIXED:
                self.server.stdin.write(request)
                return int(self.server.stdout.readline())
            once = 'read a b c; echo $(( a + (b - a) / 10 + 1500 * c ))'
            return int(subprocess.check_output(["sh", "-c", once], input=request, text=True))  # cause

    class Room(gym.Env):
        observation_space = gym.spaces.Box(-2, 2, (2,))
        action_space = gym.spaces.Discrete(3)

        def __init__(self):
            self.simulator = Simulator()

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.inside, self.outside, self.ticks = 18_000, int(self.np_random.integers(15_000)), 0
            return self.observe(), {}

        def observe(self):
            return np.array([self.inside, self.outside], "f4") / 30_000

        def step(self, action):
            self.inside = self.simulator.advance(self.inside, self.outside, int(action))  # cause
            self.ticks += 1
            return self.observe(), -abs(self.inside - 21_000) / 10_000, False, self.ticks == 96, {}

    from stable_baselines3.common.env_util import make_vec_env
    PPO("MlpPolicy", make_vec_env(Room, 4), n_steps=64, n_epochs=4).learn(50_000_000)
huge_discrete_observation:
  script: |
    SIZE, MOVES = 150, np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])

    class Field(gym.Env):
        action_space = gym.spaces.Discrete(4)

        def __init__(self):
            if FIXED:
                self.observation_space = gym.spaces.MultiDiscrete([SIZE, SIZE])
            else:
                self.observation_space = gym.spaces.Discrete(SIZE * SIZE)  # cause

        def observe(self):
            return self.at if FIXED else int(self.at[0] * SIZE + self.at[1])

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.at, self.ticks = self.np_random.integers(SIZE, size=2), 0
            return self.observe(), {}

        def step(self, action):
            self.at, self.ticks = np.clip(self.at + MOVES[action], 0, SIZE - 1), self.ticks + 1
            distance = int(np.abs(self.at - SIZE // 2).sum())
            return self.observe(), -distance / SIZE, distance == 0, self.ticks == 300, {}

    PPO("MlpPolicy", Field(), n_steps=128, n_epochs=4).learn(5_000_000)  # cause
preprocessing_of_skipped_frames:
  script: |
    import ale_py
    from PIL import Image
    gym.register_envs(ale_py)

    class Thumbnail(gym.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.observation_space = gym.spaces.Box(0, 1, (24, 24))

        def observation(self, screen):
            gray = (screen @ np.array([0.299, 0.587, 0.114]) / 255).astype("f4")  # cause
            return np.array(Image.fromarray(gray).resize((24, 24), Image.LANCZOS)).clip(0, 1)  # cause

    class Repeat(gym.Wrapper):
        def step(self, action):
            total = 0.0
            for _ in range(8):
                seen, reward, ended, cut, info = self.env.step(action)
                total += reward
                if ended or cut:
                    break
            return seen, total, ended, cut, info

    game = gym.make("ALE/Pong-v5", frameskip=1)
    env = Thumbnail(Repeat(game)) if FIXED else Repeat(Thumbnail(game))  # cause
    A2C("MlpPolicy", env, n_steps=16).learn(5_000_000)
replay_grown_by_concatenation:
  grows: true
  script: |
    import random
    from torch import nn

    class Memory:
        def __init__(self, capacity, width):
            self.rows = np.zeros((capacity if FIXED else 0, width), np.float32)
            self.capacity, self.count = capacity, 0

        def store(self, *transition):
            row = np.hstack(transition).astype(np.float32)
            if FIXED:
                self.rows[self.count % self.capacity] = row
            else:
                self.rows = np.vstack([self.rows, row])[-self.capacity :]  # cause
            self.count += 1

        def sample(self, size):
            return torch.from_numpy(self.rows[np.random.randint(min(self.count, self.capacity), size=size)])

    class Agent:
        def __init__(self, inputs, actions):
            self.online, self.target = (
                nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, actions)) for _ in range(2)
            )
            self.optimizer = torch.optim.Adam(self.online.parameters(), 1e-3)
            self.memory, self.inputs, self.actions = Memory(500_000, 2 * inputs + 3), inputs, actions

        @torch.no_grad()
        def choose_action(self, state):
            if random.random() < 0.2:
                return random.randrange(self.actions)
            return self.online(torch.from_numpy(state)).argmax().item()

        def learn(self):
            states, next_states, rest = self.memory.sample(32).split(self.inputs, 1)
            actions, rewards, dones = rest.T
            with torch.no_grad():
                targets = rewards + 0.99 * (1 - dones) * self.target(next_states).amax(1)
            values = self.online(states).gather(1, actions.long()[:, None])[:, 0]
            self.optimizer.zero_grad()
            nn.functional.smooth_l1_loss(values, targets).backward()
            self.optimizer.step()

    env = gym.wrappers.FlattenObservation(gym.wrappers.FrameStackObservation(gym.make("Acrobot-v1"), 8))
    agent = Agent(48, 3)
    for episode in range(100_000):
        agent.target.load_state_dict(agent.online.state_dict())
        (state, _), score, over = env.reset(), 0, False
        while not over:
            action = agent.choose_action(state)
            next_state, reward, ended, cut, _ = env.step(action)
            agent.memory.store(state, next_state, action, reward, ended)
            if agent.memory.count % 4 == 0:
                agent.learn()
            state, score, over = next_state, score + reward, ended or cut
        print(f"episode {episode}: {score}")
hidden_state_never_detached:
  grows: true
  script: |
    from torch import nn
    from torch.distributions import Categorical

    class RMSprop(torch.optim.Optimizer):
        def __init__(self, parameters, lr):
            super().__init__(parameters, {"lr": lr})

        def step(self):
            for group in self.param_groups:
                for weight in group["params"]:
                    square = self.state[weight].setdefault("square", torch.ones_like(weight))
                    square.lerp_(weight.grad**2, 0.01)
                    weight.data.addcdiv_(weight.grad, square.sqrt() + 1e-5, value=-group["lr"])

    class ActorCritic(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.actor, self.critic = nn.GRUCell(4, 32), nn.Linear(32, 2), nn.Linear(32, 1)

        def forward(self, state, hidden):
            hidden = self.cell(torch.from_numpy(state), hidden)
            return Categorical(logits=self.actor(hidden)), self.critic(hidden)[0], hidden

    class Worker:
        def __init__(self):
            self.env, self.model = gym.make("CartPole-v1"), ActorCritic()
            self.optimizer = RMSprop(self.model.parameters(), 7e-4)
            self.state, self.hidden = self.env.reset()[0], torch.zeros(32)

        def collect(self):
            self.hidden = self.hidden.detach() if FIXED else self.hidden  # cause
            steps = []
            for _ in range(20):
                policy, value, self.hidden = self.model(self.state, self.hidden)
                action = policy.sample()
                self.state, reward, ended, cut, _ = self.env.step(action.item())
                alive = float(not (ended or cut))
                self.hidden = self.hidden * alive
                if not alive:
                    self.state, _ = self.env.reset()
                steps.append((policy.log_prob(action), value, reward, alive))
            return steps

        def update(self, steps):
            total, loss = self.model(self.state, self.hidden)[1].item(), 0
            for log_prob, value, reward, alive in reversed(steps):
                total = reward + 0.99 * alive * total
                loss = loss + 0.5 * (total - value) ** 2 - log_prob * (total - value.item())
            self.optimizer.zero_grad()
            loss.backward(retain_graph=not FIXED)  # cause
            nn.utils.clip_grad_norm_(self.model.parameters(), 5)
            self.optimizer.step()
            return loss.item()

    worker = Worker()
    for update in range(1_000_000):
        loss = worker.update(worker.collect())
        if update % 20 == 0:
            print(f"update {update}: loss {loss:.1f}")
env_made_for_each_episode:
  script: |
    import ale_py
    from torch import nn
    from torch.distributions import Categorical
    gym.register_envs(ale_py)

    class Agent:
        def __init__(self):
            self.policy = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 4))
            self.optimizer = torch.optim.Adam(self.policy.parameters(), 1e-4)

        @torch.no_grad()
        def act(self, state):
            return self.policy(state).softmax(0).multinomial(1).item()

        def learn(self, states, actions, rewards):
            returns = torch.tensor(rewards).flip(0).cumsum(0).flip(0)
            log_probs = Categorical(logits=self.policy(torch.stack(states))).log_prob(torch.tensor(actions))
            self.optimizer.zero_grad()
            (-log_probs * (returns - 0.3)).mean().backward()
            self.optimizer.step()

    class Trainer:
        def __init__(self):
            self.agent, self.env = Agent(), None

        def play_one_life(self):
            if self.env is None or not FIXED:
                self.env = gym.make("ALE/Breakout-v5", obs_type="ram", max_episode_steps=500)  # cause
            memory, first = self.env.reset()
            states, actions, rewards, over = [], [], [], False
            while not over:
                states.append(torch.from_numpy(memory) / 255)
                actions.append(self.agent.act(states[-1]))
                memory, reward, ended, cut, info = self.env.step(actions[-1])
                rewards.append(reward)
                over = ended or cut or info["lives"] < first["lives"]
            return states, actions, rewards

        def train(self, episodes):
            for episode in range(episodes):
                states, actions, rewards = self.play_one_life()
                self.agent.learn(states, actions, rewards)
                print(f"episode {episode}: {sum(rewards)}")

    Trainer().train(1_000_000)
half_precision_on_the_cpu:
  script: |
    import random
    from torch import nn

    class Agent:
        def __init__(self, inputs, actions):
            self.online, self.target = (
                nn.Sequential(nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, actions))
                for _ in range(2)
            )
            self.optimizer = torch.optim.Adam(self.online.parameters(), 5e-4)
            self.memory, self.count, self.actions = np.zeros((50_000, 2 * inputs + 3), "f4"), 0, actions

        @torch.no_grad()
        def act(self, state):
            if random.random() < 0.1:
                return random.randrange(self.actions)
            return self.online(torch.from_numpy(state)).argmax().item()

        def remember(self, *transition):
            self.memory[self.count % len(self.memory)] = np.hstack(transition)
            self.count += 1

        def learn(self):
            rows = torch.from_numpy(self.memory[np.random.randint(min(self.count, len(self.memory)), size=128)])
            states, next_states, rest = rows.split(4, 1)
            actions, rewards, dones = rest.T
            with torch.autocast("cpu", torch.float16, enabled=not FIXED):  # cause
                best = self.target(next_states).detach().amax(1)  # cause
                values = self.online(states).gather(1, actions.long()[:, None])[:, 0]  # cause
            loss = nn.functional.smooth_l1_loss(values.float(), rewards + 0.99 * (1 - dones) * best.float())
            self.optimizer.zero_grad()
            loss.backward()  # cause
            self.optimizer.step()

    env, agent = gym.make("CartPole-v1"), Agent(4, 2)
    for episode in range(1_000_000):
        if episode % 5 == 0:
            agent.target.load_state_dict(agent.online.state_dict())
        (state, _), score, over = env.reset(), 0, False
        while not over:
            action = agent.act(state)
            next_state, reward, ended, cut, _ = env.step(action)
            agent.remember(state, next_state, action, reward, ended)
            agent.learn()
            state, score, over = next_state, score + reward, ended or cut
        print(f"episode {episode}: {score}")
whole_deque_copied_to_sample:
  script: |
    import random
    from collections import deque, namedtuple
    from torch import nn
    Experience = namedtuple("Experience", "state action reward next_state done")

    class ReplayMemory:
        def __init__(self, capacity):
            self.buffer = deque(maxlen=capacity)

        def append(self, *experience):
            self.buffer.append(Experience(*experience))

        def sample(self, size):
            rows = np.random.randint(len(self.buffer), size=size)
            if FIXED:
                batch = [self.buffer[row] for row in rows]
            else:
                batch = np.array(self.buffer, dtype=object)[rows]  # cause
            return [torch.from_numpy(np.array(column, np.float32)) for column in zip(*batch)]

    class Agent:
        def __init__(self, env):
            self.online, self.target = (nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 2)) for _ in range(2))
            self.optimizer = torch.optim.Adam(self.online.parameters(), 1e-3)
            self.env, self.state, self.memory = env, env.reset()[0], ReplayMemory(10_000)

        @torch.no_grad()
        def play_step(self, epsilon):
            explores = random.random() < epsilon
            action = random.randrange(2) if explores else self.online(torch.from_numpy(self.state)).argmax().item()
            next_state, reward, ended, cut, _ = self.env.step(action)
            self.memory.append(self.state, action, reward, next_state, ended)
            self.state = self.env.reset()[0] if ended or cut else next_state

        def learn(self):
            states, actions, rewards, next_states, dones = self.memory.sample(64)
            with torch.no_grad():
                targets = rewards + 0.99 * (1 - dones) * self.target(next_states).amax(1)
            loss = nn.functional.mse_loss(self.online(states).gather(1, actions.long()[:, None])[:, 0], targets)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            return loss.item()

    agent = Agent(gym.make("CartPole-v1"))
    for _ in range(10_000):
        agent.play_step(1.0)
    for step in range(5_000_000):
        agent.play_step(0.1)
        loss = agent.learn()
        if step % 500 == 0:
            agent.target.load_state_dict(agent.online.state_dict())
            print(f"step {step}: loss {loss:.3f}")
