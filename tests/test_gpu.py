"""What only a real card can show. Run with ``pytest -m gpu``."""

import pytest
import torch
from test_dqn import Counting

import autotune
from autotune.trainers import dqn
from autotune.trainers.replay import Batches, ReplayBuffer

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("threads", [0, 2])
def test_the_dqn_learns_on_a_card(threads):
    meter = Counting(150_000, seed=1, target=150)
    knobs = {"num_envs": 16, "batch_size": 128, "update_every": 16, "replay_threads": threads}
    q = dqn.train({"num_gpus": 1, **knobs}, meter)
    assert meter.reached_target
    assert next(q.parameters()).is_cuda


def test_replay_threads_pin_their_batches():
    buffer = ReplayBuffer(8, 1)
    buffer._added = buffer._adding_until = 8
    batches = Batches(buffer, 4, torch.device("cuda", 0), threads=1, seed=0)
    assert batches.next().obs.is_cuda
    assert batches._ahead[0].result().is_pinned()
    batches.close()


def test_two_cards_train_together():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    q = dqn.train({"num_gpus": 2, "num_envs": 4}, autotune.Meter(3000))
    assert all(weights.isfinite().all() for weights in q.parameters())


def test_a_card_is_read_and_its_memory_can_run_out():
    def train(config, meter):
        import torch

        held = torch.zeros(config["gib"] * 2**30, dtype=torch.uint8, device="cuda")
        matrix = torch.randn(4096, 4096, device=held.device)
        while meter.running:
            (matrix @ matrix).sum().item()
            meter.step()
            meter.update(1)

    keys = {"space": {"gib": [1, 4096]}, "baseline": {"gib": 1}, "fixed": {"num_gpus": 1}}
    trials = autotune.search(train, **keys).trials
    assert list(trials.status) == ["ok", "out_of_memory"]
    assert trials.gpu_util_pct[0] > 50
    assert trials.gpu_memory_gib[0] > 1
