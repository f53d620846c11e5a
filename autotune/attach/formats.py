"""Where trainers print their counters. Printed rates are never read: most are long averages."""

from __future__ import annotations

from dataclasses import dataclass

_COUNT = r"(\d+(?:\.\d+)?(?:e\+?\d+)?)"
_REAL = r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)"


@dataclass(frozen=True)
class Format:
    """Patterns whose first group is the value, matched with separators and suffixes spelled out."""

    steps: str
    updates: str | None = None
    returns: str | None = None
    skip_from: str | None = None  # lines are passed over from one that matches this...
    skip_until: str | None = None  # ...up to one that matches this, or else just that one
    never_restarts: bool = False  # so a lower value is some other part's, and is passed over
    returns_are_means: bool = False  # over recent episodes, so they need no more smoothing


FORMATS = {
    # A bar's group `total` tells it from other bars. The longest one is followed.
    "tqdm": Format(
        steps=rf"(?<![\d./]){_COUNT}(?:/(?P<total>[\d.]+|\?)| ?[A-Za-z]+) +\[ ?[\d:]+ ?[<,]"
    ),
    # PPO's n_updates counts epochs, so it is not read. Evaluation prints its table in mid-rollout.
    "sb3": Format(
        steps=rf"total_timesteps\s*\|\s*{_COUNT}",
        returns=rf"ep_rew_mean\s*\|\s*{_REAL}",
        returns_are_means=True,
        skip_from=r"\|\s*eval/",
        skip_until=r"^-{5,}",
    ),
    # Evaluation repeats the key, with a count of its own.
    "rllib": Format(
        steps=rf"num_env_steps_sampled_lifetime['\"]?[\s:=|\u2502]+(?:np\.\w+\()?{_COUNT}",
        returns=rf"(?<![a-z_])episode_return_mean['\"]?[\s:=|\u2502]+(?:np\.\w+\()?{_REAL}",
        returns_are_means=True,
        never_restarts=True,
    ),
    "acme": Format(
        steps=rf"Actor Steps = {_COUNT}",
        updates=rf"Learner Steps = {_COUNT}",
        returns=rf"Episode Return = {_REAL}",
        skip_from=r"\[Eval",
        never_restarts=True,
    ),
    "sample_factory": Format(
        steps=rf"Total num frames: {_COUNT}",
        returns=rf"Avg episode reward: \[\(0, '{_REAL}",
        returns_are_means=True,
    ),
    "rsl_rl": Format(
        steps=rf"Total (?:time)?steps:\s*{_COUNT}",
        returns=rf"Mean reward:\s*{_REAL}",
        returns_are_means=True,
    ),
    "rl_games": Format(steps=rf"\bframes: {_COUNT}"),
}
