"""What starts one run of a trainer."""

import shlex
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Invocation:
    """The command line, variables and files of one run, with every placeholder filled."""

    argv: tuple[str, ...] = ()  # empty for a function
    environ: dict[str, str] = field(default_factory=dict)  # added to the inherited environment
    folder: str | None = None  # the run's {trial_dir}, if it uses one
    files: dict[str, str] = field(default_factory=dict)  # the text to write there, by file name

    def shell_line(self) -> str:
        variables = (f"{name}={shlex.quote(value)}" for name, value in self.environ.items())
        return " ".join([*variables, shlex.join(self.argv)])
