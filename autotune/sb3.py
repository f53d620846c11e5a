"""A Stable-Baselines3 callback that feeds a meter."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from autotune.agent.meter import Meter

__all__ = ["MeterCallback"]


class MeterCallback(BaseCallback):
    """Reports steps, updates and episodes to ``meter``, and ends ``learn`` when it says so.

    Pass it as ``model.learn(total_timesteps, callback=MeterCallback(meter))``.
    """

    def __init__(self, meter: Meter) -> None:
        super().__init__()
        self._meter = meter
        self._left_in_epoch = 0

    def _on_training_start(self) -> None:
        # Of an actor-critic's optimisers, the critic's is the one that steps in every update.
        network: Any = getattr(self.model, "critic", self.model.policy)
        self._hook = network.optimizer.register_step_post_hook(self._on_update)

    def _on_step(self) -> bool:
        self._meter.step(self.training_env.num_envs)
        self._left_in_epoch = 0
        for info in self.locals["infos"]:
            if "episode" in info:
                self._meter.episode(info["episode"]["r"])
        return self._meter.running

    def _on_update(self, *_: object) -> None:
        model: Any = self.model
        samples = getattr(model, "batch_size", None)
        if isinstance(model, OnPolicyAlgorithm):
            # An epoch's last minibatch has what is left, and A2C takes the rollout whole.
            left = self._left_in_epoch or model.n_steps * model.n_envs
            samples = min(samples or left, left)
            self._left_in_epoch = left - samples
        self._meter.update(samples or 0)

    def _on_training_end(self) -> None:
        self._hook.remove()
