"""The built-ins on torch's meta device, with a GPU's rule that no operation mixes devices."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from training import PONG, Counting, train, weights

from autotune.trainers import ppo
from autotune.trainers import ranks as start

QUICK = {"learning_starts": 20, "batch_size": 8, "buffer_size": 300, "update_every": 8}
ROLLOUTS = {"num_envs": 2, "rollout_length": 16, "batch_size": 32}
CONFIGS = {
    "dqn": QUICK | {"exploration_steps": 10, "replay_threads": 1},
    "apex": QUICK | {"num_actors": 1, "num_envs": 2, "rollout_length": 8},
    "ppo": ROLLOUTS | {"epochs": 1},
    "impala": ROLLOUTS | {"num_actors": 1},
}
COPIES = (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default)


class LikeAGpu(TorchDispatchMode):
    """A meta tensor holds no data, so what is copied from one to the host is zeros."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        tensors = [own for own in tree_leaves((arguments, keywords)) if torch.is_tensor(own)]
        if operation not in COPIES:
            # A GPU takes single numbers from the host.
            if len({own.device for own in tensors if own.ndim or own.is_meta}) > 1:
                raise RuntimeError(f"{operation} mixes devices")
        elif tensors[-1].is_meta and keywords.get("device", tensors[0].device).type == "cpu":
            return torch.zeros(tensors[0].shape, dtype=keywords.get("dtype", tensors[0].dtype))
        return operation(*arguments, **keywords)


@pytest.fixture
def train_on_meta(monkeypatch):
    monkeypatch.setattr(start, "devices_for", lambda count: [torch.device("meta")])
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)

    def run(name, env):
        with LikeAGpu():
            return train(name, meter := Counting(100), env=env, **CONFIGS[name]), meter

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env"),
    [(name, env) for name in CONFIGS for env in ("CartPole-v1", PONG)]
    + [(name, "Pendulum-v1") for name in ("ppo", "impala")],
)
def test_a_built_in_keeps_its_tensors_on_its_device(train_on_meta, name, env):
    network, meter = train_on_meta(name, env)
    assert weights(network).is_meta
    assert meter.batches


@pytest.mark.slow
def test_a_tensor_that_is_left_on_the_host_is_caught(train_on_meta, monkeypatch):
    monkeypatch.setattr(ppo, "to_device", lambda array, device: torch.from_numpy(array))
    with pytest.raises(RuntimeError, match="mixes devices"):
        train_on_meta("ppo", "CartPole-v1")
