"""The built-in trainers' settings. No torch here: the tuner reads this to check a space file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from autotune.errors import suggest


@dataclass(frozen=True)
class Setting:
    """Any setting can be a knob or be fixed. A default of None depends on the machine."""

    kind: type
    default: Any
    low: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()

    def accept(self, value: Any) -> Any:
        """The value as the trainer takes it. Raises ValueError, saying what it must be."""
        if self.choices:
            if str(value).lower() not in self.choices:
                raise ValueError(f"cannot be {value!r}. {suggest(str(value), self.choices)}")
            return str(value).lower()
        if self.kind is str:
            if not isinstance(value, str):
                raise ValueError(f"must be text, not {value!r}.")
            return value
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not is_number or self.kind(value) != value:
            noun = "a whole number" if self.kind is int else "a number"
            raise ValueError(f"must be {noun}, not {value!r}.")
        if self.low is not None and value < self.low:
            raise ValueError(f"must be at least {self.low}, not {value}.")
        if self.high is not None and value > self.high:
            raise ValueError(f"must be at most {self.high}, not {value}.")
        return self.kind(value)


@dataclass(frozen=True)
class BuiltIn:
    name: str
    module: str
    settings: dict[str, Setting]
    ratios: dict[str, str]  # the guard's training ratios, as expressions over the settings
    rules: tuple[str, ...]

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: s.default for name, s in self.settings.items() if s.default is not None}

    def accept(self, name: str, value: Any) -> Any:
        """Raises ValueError, with words that follow the setting's name."""
        if name not in self.settings:
            raise ValueError(f"is not a knob of {self.name}. {suggest(name, self.settings)}")
        return self.settings[name].accept(value)

    def complete(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """``config`` checked, over the defaults."""
        settings = self.defaults
        for name, value in config.items():
            if name in self.ratios:
                continue
            try:
                settings[name] = self.accept(name, value)
            except ValueError as error:
                raise ValueError(f"{name} {error}") from None
        return settings


ATARI_STEP_BYTES = 4 * 84 * 84


def is_atari(env_id: str) -> bool:
    return env_id.removeprefix("ale_py:").startswith("ALE/")


# Applied by the tuner, to any trainer.
TUNER_KNOBS = {"num_gpus": Setting(int, None, low=0), "num_threads": Setting(int, None, low=1)}

# A stored config leaves out the settings that were at their default, so defaults cannot change.
DQN = BuiltIn(
    name="dqn",
    module="autotune.trainers.dqn",
    settings={
        "env": Setting(str, "CartPole-v1"),
        "batch_size": Setting(int, 32, low=1),
        "num_envs": Setting(int, 1, low=1),
        "vectorization": Setting(str, "sync", choices=("sync", "async", "native")),
        "update_every": Setting(int, 4, low=1),
        "replay_threads": Setting(int, 0, low=0),
        **TUNER_KNOBS,
        "hidden_size": Setting(int, 128, low=1),
        "hidden_layers": Setting(int, 2, low=1),
        "buffer_size": Setting(int, 100_000, low=1),
        "learning_rate": Setting(float, 1e-3, low=0),
        "gamma": Setting(float, 0.99, low=0, high=1),
        "learning_starts": Setting(int, 1_000, low=1),
        "target_update_every": Setting(int, 250, low=1),
        "epsilon_start": Setting(float, 1.0, low=0, high=1),
        "epsilon_final": Setting(float, 0.05, low=0, high=1),
        "exploration_steps": Setting(int, 10_000, low=1),
    },
    ratios={
        "samples_per_step": "batch_size / update_every",
        "updates_per_step": "1 / update_every",
    },
    rules=("num_envs >= num_gpus", "batch_size >= num_gpus", "buffer_size >= 2 * num_envs"),
)

BUILT_INS = {DQN.name: DQN}
