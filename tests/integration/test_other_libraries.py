"""The probe under TorchRL, envpool, torchrun and the oldest Python and gymnasium it supports."""

import sys

import probed
import pytest
from elsewhere import interpreter, loopback_only
from forked_scripts import explore
from support import ROOT


def test_torchrl_is_counted_as_its_collector_counts():
    totals = probed.run_python(f"""
        import runpy, sys
        sys.argv[1:] = "--num-envs 4 --rollout 128 --batch-size 48 --epochs 2 --steps 384".split()
        script = runpy.run_path({str(ROOT / "search_spaces" / "torchrl" / "ppo.py")!r})
        adam = next(iter(script["optimiser"].state.values()))
        tell([script["collector"]._frames, int(adam["step"])])
    """)
    steps, updates = totals.told
    assert totals.work == (steps, updates, 2 * steps) == (384, 18, 768)


def test_torchrls_parallel_env_is_counted_in_its_workers():
    totals = probed.run_python("""
        from torchrl.envs import GymEnv, ParallelEnv
        if __name__ == "__main__":
            envs = ParallelEnv(2, lambda: GymEnv("CartPole-v1"))
            tell(envs.rollout(100, break_when_any_done=False).numel())
            envs.close()
    """)
    assert totals.told == 200
    assert totals.steps == 201  # TorchRL first takes a step in an env of its own, for the specs


def test_envpool_counts_its_rows():
    totals = probed.run_python("""
        import envpool, gymnasium, numpy as np
        envs = envpool.make("CartPole-v1", env_type="gymnasium", num_envs=4, seed=0)
        envs.reset()
        ends, running = [], np.zeros(4)
        for _ in range(50):
            _, reward, terminated, truncated, _ = envs.step(np.zeros(4, int))
            running += reward
            ends += running[terminated | truncated].tolist()
            running[terminated | truncated] = 0
        tell(ends)
    """)
    assert totals.told
    assert (totals.steps, totals.episodes) == (200, len(totals.told))
    assert totals.return_sum == sum(totals.told)


def test_asynchronous_envpool_counts_the_rows_received():
    totals = probed.run_python("""
        import envpool, numpy as np
        envs = envpool.make("CartPole-v1", env_type="gymnasium", num_envs=8, batch_size=3)
        envs.async_reset()
        for _ in range(50):
            info = envs.recv()[-1]
            envs.send(np.zeros(3, int), info["env_id"])
    """)
    assert totals.steps == 150


def test_two_ranks_add_their_steps_and_samples_and_update_once():
    script = probed.script("""
        import gymnasium, torch
        torch.distributed.init_process_group("gloo")
        net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        optimiser = torch.optim.SGD(net.parameters(), lr=0.1)
        envs = gymnasium.make_vec("CartPole-v1", 3, "sync")
        envs.reset()
        for _ in range(10):
            seen = envs.step(envs.action_space.sample())[0]
            net(torch.as_tensor(seen)).mean().backward()
            optimiser.step()
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    """)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*loopback_only(), *torchrun, "--master-addr=127.0.0.1", script]
    assert probed.run(*command, environ={"GLOO_SOCKET_IFNAME": "lo"}).work == (60, 10, 60)


@pytest.mark.parametrize(
    "vector", ["SyncVectorEnv(makers)", "AsyncVectorEnv(makers, context='spawn')"]
)
def test_an_old_python_with_an_old_gymnasium_and_no_autotune_is_counted(vector):
    code = f"""
        import importlib.util, sys
        import gymnasium as gym

        def make():
            return gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))

        if __name__ == "__main__":
            assert sys.version_info[:2] == (3, 8) and gym.__version__.startswith("0.29")
            assert importlib.util.find_spec("autotune") is None
            makers = [make] * 2
            envs = gym.wrappers.NormalizeReward(gym.vector.{vector})
            envs.reset(seed=0)
            infos = [envs.step([0, 0])[-1] for _ in range(40)]
            finals = [final for info in infos for final in info.get("final_info", ()) if final]
            tell([float(final["episode"]["r"][0]) for final in finals])
            envs.close()
    """
    python = interpreter("OLD_PYTHON", "version 3.8 and gymnasium 0.29")
    totals = probed.run_python(code, python=python, environ={"PYTHONPATH": ""})
    assert totals.told
    assert (totals.steps, totals.episodes) == (80, len(totals.told))
    assert totals.return_sum == sum(totals.told)


def test_a_script_is_forked_under_python_38_without_autotune():
    results = explore([1, 2], python=interpreter("OLD_PYTHON", "version 3.8 and gymnasium 0.29"))
    assert [(m.ok, m.warm_start) for m, *_ in results] == [(True, False), (True, True)]
