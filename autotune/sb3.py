"""A Stable-Baselines3 callback that feeds a meter."""

from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from autotune.agent.meter import EpisodeReporter, Meter

__all__ = ["MeterCallback"]


class MeterCallback(BaseCallback):
    """Reports steps, updates and episodes to ``meter``, and ends ``learn`` when it says so.

    Pass it as ``model.learn(total_timesteps, callback=MeterCallback(meter))``. The time of an
    ``EvalCallback`` in the same list of callbacks is reported as evaluation, with its returns.
    """

    def __init__(self, meter: Meter) -> None:
        super().__init__()
        self._meter = meter
        self._left_in_epoch = 0

    def _on_training_start(self) -> None:
        # Of an actor-critic's optimisers, the critic's is the one that steps in every update.
        network: Any = getattr(self.model, "critic", self.model.policy)
        self._hook = network.optimizer.register_step_post_hook(self._on_update)
        self._episodes = EpisodeReporter(self._meter, self.training_env.num_envs)
        for callback in _with_children(self.locals.get("callback")):
            if isinstance(callback, EvalCallback):
                _time_as_evaluation(callback, self._meter)

    def _on_step(self) -> bool:
        self._meter.step(self.training_env.num_envs)
        self._left_in_epoch = 0
        for env, info in enumerate(self.locals["infos"]):
            if "episode" in info:  # a monitor's whole game, and not a lost life
                self._episodes.episode(env, info["episode"]["r"])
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
        del self._episodes
        for callback in _with_children(self.locals.get("callback")):
            if isinstance(callback, EvalCallback):
                for name in ("_on_step", "_log_success_callback"):
                    vars(callback).pop(name, None)


def _with_children(callback: object) -> Iterator[BaseCallback]:
    if isinstance(callback, BaseCallback):
        yield callback
        for child in (*getattr(callback, "callbacks", ()), getattr(callback, "callback", None)):
            yield from _with_children(child)


def _time_as_evaluation(callback: Any, meter: Meter) -> None:
    """Wraps two methods on this instance alone, until the training ends."""
    kind = type(callback)
    latest: dict[str, Any] = {}  # the local variables of evaluate_policy

    def on_step() -> Any:
        if callback.eval_freq <= 0 or callback.n_calls % callback.eval_freq:
            return kind._on_step(callback)
        with meter.phase("evaluation"):
            goes_on = kind._on_step(callback)
            for episode_return in latest.get("episode_rewards", ()):
                meter.episode(episode_return)
            latest.clear()
            return goes_on

    def after_env_step(locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        meter.step(1)
        latest.update(locals_)
        kind._log_success_callback(callback, locals_, globals_)

    callback._on_step, callback._log_success_callback = on_step, after_env_step
