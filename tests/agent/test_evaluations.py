"""The probe gives the mean return of each evaluation, once that is over."""

import probed
import pytest
from script_parts import ENVS, LEARNER

PARTS = """
    class Long(Five):
        '''Episodes have this many steps, with a reward of 1 for each.'''
        def __init__(self, length):
            self.length = length

        def step(self, action):
            self.age += 1
            return np.zeros(1, np.float32), 1.0, self.age == self.length, False, {}

    def evaluate(*lengths):
        for length in lengths:
            play(Long(length), length)

    env = Five()

    def train():
        play(env, 10)
        learn(net, optimiser)
"""


@pytest.fixture(scope="module")
def evaluations():
    """Gives the episodes and the mean of each evaluation in a script."""
    with probed.forking(ENVS, LEARNER) as run:

        def of_script(script):
            found = {r.evaluation[0]: tuple(r.evaluation[1:3]) for r in run(PARTS, script).readings}
            return [evaluation for number, evaluation in found.items() if number]

        yield of_script


def test_each_evaluation_has_its_own_mean_including_the_first_and_the_last(evaluations):
    assert evaluations("""
        for lengths in [(2, 4), (30, 10, 20), (7,)]:
            evaluate(*lengths)
            if len(lengths) > 1:
                train()
                train()
    """) == [(2, 3), (3, 20), (1, 7)]


def test_an_update_ends_an_evaluation(evaluations):
    assert evaluations("""
        train()
        for length in (3, 9):
            evaluate(length, length)
            learn(net, optimiser)
    """) == [(2, 3), (2, 9)]


def test_the_extra_episodes_of_a_quick_env_do_not_tilt_the_mean(evaluations):
    assert evaluations("""
        def run_evaluation():
            play_vector(gym.vector.SyncVectorEnv([lambda: Long(2), lambda: Long(20)]), 20)
        train()
        run_evaluation()
        train()
    """) == [(2, 11)]


def test_a_training_rollout_named_evaluate_gives_no_evaluation(evaluations):
    script = """
        for _ in range(3):
            evaluate(4, 4)
            learn(net, optimiser)
    """
    assert evaluations(script) == []


def test_a_thread_that_only_evaluates_gives_a_mean_for_every_ten_episodes(evaluations):
    assert evaluations("""
        import threading
        train()
        thread = threading.Thread(target=evaluate, args=[3] * 10 + [8] * 12)
        thread.start()
        thread.join()
    """) == [(10, 3), (10, 8)]
