"""Refuses to resume a folder whose measurements would not compare with new ones."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.errors import ResumeError
from autotune.launch.captured import EVERYTHING
from autotune.launch.digest import text_digest
from autotune.space.experiment import target_of
from autotune.space.request import Request
from autotune.space.values import identity
from autotune.store.run import Header, Run

_NAMES_SHOWN = 5
_IF_MADE_ANEW = " Make a timestamp or a random name inside the function, where it is not compared."


def refuse_differences(stored: Run, new: Header) -> None:
    old, differences = stored.header, []
    then, now = stored.experiment.asked, Request.model_validate(new.request)
    names = [
        target_of(request).name if request.command else request.trainer for request in (then, now)
    ]
    if names[0] != names[1]:
        differences.append(f"the trainer was {names[0]} and is now {names[1]}")
    elif replace(old.trainer, name=new.trainer.name) != new.trainer:
        differences.append(f"the code of {names[1]}, or a value that it reads, has changed")

    before, after = _facts(then, now), _facts(now, then)
    differences += [
        f"{name} was {before.get(name, 'not set')} and is now {after.get(name, 'not set')}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
    differences += [
        f"{name} was {earlier} and is now {today}"
        for name, (earlier, today) in old.machine.differences(new.machine).items()
    ]
    if differences:
        raise ResumeError(
            f"{stored.folder} cannot be resumed: {'; '.join(differences)}. Its measurements "
            "would not compare. Undo the change, or start a new folder with --out (out= in Python)."
        )


def _facts(request: Request, other: Request) -> dict[str, str]:
    config = request.config_file
    # An entry may come or go with its knob, since trials with other knobs are set apart anyway.
    unshared_knobs = [f"{{{name}}}" for name in request.space if name not in other.space]
    entries = {f"flags.{key}": text for key, text in (request.flags or {}).items()}
    entries |= {f"overrides.{key}": value for key, value in request.overrides.items()}
    is_as_it_stands = request.flags is not None
    given = request.baseline.items() if is_as_it_stands else ()
    entries |= {f"baseline.{name}": value for name, value in given if name in other.baseline}
    changes = config.set if config else {}
    return {
        **{k: identity(v) for k, v in entries.items() if not _has_any(v, unshared_knobs)},
        **({"flags": "given"} if is_as_it_stands else {}),
        **{f"fixed.{name}": identity(value) for name, value in request.fixed.items()},
        **{f"environ.{name}": identity(value) for name, value in request.environ.items()},
        **({"trial_args": " ".join(request.trial_args)} if request.trial_args else {}),
        "progress": _progress_settings(request.progress.model_dump()),
        "config_file.set": identity(
            {k: v for k, v in changes.items() if not _has_any(v, unshared_knobs)}
        ),
        "the digest of the config file": text_digest([config.text if config else ""]),
    }


def _has_any(template: Any, placeholders: list[str]) -> bool:
    return any(placeholder in str(template) for placeholder in placeholders)


def _progress_settings(section: dict[str, Any]) -> str:
    """Leaves out the pattern for returns, which affects no speed and may be added for verify."""
    given = {key: value for key, value in section.items() if value not in (None, "auto", [])}
    return identity({key: value for key, value in given.items() if key != "returns"})


def refuse_edits(stored: Run, new: Header) -> None:
    if stored.header.trainer.name != new.trainer.name:  # which says more than any of its files
        return
    edits = [f"the file {name}" for name in stored.changed_files(Path(new.absolute_workdir or ""))]
    changed = _changed_values(stored.header, new)
    edits += [f"the value of {name}" for name in changed if name != EVERYTHING]
    if not edits and EVERYTHING in changed and stored.header.trainer == new.trainer:
        edits = ["a constant, an inner function or a part of a value"]
    if edits:
        hint = _IF_MADE_ANEW if EVERYTHING in changed else ""
        raise ResumeError(
            f"{stored.folder} cannot be resumed: the code of {new.trainer.name}, or a value that "
            f"it reads, has changed ({', '.join(edits[:_NAMES_SHOWN])}). Its measurements would "
            "not compare. Undo the change, or start a new folder with --out (out= in Python)."
            + hint
        )


def _changed_values(old: Header, new: Header) -> list[str]:
    before, now = old.captured, new.captured
    if before is None or now is None:
        return []
    # A module's attribute is listed only while it differs from the module's source.
    names = [name for name in now | before if "." in name or (name in before and name in now)]
    return [name for name in names if before.get(name) != now.get(name)]
