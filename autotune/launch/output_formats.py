"""Patterns for the counters that trainers print. Printed rates are ignored: most are averages."""

from dataclasses import dataclass, replace

_COUNT = r"(\d+(?:\.\d+)?(?:e\+?\d+)?)"
_REAL = r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)"


@dataclass(frozen=True)
class OutputFormat:
    """A pattern's first group is the value. It sees 1,234 as 1234, and 1.2k as 1200."""

    steps: str
    updates: str | None = None
    returns: str | None = None
    skip_from: str | None = None  # a line that matches this is skipped
    skip_until: str | None = None  # if set, the lines after it are skipped too, up to this one
    evaluation_key: str | None = None  # what a nested result holds under this key is skipped
    never_restarts: bool = False  # a lower value is then another counter's, and is skipped
    returns_are_means: bool = False  # printed returns are averages, and need no smoothing


FORMATS = {
    # The group `total` tells one bar from another. The bar with the largest total is followed.
    # Tensorforce's bar counts episodes, and gives the `length` of the latest.
    "tqdm": OutputFormat(
        steps=rf"(?<![\d./]){_COUNT}(?:/(?P<total>[\d.]+|\?)| ?[A-Za-z]+) +\[ ?[\d:]+ ?[<,]"
        r"(?: return=\S+ ts/ep=(?P<length>\d+))?",
        skip_from=r"^\s*(?:[Ee]val(?:uat[a-z]+)?|[Tt]esting|[Vv]alidat[a-z]+)\b[^|]*: +\d",
    ),
    # PPO's n_updates counts epochs, so it is not read. Evaluation prints its table in mid-rollout.
    "sb3": OutputFormat(
        steps=rf"total_timesteps\s*\|\s*{_COUNT}",
        returns=rf"ep_rew_mean\s*\|\s*{_REAL}",
        returns_are_means=True,
        skip_from=r"\|\s*eval/",
        skip_until=r"^-{5,}",
    ),
    # Evaluation repeats both keys, with values of its own.
    "rllib": OutputFormat(
        steps=rf"num_env_steps_sampled_lifetime['\"]?[\s:=|\u2502]+(?:np\.\w+\()?{_COUNT}",
        returns=rf"(?<![a-z_])episode_return_mean['\"]?[\s:=|\u2502]+(?:np\.\w+\()?{_REAL}",
        returns_are_means=True,
        evaluation_key="evaluation",
        never_restarts=True,
    ),
    # A distributed agent names whose steps they are. In one process, only the line's label does.
    "acme": OutputFormat(
        steps=rf"(?:Actor |\[Environment Loop\].*\| )Steps = {_COUNT}",
        updates=rf"(?:Learner |\[Learner\](?:.*\|)? )Steps = {_COUNT}",
        returns=rf"Episode Return = {_REAL}",
        skip_from=r"\[Eval",
        never_restarts=True,
    ),
    "sample_factory": OutputFormat(
        steps=rf"Total num frames: {_COUNT}",
        returns=rf"Avg episode reward: \[\(0, '{_REAL}",
        returns_are_means=True,
    ),
    "rsl_rl": OutputFormat(
        steps=rf"Total (?:time)?steps:\s*{_COUNT}",
        returns=rf"Mean reward:\s*{_REAL}",
        returns_are_means=True,
    ),
    "rl_games": OutputFormat(steps=rf"\bframes: {_COUNT}"),
}


def output_format(name: str | None, patterns: dict[str, str]) -> OutputFormat | None:
    """A named format with the user's own patterns over it. None if the output is not read."""
    if name not in FORMATS:
        return OutputFormat(**patterns) if patterns else None  # type: ignore[arg-type]
    are_means = FORMATS[name].returns_are_means and "returns" not in patterns
    named = FORMATS[name]
    if any("eval" in pattern.lower() for pattern in patterns.values()):  # the user asks for those
        named = replace(named, evaluation_key=None)
    return replace(named, **patterns, returns_are_means=are_means)  # type: ignore[arg-type]
