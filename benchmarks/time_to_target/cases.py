"""The cases. autotune reads their space files, so that all tuners get the very same space."""

from pathlib import Path

from clock import Run, Training, time_to_target

from autotune.records.measurements import Config
from autotune.runner.sensors.host import describe_machine
from autotune.space.load import load_space

_SPACES = Path(__file__).resolve().parents[2] / "search_spaces"
CASES = {
    "dqn": _SPACES / "sb3" / "dqn_to_target.yaml",
    "acrobot": _SPACES / "sb3" / "ppo_acrobot_to_target.yaml",
    "sac": _SPACES / "sb3" / "sac_to_target.yaml",
    "cleanrl": _SPACES / "cleanrl" / "ppo_to_target.yaml",
    "built-in": _SPACES / "ppo_to_target.yaml",
    "lander": _SPACES / "sb3" / "ppo_lander_to_target.yaml",
    "a2c": _SPACES / "sb3" / "a2c_to_target.yaml",
    "trpo": _SPACES / "sb3" / "trpo_to_target.yaml",
}


class Case:
    def __init__(self, name: str) -> None:
        self.name, self.file = name, CASES[name]
        self._experiment = load_space(self.file, {}).fit(describe_machine())
        request = self._experiment.request
        self.space = self._experiment.space
        self.target, self.limit_sec = request.verify.target_return, request.verify.time
        self.budget_sec = request.budget.time
        self.baseline = self.point(self.space.baseline)

    def point(self, config: Config) -> Config:
        """Only the knobs' values."""
        return {name: config[name] for name in self.space.knobs}

    def run(self, point: Config, seed: int, cap_sec: float) -> Run:
        return time_to_target(self._training(point, seed), self.target, cap_sec)

    def _training(self, point: Config, seed: int) -> Training:
        config = self.space.config(point)
        settings = self.space.values(config)
        threads = settings.pop("num_threads")
        if built_in := self._experiment.request.trainer:
            return Training(seed, threads, built_in=built_in, settings=settings)
        invocation = self._experiment.invocation(config, seed, Path(), speed_trial=False)
        _, script, *arguments = map(str, invocation.argv)
        return Training(seed, threads, argv=(str(self.file.parent / script), *arguments))
