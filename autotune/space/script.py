"""Finds the program and the files of a ``command``, and its identity, without running it."""

import os
import shutil
from itertools import pairwise
from pathlib import Path

from autotune.errors import suggest
from autotune.records import Trainer, TrainerId
from autotune.space.digest import files_digest
from autotune.space.problem import Problem
from autotune.space.request import Request

MAX_CONFIG_BYTES = 128 * 1024
_SCRIPT_SUFFIXES = (".py", ".sh", ".bash")


def with_config_text(request: Request, workdir: Path) -> Request:
    """The run folder keeps the config, so that a pick's copy can be rebuilt without it."""
    config = request.config_file
    if config is None:
        return request
    try:
        with (workdir / os.path.expanduser(config.path)).open("rb") as file:
            raw = file.read(MAX_CONFIG_BYTES + 1)
        if len(raw) > MAX_CONFIG_BYTES:
            raise ValueError(f"it is larger than {MAX_CONFIG_BYTES // 1024} KiB")
        text = raw.decode("utf-8-sig")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise Problem(
            f"names {config.path}, which cannot be read: {cause}.", "config_file", "path"
        ) from None
    return request.model_copy(update={"config_file": config.model_copy(update={"text": text})})


def find_script(request: Request, workdir: Path) -> Trainer:
    """Its identity is the command, and the code of the scripts that it names."""
    words = request.command or []
    program = words[0]
    search_path = request.environ.get("PATH")
    if "{" not in program and not shutil.which(
        workdir / program if "/" in program else program, path=search_path
    ):
        where = f"is no program in {workdir}" if "/" in program else "is not on the PATH"
        hint = " Put its interpreter before it." if (workdir / program).is_file() else ""
        raise Problem(f"starts with {program}, which {where}.{hint}", "command")
    _refuse_missing_script(words, workdir)
    modules = [f"{word.replace('.', '/')}.py" for flag, word in pairwise(words) if flag == "-m"]
    paths = [workdir / word for word in (*words, *modules) if word.endswith(_SCRIPT_SUFFIXES)]
    files = tuple(str(path) for path in paths if os.path.isfile(path))
    return Trainer(TrainerId(request.label, files_digest(files)), str(workdir), source_files=files)


def _refuse_missing_script(words: list[str], workdir: Path) -> None:
    script = words[1] if len(words) > 1 else ""
    if script.endswith(_SCRIPT_SUFFIXES) and not {"{", " "} & set(script):
        path = workdir / script
        if not path.is_file():
            hint = suggest(path.name, [near.name for near in path.parent.glob(f"*{path.suffix}")])
            raise Problem(f"names {script}, but there is no file {path}. {hint}".strip(), "command")
