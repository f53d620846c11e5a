"""The counts and rates of a diagnosis, against RL Zoo's and Tianshou's own."""

import json
from pathlib import Path

import probed
import pytest
from elsewhere import interpreter
from support import cli

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
WORK = ("training_steps", "evaluation_steps", "updates", "samples")

# The stock trainer, with timers around its own methods.
ZOO = """
    import sys, time
    from rl_zoo3.exp_manager import ExperimentManager
    from rl_zoo3.train import train
    from stable_baselines3.common import callbacks

    own = {"evaluation_steps": 0, "evaluation_sec": 0.0, "means": []}
    evaluate, learn = callbacks.evaluate_policy, ExperimentManager.learn

    def timed_evaluation(*arguments, **keywords):
        start = time.monotonic()
        returns, lengths = evaluate(*arguments, **keywords)
        own["evaluation_sec"] += time.monotonic() - start
        own["evaluation_steps"] += int(sum(lengths))
        own["means"].append(float(sum(returns) / len(returns)))
        return returns, lengths

    def timed_learning(manager, model):
        start = time.monotonic()
        learn(manager, model)
        own["seconds"], own["training_steps"] = time.monotonic() - start, model.num_timesteps
        rollout = getattr(model, "n_steps", 0) * model.n_envs
        batches = rollout // model.batch_size if hasattr(model, "n_epochs") else 1
        own["updates"] = model._n_updates * batches
        own["samples"], own["episodes"] = own["updates"] * model.batch_size, model._episode_num
        tell(own)

    callbacks.evaluate_policy, ExperimentManager.learn = timed_evaluation, timed_learning
    train()
"""
TIANSHOU = """
    import sys
    import gymnasium as gym
    import tianshou as ts
    from tianshou.algorithm import DQN
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.trainer import OffPolicyTrainerParams
    from tianshou.utils.net.common import Net

    def envs(count):
        return getattr(ts.env, sys.argv[1])([lambda: gym.make("CartPole-v1")] * count)

    def main():
        net = Net(state_shape=4, action_shape=2, hidden_sizes=[64, 64])
        actions = gym.spaces.Discrete(2)
        policy = DiscreteQLearningPolicy(model=net, action_space=actions, eps_training=0.1)
        optimiser = AdamOptimizerFactory(lr=1e-3)
        algorithm = DQN(policy=policy, optim=optimiser, target_update_freq=100)
        buffer = ts.data.VectorReplayBuffer(20_000, 4)
        training = ts.data.Collector(algorithm, envs(4), buffer, exploration_noise=True)
        testing = ts.data.Collector(algorithm, envs(3))
        means, collect = [], testing.collect

        def noting_mean(*arguments, **keywords):
            collected = collect(*arguments, **keywords)
            means.append(float(collected.returns.mean()))
            return collected

        testing.collect = noting_mean
        parameters = OffPolicyTrainerParams(
            training_collector=training,
            test_collector=testing,
            max_epochs=4,
            epoch_num_steps=600,
            collection_step_num_env_steps=8,
            test_step_num_episodes=10,
            batch_size=64,
            update_step_num_gradient_steps_per_sample=1 / 8,
            show_progress=False,
        )
        result = algorithm.run_training(parameters)
        tell({
            "training_steps": training.collect_step,
            "evaluation_steps": testing.collect_step,
            "episodes": training.collect_episode,
            "updates": result.update_step,
            "samples": 64 * result.update_step,
            "means": means,
        })

    if __name__ == "__main__":
        main()
"""


def command(source, *arguments):
    python = str(Path(interpreter("TRAINERS_PYTHON", "rl_zoo3 and tianshou")).absolute())
    Path("project").mkdir()
    return [python, probed.script(source, name="project/script.py"), *arguments]


def zoo(algorithm, steps):
    arguments = f"--algo {algorithm} --env CartPole-v1 -n {steps} --eval-freq {steps // 4} --seed 1"
    return command(ZOO, *arguments.split(), "--device", "cpu")


def diagnosed(words):
    """The summary of a job that ends by itself, and what the trainer counted."""
    done = cli("diagnose", "--time", "10m", "--out", "out", "--", *words, environ=OFFLINE)
    assert done.returncode == 0, done.stderr
    (log,) = Path("out/logs").glob("*baseline*")
    own = json.loads(log.read_text().rsplit("\ntold ", 1)[1].splitlines()[0])
    return json.loads(Path("out/summary.json").read_text()), own


def assert_agree(counts, own, *names):
    assert min(own[name] for name in names) > 0
    assert {name: counts[name] for name in names} == {name: own[name] for name in names}


def assert_probe_agrees(words, *names):
    """Takes one run, where a diagnosis takes several. It also compares the evaluations' means."""
    totals = probed.run(*words, environ=OFFLINE)
    assert_agree({**vars(totals), "training_steps": totals.steps}, totals.told, *names)
    means = {reading.evaluation[0]: reading.evaluation[2] for reading in totals.readings}
    found = [mean for number, mean in means.items() if number]
    assert len(found) >= 3
    assert found == pytest.approx(totals.told["means"][-len(found) :])


def test_a_diagnosis_of_rl_zoo_has_its_counts_and_times():
    summary, own = diagnosed(zoo("ppo", 10_000))
    counts = summary["counts"]
    assert_agree(counts, own, *WORK)
    assert counts["evaluation_sec"] == pytest.approx(own["evaluation_sec"], rel=0.02, abs=0.05)
    assert counts["seconds"] == pytest.approx(own["seconds"], rel=0.02, abs=0.1)
    assert summary["phases"]["evaluation"] > 0


def test_the_probe_counts_rl_zoos_dqn_as_it_counts():
    assert_probe_agrees(zoo("dqn", 3_000), *WORK, "episodes")


def test_a_diagnosis_of_tianshou_has_its_counts():
    summary, own = diagnosed(command(TIANSHOU, "DummyVectorEnv"))
    assert_agree(summary["counts"], own, *WORK, "episodes")
    assert summary["baseline"]["metrics"]["samples_per_step"] == pytest.approx(8, rel=0.02)


def test_the_probe_counts_tianshous_subprocess_envs_as_it_counts():
    assert_probe_agrees(command(TIANSHOU, "SubprocVectorEnv"), *WORK, "episodes")


@pytest.mark.parametrize("api", ["parallel", "turns"])
def test_pettingzoo(api):
    code = f"""
        import gymnasium, pettingzoo
        from pettingzoo.utils import parallel_to_aec

        class Pair(pettingzoo.ParallelEnv):
            metadata, possible_agents, render_mode = {{}}, ["left", "right"], None
            observation_space = action_space = lambda *_: gymnasium.spaces.Discrete(2)

            def reset(self, seed=None, options=None):
                self.agents, self.time = self.possible_agents[:], 0
                return dict.fromkeys(self.agents, 0), {{name: {{}} for name in self.agents}}

            def step(self, actions):
                self.time += 1
                each = lambda value: dict.fromkeys(self.possible_agents, value)
                self.agents = [] if self.time == 5 else self.agents
                return each(0), dict(left=1, right=3), each(self.time == 5), each(False), each({{}})

        env = Pair() if "{api}" == "parallel" else parallel_to_aec(Pair())
        for _ in range(4):
            env.reset()
            while env.agents:
                env.step({{}} if "{api}" == "parallel" else None if env.last()[2] else 0)
    """
    totals = probed.run_python(code, python=interpreter("TRAINERS_PYTHON", "PettingZoo"))
    steps = 20 if api == "parallel" else 40
    assert (totals.steps, totals.episodes, totals.return_sum) == (steps, 4, 4 * 10)
