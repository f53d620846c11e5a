"""What only a real GPU can show. Run with ``pytest -m gpu``."""

import probed
import pytest
import queued_trainer
import torch
from training import PONG, Counting, module, train, weights

import autotune
from autotune.runner.sensors.cuda_order import cuda_order
from autotune.trainers.knobs import BUILT_INS
from autotune.trainers.optimiser import Optimiser
from autotune.trainers.q_learner import Batches

pytestmark = pytest.mark.gpu
each = pytest.mark.parametrize("name", BUILT_INS)


@each
@pytest.mark.parametrize("compiles", [False, True])
def test_it_learns_on_a_gpu(name, compiles):
    torch.compiler.reset()
    meter = Counting(150_000, seed=1, target=150)
    network = module(name).train({"num_gpus": 1, "compile": compiles}, meter)
    assert meter.reached_target
    assert weights(network).is_cuda


@each
@pytest.mark.parametrize("env", ["CartPole-v1", PONG])
def test_the_host_never_waits_inside_an_update(name, env, monkeypatch):
    update = Optimiser.update

    def strictly(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return update(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Optimiser, "update", strictly)
    train(name, meter := Counting(600), env=env, num_gpus=1)
    assert meter.batches


def test_replay_threads_pin_their_batches(monkeypatch):
    pinned, on_device = set(), Batches._on_device
    monkeypatch.setattr(
        Batches, "_on_device", lambda self, b: pinned.add(b.obs.is_pinned()) or on_device(self, b)
    )
    train("dqn", Counting(200), num_gpus=1, replay_threads=2)
    assert pinned == {True}


@each
def test_two_gpus_train_together(name):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    network = train(name, autotune.Meter(3000), num_gpus=2, num_envs=4)
    assert weights(network).isfinite().all()


def test_a_gpu_is_read_and_its_memory_can_run_out():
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


def test_cuda_lists_the_gpu_that_torch_has():
    assert f"GPU-{torch.cuda.get_device_properties(0).uuid}" in cuda_order()


def test_updates_in_a_cuda_graph_are_counted():
    totals = probed.run_python("""
        import torch
        net, batch = torch.nn.Linear(4, 1).cuda(), torch.randn(32, 4, device="cuda")
        optimiser = torch.optim.Adam(net.parameters(), capturable=True)

        def update():
            optimiser.zero_grad()
            net(batch).square().mean().backward()
            optimiser.step()

        with torch.cuda.stream(torch.cuda.Stream()):
            [update() for _ in range(3)]
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            update()
        [graph.replay() for _ in range(20)]
        tell(int(optimiser.state[net.weight]["step"]))
    """)
    assert totals.work == (0, totals.told, 32 * totals.told) == (0, 23, 736)


def test_a_diagnosis_gives_the_wait_for_an_update_to_learning():
    facts = queued_trainer.diagnosed(queued_trainer.REAL, acting_sec=0.002, update_sec=0.05)
    assert facts["lines"][0]["phase"] == "learn"
    assert [own["line"] for own in facts["gpu_syncs"]] == [queued_trainer.READING_LINE]
