"""Refuses to resume a folder whose measurements would not be comparable with new ones."""

from typing import Any

from autotune.config.values import identity
from autotune.errors import ResumeError
from autotune.store.run import Header, Run
from autotune.targets.digest import text_digest


def refuse_differences(stored: Run, new: Header) -> None:
    old, differences = stored.header, []
    if old.trainer.name != new.trainer.name:
        differences.append(f"the trainer was {old.trainer.name} and is now {new.trainer.name}")
    elif old.trainer != new.trainer:
        differences.append(f"the code of {new.trainer.name}, or a value that it reads, has changed")

    def facts(header: Header) -> dict[str, str]:
        config = header.request["config_file"] or {}
        return {
            **{f"fixed.{name}": identity(v) for name, v in header.request["fixed"].items()},
            **{f"environ.{name}": identity(v) for name, v in header.request["environ"].items()},
            "progress": _progress_settings(header.request["progress"]),
            "config_file.set": identity(config.get("set")),
            "the digest of the config file": text_digest([config.get("text", "")]),
        }

    before, now = facts(old), facts(new)
    differences += [
        f"{name} was {before.get(name, 'not set')} and is now {now.get(name, 'not set')}"
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    ]
    differences += [
        f"{name} was {then} and is now {today}"
        for name, (then, today) in old.machine.differences(new.machine).items()
    ]
    if differences:
        raise ResumeError(
            f"{stored.folder} cannot be resumed: {'; '.join(differences)}. Its measurements "
            "would not compare. Undo the change, or start a new folder with --out (out= in Python)."
        )


def _progress_settings(section: dict[str, Any]) -> str:
    """Leaves out the pattern for returns, which affects no speed and may be added for verify."""
    given = {key: value for key, value in section.items() if value not in (None, "auto", [])}
    return identity({key: value for key, value in given.items() if key != "returns"})
