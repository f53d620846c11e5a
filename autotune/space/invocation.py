"""Fills a request's ``command``, ``environ`` and ``config_file`` for one run."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from autotune.attach.formats import FORMATS, Format
from autotune.records import Config, Invocation
from autotune.space.config_file import patched
from autotune.space.placeholders import fill, fill_value, names_in
from autotune.space.problem import KeyPath, Problem
from autotune.space.request import Progress, Request

_RUN_PLACEHOLDERS = ("seed", "trial_dir", "speed_trial")


def placeholders_used(request: Request) -> set[str]:
    """Raises Problem for one that is unknown."""
    known = [*request.space, *request.fixed, *request.derived, *_RUN_PLACEHOLDERS]
    known += ["config_file"] if request.config_file else []
    used: set[str] = set()
    for path, text in _templates(request):
        try:
            used |= names_in(text, known)
        except Problem as problem:
            raise problem.under(*path) from None
    if request.config_file and "config_file" not in used:
        message = "is patched, but the copy is never passed on. Put {config_file} in the command."
        raise Problem(message, "config_file")
    return used


def invocation(
    request: Request, given: Config, seed: int, trial_dir: Path, speed_trial: bool
) -> Invocation:
    """``given`` is the config with its fixed values. A name of the user's goes before ours."""
    values = {"seed": seed, "trial_dir": str(trial_dir), "speed_trial": speed_trial, **given}
    files = {}
    if config := request.config_file:
        name = Path(config.path).name
        values["config_file"] = str(trial_dir / name)
        changes = {path: fill_value(template, values) for path, template in config.set.items()}
        try:
            files[name] = patched(name, config.text, changes)
        except Problem as problem:
            raise problem.under("config_file") from None
    words = (fill(word, values) for word in request.command or ())
    needs_folder = files or "trial_dir" in placeholders_used(request)
    return Invocation(
        argv=tuple(filter(None, words)),
        environ={name: fill(template, values) for name, template in request.environ.items()},
        folder=str(trial_dir) if needs_folder else None,
        files=files,
    )


def output_format(progress: Progress) -> Format | None:
    """What to read from the output, or None where the probe counts."""
    own = {name: getattr(progress, name) for name in ("steps", "updates", "returns")}
    own = {name: pattern for name, pattern in own.items() if pattern}
    if progress.format in FORMATS:
        known = FORMATS[progress.format]
        return replace(
            known, **own, returns_are_means=known.returns_are_means and not progress.returns
        )
    return Format(**own) if own else None


def _templates(request: Request) -> Iterator[tuple[KeyPath, str]]:
    yield from ((("command",), word) for word in request.command or ())
    yield from ((("environ", name), text) for name, text in request.environ.items())
    for path, template in request.config_file.set.items() if request.config_file else ():
        if isinstance(template, str):
            yield ("config_file", "set", path), template
