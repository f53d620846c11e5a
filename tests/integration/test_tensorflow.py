"""The probe against TensorFlow's, Keras's, Tensorforce's and Acme's own counts."""

import json
import shutil
import subprocess
import sys

import probed
import pytest
from support import ROOT, summary

SYMPTOMS = ROOT / "search_spaces" / "symptoms"
# The probe's totals are read after each style, so that TensorFlow is imported only once.
STYLES = """
    import sys
    import gymnasium, numpy as np, tensorflow as tf
    counters = sys.modules["_autotune_agent.probe.state"].counters
    env, seen = gymnasium.make("CartPole-v1"), {}
    x, y = np.ones((24, 4), "f4"), np.ones((24, 2), "f4")

    def count(name, train):
        sys.modules["_autotune_agent.probe.updates"].this_round.optimisers.clear()
        before = counters.updates, counters.samples
        for _ in range(3):
            env.reset(); env.step(0)
            train()
        seen[name] = [counters.updates - before[0], counters.samples - before[1]]

    def make():
        layers = [tf.keras.Input((4,)), tf.keras.layers.Dense(8), tf.keras.layers.Dense(2)]
        model, adam = tf.keras.Sequential(layers), tf.keras.optimizers.Adam()
        adam.build(model.trainable_variables)
        def step(x=x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(x) ** 2)
            weights = model.trainable_variables
            adam.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return model, adam, step

    count("eager", make()[2])
    count("function", tf.function(make()[2]))
    open_batch = tf.function(make()[2], input_signature=[tf.TensorSpec((None, 4))])
    count("open batch", lambda: open_batch(x))
    inner = tf.function(make()[2])
    count("nested twice", tf.function(lambda: (inner(), inner()) and None))
    actor, critic = make()[2], make()[2]
    count("two optimisers", tf.function(lambda: (actor(), critic()) and None))
    step, calls = make()[2], tf.Variable(0)
    @tf.function
    def every_third():
        if calls.assign_add(1) % 3 == 0:
            for _ in tf.range(5):
                step()
    count("branch and loop", every_third)

    model, adam, _ = make()
    model.compile(adam, "mse")
    count("predict", lambda: model.predict(x, verbose=0))
    count("train_on_batch", lambda: model.train_on_batch(x, y))
    count("fit", lambda: model.fit(x, y, batch_size=8, epochs=2, verbose=0))
    assert int(adam.iterations) == 3 + 18

    with tf.Graph().as_default():
        v1 = tf.compat.v1
        inputs = v1.placeholder("float32", (None, 4))
        values = inputs @ v1.get_variable("weights", (4, 2))
        train, session = v1.train.AdamOptimizer().minimize(values**2), v1.Session()
        session.run(v1.global_variables_initializer())
        count("session acts", lambda: session.run({values: values, 0: inputs}, {inputs: x}))
        count("session trains", lambda: session.run({"train": train}, {inputs: x}))
    tell(seen)
"""


def autotune(words, *arguments):
    command = [*words, sys.executable, "-m", "autotune", *map(str, arguments), "--out", "out"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    return {finding["code"]: finding for finding in summary("out")["findings"]}


def test_each_style_of_tensorflow_is_counted(run_in):
    totals = probed.run(*run_in("tensorflow"), "python", probed.script(STYLES))
    once = [3, 72]
    assert totals.told == {
        **dict.fromkeys(("eager", "function", "open batch", "two optimisers"), once),
        **dict.fromkeys(("train_on_batch", "session trains"), once),
        "predict": [0, 0],
        "session acts": [0, 0],
        "nested twice": [6, 144],
        "branch and loop": [5, 120],
        "fit": [18, 144],
    }


@pytest.mark.parametrize("has_bug", [False, True])
def test_a_growing_graph_is_a_bug_and_a_falling_epsilon_is_not(run_in, has_bug):
    shutil.copy(SYMPTOMS / "tensorflow_dqn.py", "train.py")
    flags = ["--exploration-steps", "60000", *["--ops-in-loop"] * has_bug]
    keys = {"command": ["python", "train.py", *flags], "fixed": {"num_threads": 1}}
    with open("space.json", "w") as file:
        json.dump(keys, file)
    found = autotune(run_in("tensorflow"), "diagnose", "space.json", "--time", 8)
    bugs = [own for own in found.values() if "That is a bug" in own["message"]]
    assert {(own["severity"], own["location"]["line"]) for own in bugs} == (
        {("problem", 57)} if has_bug else set()
    )
    assert ("epsilon_falling" in found, "learning_started" in found) == (not has_bug, True)


@pytest.mark.parametrize("envs", [None, 3])
def test_tensorforce_under_python_38(run_in, envs):
    code = f"""
        import sys
        from tensorforce import Runner
        runner = Runner(
            dict(agent="ppo", batch_size=4, multi_step=2, subsampling_fraction=1.0),
            dict(environment="gym", level="CartPole-v1"), 100, num_parallel={envs},
        )
        runner.run(num_episodes=13, use_tqdm=False, batch_agent_calls={bool(envs)})
        returns = runner.episode_returns
        tell([sys.version_info[1], runner.timesteps, runner.agent.updates, returns])
    """
    totals = probed.run(*run_in("tensorforce"), "python", probed.script(code))
    version, steps, updates, returns = totals.told
    assert (version, totals.updates) == (8, updates)
    assert totals.steps == pytest.approx(steps, abs=envs or 0)  # the last actions are never taken
    if not envs:
        assert (totals.episodes, totals.return_sum) == (13, sum(returns))
        assert totals.samples == 2 * sum(returns[:12])


def test_acme_with_sonnet_and_reverb(run_in):
    code = """
        import acme, dm_env, numpy as np, sonnet
        from acme.agents.tf import dqn

        class Counting(dm_env.Environment):
            def reset(self):
                self.time = 0
                return dm_env.restart(np.zeros(1, "f4"))
            def step(self, action):
                self.time += 1
                kind = dm_env.termination if self.time == 10 else dm_env.transition
                return kind(2.0, np.ones(1, "f4"))
            def observation_spec(self): return dm_env.specs.Array((1,), "f4")
            def action_spec(self): return dm_env.specs.DiscreteArray(2)

        env = acme.wrappers.SinglePrecisionWrapper(Counting())
        spec, network = acme.make_environment_spec(env), sonnet.nets.MLP([8, 2])
        options = dict(min_replay_size=50, samples_per_insert=4, checkpoint=False)
        agent = dqn.DQN(spec, network, batch_size=16, **options)
        acme.EnvironmentLoop(env, agent).run(num_episodes=20)
        tell(agent._learner._num_steps.numpy())
    """
    script = probed.script("import acme.wrappers", code)
    totals = probed.run(*run_in("acme"), "python", script)
    assert totals.work == (200, totals.told, 16 * totals.told)
    assert (totals.told > 30, totals.episodes, totals.return_sum) == (True, 20, 400)


def test_acme_is_told_whose_threads_it_has_and_how_large_its_table_gets(run_in):
    for name in ("acme_dqn.py", "acme_dqn.yaml"):
        shutil.copy(SYMPTOMS / name, name)
    found = autotune(run_in("acme"), "diagnose", "acme_dqn.yaml", "--time", 14)
    owners = {"cores of the dataset's", "cores of Reverb's", "cores of TensorFlow's pools"}
    assert owners <= found["many_threads"]["evidence"].keys()
    assert "Reverb table `priority_table` (acme_dqn.py:20)" in found["memory_growth"]["message"]
    assert "override_not_applied" not in found
