"""The replay buffer: what it gives back, in what RAM, and with what priorities."""

import threading

import numpy as np
import psutil
import pytest
from training import STACK, envs_of, noise

from autotune.trainers.dqn import Recorder
from autotune.trainers.replay import (
    AHEAD,
    WEIGHT,
    PrioritisedReplay,
    Replay,
    SumTree,
    new_transitions,
)
from autotune.trainers.task import Task

IMAGES, VECTORS = noise(1, 36, 36), noise(9, dtype=np.float32)


class Played:
    def __init__(self, count, rows, env=IMAGES, compression="none"):
        self.envs = envs_of(env, count)
        self.replay = Replay(self.envs._task, rows, compression)
        self.rng = np.random.default_rng(0)
        self.begin()

    def begin(self):
        self.recorder = Recorder(self.replay, self.envs, gamma=0.5)

    def step(self, times=1):
        """The transitions of these steps, as the envs themselves saw them."""
        logs = [env.unwrapped.happened for env in self.envs._envs.envs]
        for _ in range(times):
            action = self.rng.integers(3, size=self.envs.count)
            self.recorder.record(action, self.envs.step(action))
        happened = {transition for log in logs for transition in log}
        for log in logs:
            log.clear()
        return happened

    def sample(self, count=300):
        both, transitions, _ = self.replay.sample(count, np.random.default_rng(1))
        rows = zip(both[:count], both[count:], transitions.tolist(), strict=True)
        return {
            (obs.tobytes(), led_to.tobytes(), action, reward, {0: True, 0.5: False}[discount])
            for obs, led_to, (action, reward, discount, *_) in rows
        }


@pytest.mark.parametrize("compression", ["none", "snappy", "lz4"])
@pytest.mark.parametrize(
    ("count", "kept", "env"), [(1, 2, IMAGES), (1, 7, VECTORS), (3, 4, IMAGES)]
)
def test_samples_are_exactly_the_latest_transitions(count, kept, env, compression):
    played, steps = Played(count, count * (kept + 1), env, compression), []
    for _ in range(30):
        steps.append(played.step())
        assert played.sample(200) == set().union(*steps[-kept:])


@pytest.mark.parametrize("compression", ["none", "lz4"])
@pytest.mark.parametrize("rows", [8, 17, 51])
def test_repeating_invents_no_transition_and_play_goes_on_after_it(rows, compression):
    played = Played(2, rows, compression=compression)
    happened = played.step(5)
    played.replay.fill_by_repeating()
    assert played.replay._obs.take(np.arange(rows)).any(axis=(1, 2, 3)).all()
    assert played.sample() <= happened
    played.begin()
    for _ in range(30):
        happened |= (latest := played.step())
        assert latest <= played.sample() <= happened


def test_a_batch_that_was_overwritten_while_it_was_read_is_drawn_again():
    played = Played(2, 8)
    happened, take = played.step(9), played.replay._obs.take

    def interrupted(rows):
        played.replay._obs.take = take
        happened.update(played.step(2))
        return take(rows)

    played.replay._obs.take = interrupted
    assert played.sample() <= happened


@pytest.mark.parametrize(("rows", "compression"), [(3, "none"), (100, "snappy")])
def test_threads_sample_real_transitions_while_another_adds(rows, compression):
    played, sampled, done = Played(1, rows, compression=compression), set(), threading.Event()
    happened = played.step(3)

    def sample():
        while not done.wait(0.001):  # with no pause, they would starve the adder of the GIL
            sampled.update(played.sample(4))

    threads = [threading.Thread(target=sample) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        while len(sampled) < 50:
            happened |= played.step(100)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert sampled <= happened


def test_ram_grows_by_one_image_a_step_in_a_buffer_larger_than_the_machine():
    images, before = np.ones((4, *STACK), np.uint8), psutil.Process().memory_info().rss
    replay = Replay(Task("", STACK, None), 4 * psutil.virtual_memory().total // 28_224, "none")
    for _ in range(1000):
        replay.add(images, new_transitions(4))
    assert (psutil.Process().memory_info().rss - before) / 4000 == pytest.approx(28_224, rel=0.1)


def test_each_codec_shrinks_pong_and_repeats_take_ram_of_their_own():
    envs, sizes = envs_of("ALE/Pong-v5", 1), {}
    for codec in ("snappy", "lz4"):
        replay = Replay(envs._task, 3, codec)
        replay.add(envs.obs, new_transitions(0))
        replay.fill_by_repeating()
        assert len(set(map(id, replay._obs._rows))) == 3
        sizes[codec] = len(replay._obs._rows[2])
    assert sizes["lz4"] < sizes["snappy"] < 2000


class Points:
    """In place of a generator: gives these shares at each level of the tree."""

    def __init__(self, *levels):
        self.levels = iter(levels)

    def random(self, shape):
        return np.reshape(next(self.levels), shape)


def test_a_sum_tree_gives_each_leaf_its_stretch_and_an_empty_one_none():
    tree = SumTree(40)  # two groups, of 1 + 3 and of 4
    tree.set(np.array([1, 3, 39]), np.array([1, 3, 4]))
    almost = 1 - 2**-53
    points = Points([0, 0, 0.49, 0.49, 0.5, almost], [0, 0.24, 0.25, almost, 0, almost])
    assert tree.draw(6, points).tolist() == [1, 1, 3, 3, 39, 39]


def prioritised(rows, errors):
    """A chain of observations, each of which holds its own number."""
    replay = PrioritisedReplay(Task("", (1,), None), rows, "none", alpha=0.5, beta=1)
    add(replay, errors)
    return replay


def add(replay, errors):
    transitions = new_transitions(len(errors))
    transitions[:, AHEAD] = ~np.isnan(errors)  # NaN stands for a reset row
    obs = np.float32(replay._stored + np.arange(len(errors) + 1))[:, None]
    replay.add_with_errors(obs, transitions, np.nan_to_num(errors, nan=99))


def shares(replay):
    obs, transitions, numbers = replay.sample(40_000, np.random.default_rng(0))
    drawn = obs[: len(numbers), 0]
    seen, first, counts = np.unique(drawn, return_index=True, return_counts=True)
    return dict(zip(seen, counts / len(numbers), strict=True)), transitions[first, WEIGHT]


@pytest.mark.parametrize("rows", [6, 2000])
def test_transitions_are_drawn_and_weighted_by_their_priority(rows):
    replay = prioritised(rows, [1, -4, np.nan, 25])  # the roots are 1, 2 and 5
    drawn, weights = shares(replay)
    assert drawn == pytest.approx({0: 1 / 8, 1: 2 / 8, 3: 5 / 8}, abs=0.01)
    assert weights == pytest.approx([1, 1 / 2, 1 / 5], abs=1e-4)
    replay.set_errors(np.array([3]), np.array([1.0]))
    assert shares(replay)[0] == pytest.approx({0: 1 / 4, 1: 2 / 4, 3: 1 / 4}, abs=0.01)


def test_repeats_keep_their_priorities():
    replay = prioritised(3001, [1, 9])
    replay.fill_by_repeating()
    assert shares(replay)[0] == pytest.approx({0: 1 / 4, 1: 3 / 4}, abs=0.01)
    assert replay.sample(500, np.random.default_rng(0)).numbers.max() > 2900


def test_a_late_error_does_not_land_on_the_row_that_took_its_place():
    replay = prioritised(4, [1, 1])
    add(replay, [1, 1])  # rows 3, 4 and 5, of which the last two overwrite 0 and 1
    replay.set_errors(np.array([0, 3]), np.array([10_000.0, 9]))
    assert shares(replay)[0] == pytest.approx({3: 3 / 4, 4: 1 / 4}, abs=0.01)
    assert set(replay.sample(50, np.random.default_rng(0)).numbers) == {3, 4}
    with pytest.raises(FloatingPointError, match="diverged"):
        replay.set_errors(np.array([3]), np.array([np.nan]))
