"""The probe tells the env steps that train from those that only evaluate."""

import probed
import pytest
from script_parts import ENVS, LEARNER

# Each script takes 200 steps that train, and 150 that do not. `steps` goes on with an episode.
PARTS = """
    env, other = Five(), Five()
    env.reset()

    def steps(env, count):
        for _ in range(count):
            if env.step(0)[2]:
                env.reset()

    def update():
        learn(net, optimiser)
"""
SCRIPTS = {
    "a test before the first update": """
        def test_step():
            play(other, 30)
        for _ in range(5):
            test_step()
            for _ in range(40):
                steps(env, 1)
                update()
    """,
    "inline, before the first update": """
        for turn in range(20):
            if turn % 4 == 0:
                play(other, 30)
            steps(env, 10)
            update()
    """,
    "inline, before every update": """
        for _ in range(5):
            play(other, 30)
            play(env, 40)
            update()
    """,
    "between a rollout and its update": """
        for _ in range(5):
            steps(env, 8)
            steps(env, 8)
            play(other, 30)
            update()
            steps(env, 24)
            update()
    """,
    "between every rollout and its update": """
        for _ in range(25):
            steps(env, 8)
            play(other, 6)
            update()
    """,
    "on the training env, under any name": """
        def score():
            play(env, 30)
        for turn in range(20):
            play(env, 10)
            update()
            if turn % 4 == 1:
                score()
    """,
    "on a new env each time": """
        def benchmark():
            play(Five(), 30)
        for turn in range(20):
            if turn % 4 == 0:
                benchmark()
            play(Five(), 10)
            update()
    """,
    "after the training": """
        for _ in range(20):
            steps(env, 10)
            update()
        play(env, 150)
    """,
    "while the buffer fills": """
        for step in range(200):
            steps(env, 1)
            if step > 100:
                update()
            if step % 40 == 0:
                play(other, 30)
    """,
    "beside a training rollout named evaluate": """
        def evaluate():
            steps(env, 10)
        for turn in range(20):
            evaluate()
            update()
            if turn % 4 == 0:
                play(other, 30)
    """,
    "by the function that also plays the training's episodes": """
        def evaluate(env, count):
            play(env, count)
        for turn in range(20):
            evaluate(env, 10)
            update()
            if turn % 4 == 0:
                evaluate(other, 30)
    """,
    "in a script that runs inside a test": """
        def test_dqn():
            play(env, 20)
            for turn in range(20):
                steps(env, 9)
                update()
                if turn % 4 == 0:
                    play(other, 30)
        test_dqn()
    """,
    "where exploring steps have a line of their own": """
        for episode in range(40):
            env.reset()
            for step in range(5):
                if (episode + step) % 3:
                    env.step(0)
                else:
                    env.step(1)
            if episode % 4 == 3:
                update()
            if episode % 8 == 7:
                play(other, 30)
    """,
    "in a process of its own": """
        import multiprocessing
        def evaluator():
            play(other, 150)
        child = multiprocessing.get_context("fork").Process(target=evaluator)
        child.start()
        for _ in range(20):
            steps(env, 10)
            update()
        child.join()
    """,
    "in a learner that a thread feeds": """
        import threading
        actor = threading.Thread(target=play, args=(env, 200))
        actor.start()
        actor.join()
        for _ in range(5):
            update()
            play(other, 30)
    """,
}


@pytest.fixture(scope="module")
def run():
    with probed.forking(ENVS, LEARNER) as run_in_fork:
        yield run_in_fork


@pytest.mark.parametrize("name", SCRIPTS)
def test_evaluation_is_counted_apart(run, name):
    totals = run(PARTS, SCRIPTS[name])
    assert (totals.steps, totals.evaluation_steps) == (200, 150)
    assert totals.readings[-1].revisions <= 4


def test_a_training_rollout_named_evaluate_counts_with_a_new_env_each_time(run):
    totals = run("""
        def evaluate():
            play(Five(), 10)
        for _ in range(4):
            evaluate()
            learn(net, optimiser)
    """)
    assert (totals.steps, totals.evaluation_steps) == (40, 0)


def test_steps_in_a_function_named_for_evaluation_do_not_count(run):
    totals = run("""
        def evaluate_agent(env):
            play(env, 50)
        def train_and_evaluate(env):
            for _ in range(3):
                evaluate_agent(env)
                play(env, 10)
        train_and_evaluate(Five())
    """)
    assert (totals.steps, totals.episodes) == (30, 6)


def test_a_second_env_that_feeds_no_update_does_not_count(run):
    totals = run("""
        env, other = Five(), Five()
        for _ in range(3):
            play(env, 10)
            learn(net, optimiser)
            play(other, 50)
    """)
    assert (totals.steps, totals.episodes) == (30, 6)


def test_an_env_that_takes_over_the_training_counts(run):
    totals = run("""
        for env in [Five(), Five()]:
            for _ in range(3):
                play(env, 10)
                learn(net, optimiser)
    """)
    assert totals.steps == 60


def test_the_users_word_goes_before_the_guess(run):
    totals = run(
        PARTS,
        """
        import dataclasses, sys
        state = sys.modules["_autotune_agent.probe.state"]
        state.trial = dataclasses.replace(state.trial, evaluation=["last"], training=["evaluate"])
        def evaluate():
            play(env, 40)
        def last():
            play(other, 30)
        for _ in range(5):
            evaluate()
            last()
            update()
        """,
    )
    assert (totals.steps, totals.evaluation_steps) == (200, 150)


def test_an_evaluations_time_is_its_own_and_the_time_before_it_is_not(run):
    totals = run("""
        import sys
        now = 0
        sys.modules["_autotune_agent.probe.state"].perf_counter = lambda: now

        class Slow(Five):
            def step(self, action):
                global now
                now += 1
                return super().step(action)

        def evaluate(env):
            global now
            env.reset()
            for _ in range(4):
                now += 10
                env.step(0)

        for _ in range(3):
            play(Slow(), 2)
            now += 1000  # learning that the probe cannot see
            evaluate(Slow())
    """)
    assert totals.phase_sec == {"env": 6, "inference": 3000, "evaluation": 132}
